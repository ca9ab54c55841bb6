// The CTC loss and its gradient through cuDNN, mended by the kernels of cuda_ctc.c.
//
// Without any error, cuDNN is wrong for samples with no labels, no alignment or probabilities that
// underflow, and leaves gradient rows unwritten. Which samples those are depends on data on the
// device, so a step never asks the host: it gives cuDNN a harmless stand-in for those it can
// foresee, audits the answers for the others, and works out whatever is left itself.

#section kernels

#include "cuda_ctc.h"
#include "cuda_loops.h"
#include "dnn_ctc.h"

// A warp per sample. Marks as done those with valid labels that cuDNN takes, and that fit into the
// frames with blanks between repeats.
__global__ void ctc_screen(sg::nn::CtcWork<DTYPE_INPUT_0> work, const DTYPE_INPUT_1* all_labels,
                           const DTYPE_INPUT_2* input_lengths, const DTYPE_INPUT_3* label_lengths,
                           sg::nn::CtcFaults faults, sg::nn::CudnnCtcInputs inputs) {
  using namespace sg::nn;
  for (int64_t n = warp_index(); n < work.shape.samples; n += warp_count()) {
    const CtcSample sample = work.read_sample(n, input_lengths, label_lengths, faults);
    const DTYPE_INPUT_1* labels = all_labels + sample.first_label;
    const int count = sample.count <= inputs.longest ? sample.count : 0;
    int repeats = 0, bad = 0;
    for (int i = lane_index(); i < count; i += warp_lanes) {
      repeats += i > 0 && labels[i] == labels[i - 1];
      bad += !work.shape.is_label(labels[i]);
    }
    repeats = warp_sum(repeats), bad = warp_sum(bad);
    if (lane_index() == 0) {
      work.samples[n] = sample;
      inputs.is_done[n] = count > 0 && !bad && count + repeats <= sample.frames;
    }
  }
}

// One block. Writes cuDNN's inputs, in which each sample that is not done becomes a single label.
__global__ void ctc_stage(sg::nn::CtcWork<DTYPE_INPUT_0> work, const DTYPE_INPUT_1* all_labels,
                          sg::nn::CudnnCtcInputs inputs) {
  using namespace sg::nn;
  const auto count_of = [&](int64_t n) { return inputs.is_done[n] ? work.samples[n].count : 1; };
  lay_end_to_end(work.shape.samples, count_of, [&](int64_t n, int64_t start) {
    inputs.starts[n] = start;
    inputs.label_lengths[n] = count_of(n);
    inputs.input_lengths[n] = inputs.is_done[n] ? work.samples[n].frames : work.shape.frames;
  });
  for (int64_t n = warp_index(); n < work.shape.samples; n += warp_count())
    for (int i = lane_index(); i < inputs.label_lengths[n]; i += warp_lanes)
      inputs.labels[inputs.starts[n] + i] =
          inputs.is_done[n] ? all_labels[work.samples[n].first_label + i] : 1;
}

// A warp per frame. A sample stays done only if no probability comes near underflow, its loss is
// positive and finite, and in each frame the paths' shares add up to 1, so its gradient to 0.
// On the way it scales the gradient, and clears the frames past the sample's end.
__global__ void ctc_audit(sg::nn::CtcWork<DTYPE_INPUT_0> work, bool has_run,
                          const DTYPE_INPUT_0* logits, const DTYPE_INPUT_0* scales,
                          const DTYPE_INPUT_0* losses, DTYPE_INPUT_0* gradient, int* is_done) {
  using namespace sg::nn;
  using T = DTYPE_INPUT_0;
  const CtcShape shape = work.shape;
  for (int64_t row = warp_index(); row < shape.frames * shape.samples; row += warp_count()) {
    const int64_t n = row % shape.samples;
    const T* values = logits + row * shape.classes;
    T* results = gradient + row * shape.classes;
    if (row / shape.samples >= work.samples[n].frames) {
      for (int64_t c = lane_index(); c < shape.classes; c += warp_lanes) results[c] = 0;
      continue;
    }
    T top = -sg::infinity(), weights = 0, sum = 0;
    for (int64_t c = lane_index(); c < shape.classes; c += warp_lanes) top = fmax(values[c], top);
    top = warp_max(top);
    T lowest = top;
    for (int64_t c = lane_index(); c < shape.classes; c += warp_lanes) {
      lowest = fmin(values[c], lowest);
      weights += exp(values[c] - top);
      sum += results[c];
      results[c] = scaled(results[c], work.scale(scales, n));
    }
    weights = warp_sum(weights), sum = warp_sum(sum);
    const bool is_sound = has_run && losses[n] > 0 && losses[n] < sg::infinity() &&
                          lowest - top - log(weights) > -60 && fabs(sum) < 1e-3f;
    if (!is_sound) is_done[n] = false;
  }
}

#section support_code

#include "cuda_ctc.h"
#include "dnn_ctc.h"
#include "dnn_tensor.h"

namespace sg::nn {
// The other algorithm takes longer labels, but adds with atomics.
constexpr cudnnCTCLossAlgo_t ctc_algorithm = CUDNN_CTC_LOSS_ALGO_DETERMINISTIC;
constexpr int64_t cudnn_most_labels = 255;

// The longest label that cuDNN is told of. It sizes its shared memory by this, but has a whole
// warp write there, which runs past the end for a small bound.
inline int64_t label_bound(const CtcShape& shape) {
  return least(greatest(shape.longest(), int64_t(16)), cudnn_most_labels);
}

struct CtcDescriptors {
  cudnnTensorDescriptor_t logits;  // Also for their gradient.
  cudnnCTCLossDescriptor_t loss;
};

struct CtcPlan {
  bool uses_cudnn;
  size_t cudnn_bytes;
};

template <class T> struct CtcWorkspace {
  CtcWork<T> work;
  CudnnCtcInputs inputs = {};
  char* cudnn_scratch = nullptr;
  size_t bytes;

  CtcWorkspace(const CtcShape& shape, const Array& scales, const CtcPlan& plan, void* base) {
    Carver carver = {base};
    work = carve_ctc_work<T>(shape, scales, carver);
    if (plan.uses_cudnn) {
      inputs.longest = label_bound(shape);
      carver.take(inputs.labels, shape.samples * inputs.longest);
      carver.take(inputs.label_lengths, shape.samples);
      carver.take(inputs.input_lengths, shape.samples);
      carver.take(inputs.starts, shape.samples);
      carver.take(inputs.is_done, shape.samples);
      carver.take(cudnn_scratch, plan.cudnn_bytes);
      work.is_done = inputs.is_done;
    }
    bytes = carver.used;
  }
};

inline int describe(const CtcDescriptors& descriptors, const CtcShape& shape) {
  const int sizes[] = {int(shape.frames), int(shape.samples), int(shape.classes)};
  const int strides[] = {sizes[1] * sizes[2], sizes[2], 1};
  SG_CHECK(cudnnSetTensorNdDescriptor(descriptors.logits, CUDNN_DATA_FLOAT, 3, sizes, strides));
  SG_CHECK(cudnnSetCTCLossDescriptor_v9(descriptors.loss, CUDNN_DATA_FLOAT,
                                        CUDNN_LOSS_NORMALIZATION_SOFTMAX,
                                        CUDNN_CTC_ZERO_OOB_GRADIENTS, label_bound(shape)));
  return 0;
}

template <class T> int plan_ctc(const CtcShape& shape, const Array& scales,
                                const CtcDescriptors& descriptors, CtcPlan& plan) {
  const int64_t states = 2 * label_bound(shape) + 1;
  if (shape.longest() > 0 && shape.classes > 1 && shape.samples > 0 &&
      shape.samples <= cudnn_most_planes && shape.frames <= cudnn_most_planes &&
      shape.frames * shape.samples * greatest(shape.classes, states) < 1 << 30) {
    const cudnnHandle_t handle = cudnn();
    if (!handle || describe(descriptors, shape)) return 1;
    const cudnnStatus_t status =
        cudnnGetCTCLossWorkspaceSize_v8(handle, ctc_algorithm, descriptors.loss, descriptors.logits,
                                        descriptors.logits, &plan.cudnn_bytes);
    if (!is_unsupported(status) && check(status, "cudnnGetCTCLossWorkspaceSize_v8")) return 1;
    plan.uses_cudnn = !is_unsupported(status) && plan.cudnn_bytes <= options().workspace_limit;
  }
  request_workspace(CtcWorkspace<T>(shape, scales, plan, nullptr).bytes);
  return 0;
}

// Sets `has_run` unless cuDNN does not support the case.
template <class T> int call_ctc(const CtcDescriptors& descriptors, const CtcPlan& plan,
                                const CtcWorkspace<T>& memory, const Array& logits,
                                const Array& losses, const Array& gradient, bool& has_run) {
  const cudnnHandle_t handle = cudnn();
  if (!handle || describe(descriptors, memory.work.shape)) return 1;
  const cudnnStatus_t status = cudnnCTCLoss_v8(
      handle, ctc_algorithm, descriptors.loss, descriptors.logits, logits.data,
      memory.inputs.labels, memory.inputs.label_lengths, memory.inputs.input_lengths, losses.data,
      descriptors.logits, gradient.data, plan.cudnn_bytes, memory.cudnn_scratch);
  has_run = !is_unsupported(status);
  return has_run ? check(status, "cudnnCTCLoss_v8") : 0;
}

}  // namespace sg::nn

#section support_code_struct

cudnnTensorDescriptor_t APPLY_SPECIFIC(logits_descriptor);
cudnnCTCLossDescriptor_t APPLY_SPECIFIC(loss_descriptor);

sg::nn::CtcDescriptors APPLY_SPECIFIC(descriptors)() const {
  return {APPLY_SPECIFIC(logits_descriptor), APPLY_SPECIFIC(loss_descriptor)};
}

int APPLY_SPECIFIC(cudnn_ctc)(const sg::Array& logits, const sg::Array& labels,
                              const sg::Array& input_lengths, const sg::Array& label_lengths,
                              const sg::Array& scales, const sg::Array& losses,
                              const sg::Array& gradient, const PARAMS_TYPE* params) {
  using namespace sg::nn;
  using T = DTYPE_INPUT_0;
  const CtcShape shape = ctc_shape(logits, labels, params->blank);
  const CtcWorkspace<T> memory(shape, scales, PLAN->ctc, sg::workspace());
  const CtcWork<T>& work = memory.work;

  if (APPLY_SPECIFIC(locate_labels)(work)) FAIL;
  if (PLAN->ctc.uses_cudnn) {
    bool has_run = false;
    if (KERNEL(ctc_screen)(sg::grid_for(shape.samples * 32), work, labels.as<DTYPE_INPUT_1>(),
                           input_lengths.as<DTYPE_INPUT_2>(), label_lengths.as<DTYPE_INPUT_3>(),
                           ctc_faults(), memory.inputs) ||
        KERNEL(ctc_stage)({1, 256}, work, labels.as<DTYPE_INPUT_1>(), memory.inputs) ||
        call_ctc(APPLY_SPECIFIC(descriptors)(), PLAN->ctc, memory, logits, losses, gradient,
                 has_run) ||
        KERNEL(ctc_audit)(sg::grid_for(shape.frames * shape.samples * 32), work, has_run,
                          logits.as<T>(), scales.as<T>(), losses.as<T>(), gradient.as<T>(),
                          memory.inputs.is_done))
      FAIL;
  }
  return APPLY_SPECIFIC(align)(work);
}

#section init_code_struct

if (!sg::cudnn()) FAIL;
SG_CHECK(cudnnCreateTensorDescriptor(&APPLY_SPECIFIC(logits_descriptor)));
SG_CHECK(cudnnCreateCTCLossDescriptor(&APPLY_SPECIFIC(loss_descriptor)));

#section cleanup_code_struct

if (auto made = APPLY_SPECIFIC(logits_descriptor)) cudnnDestroyTensorDescriptor(made);
if (auto made = APPLY_SPECIFIC(loss_descriptor)) cudnnDestroyCTCLossDescriptor(made);

#section support_code_plan

sg::nn::CtcPlan ctc;

#section init_code_plan

if (sg::nn::plan_ctc<DTYPE_INPUT_0>(sg::nn::ctc_shape(INPUT_0, INPUT_1, PARAMS->blank), INPUT_4,
                                    APPLY_SPECIFIC(descriptors)(), PLAN->ctc))
  FAIL;
