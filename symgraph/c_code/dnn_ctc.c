// The CTC loss and its gradient through cuDNN, mended by the kernels of cuda_ctc.c.
//
// Without any error, cuDNN is wrong for samples with no labels, no alignment or probabilities that
// underflow, and leaves gradient rows unwritten. Which samples those are depends on data on the
// device, so a step never asks the host: it gives cuDNN a harmless stand-in for those it can
// foresee, audits the answers for the others, and works out whatever is left itself.

#section kernels

#include "cuda_ctc.h"
#include "cuda_loops.h"

// One block. Marks the samples that cuDNN takes as done; each other one becomes a single label.
__global__ void ctc_stage(sg::nn::CtcWork work, sg::nn::CudnnCtcInputs inputs) {
  using namespace sg::nn;
  const auto is_taken = [&](int64_t n) {
    const CtcSample& sample = work.samples[n];
    return sample.is_alignable && !sample.has_nan && sample.count > 0 &&
           sample.count <= inputs.longest;
  };
  const auto count_of = [&](int64_t n) { return is_taken(n) ? work.samples[n].count : 1; };
  lay_end_to_end(work.shape.samples, count_of, [&](int64_t n, int64_t start) {
    inputs.starts[n] = start;
    inputs.label_lengths[n] = count_of(n);
    inputs.input_lengths[n] = is_taken(n) ? work.samples[n].frames : work.shape.frames;
    work.samples[n].is_done = is_taken(n);
  });
  for (int64_t n = warp_index(); n < work.shape.samples; n += warp_count()) {
    const CtcSample& sample = work.samples[n];
    for (int i = lane_index(); i < inputs.label_lengths[n]; i += warp_lanes)
      inputs.labels[inputs.starts[n] + i] =
          sample.is_done ? work.labels[sample.first_column + i].symbol : 1;
  }
}

// A warp per frame. A sample stays done only if no probability comes near underflow, its loss is
// positive and finite, and in each frame the paths' shares add up to 1, so its gradient to 0.
__global__ void ctc_audit(sg::nn::CtcWork work, bool has_run, const DTYPE_INPUT_0* logits,
                          const DTYPE_OUTPUT_0* losses, const DTYPE_OUTPUT_1* gradient) {
  using namespace sg::nn;
  const CtcShape shape = work.shape;
  for (int64_t row = warp_index(); row < shape.frames * shape.samples; row += warp_count()) {
    const int64_t n = row % shape.samples;
    if (row / shape.samples >= work.samples[n].frames) continue;
    const CtcFrame normalizer = work.frames[row];
    bool is_sound = has_run && losses[n] > 0 && losses[n] < sg::infinity();
    DTYPE_OUTPUT_1 sum = 0;
    for (int64_t c = lane_index(); is_sound && c < shape.classes; c += warp_lanes) {
      is_sound = normalizer.log_probability(logits[row * shape.classes + c]) > -60;
      sum += gradient[row * shape.classes + c];
    }
    sum = warp_sum(sum);
    if (!(is_sound && sum > -1e-3f && sum < 1e-3f)) work.samples[n].is_done = false;
  }
}

#section support_code

#include "cuda_ctc.h"
#include "dnn_tensor.h"

namespace sg::nn {

// The other algorithm takes longer labels, but adds with atomics.
constexpr cudnnCTCLossAlgo_t ctc_algorithm = CUDNN_CTC_LOSS_ALGO_DETERMINISTIC;
constexpr int64_t cudnn_most_labels = 255;

// The longest label that cuDNN is told of. It sizes its shared memory by this, but has a whole warp
// write there, which runs past the end for a small bound.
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

struct CtcWorkspace {
  CtcWork work;
  CudnnCtcInputs inputs = {};
  char* cudnn_scratch = nullptr;
  size_t bytes;

  CtcWorkspace(const CtcShape& shape, const CtcPlan& plan, void* base) {
    Carver carver = {base};
    work = carve_ctc_work(shape, carver);
    if (plan.uses_cudnn) {
      inputs.longest = label_bound(shape);
      carver.take(inputs.labels, shape.samples * inputs.longest);
      carver.take(inputs.label_lengths, shape.samples);
      carver.take(inputs.input_lengths, shape.samples);
      carver.take(inputs.starts, shape.samples);
      carver.take(cudnn_scratch, plan.cudnn_bytes);
    }
    bytes = carver.used;
  }
};

template <class T> bool may_align_with_cudnn(int64_t blank) {
  return sizeof(T) == sizeof(float) && blank == 0 && may_use_cudnn();
}

inline int describe(const CtcDescriptors& descriptors, const CtcShape& shape) {
  const int sizes[] = {int(shape.frames), int(shape.samples), int(shape.classes)};
  const int strides[] = {sizes[1] * sizes[2], sizes[2], 1};
  SG_CHECK(cudnnSetTensorNdDescriptor(descriptors.logits, CUDNN_DATA_FLOAT, 3, sizes, strides));
  SG_CHECK(cudnnSetCTCLossDescriptor_v9(
      descriptors.loss, CUDNN_DATA_FLOAT, CUDNN_LOSS_NORMALIZATION_SOFTMAX,
      CUDNN_CTC_ZERO_OOB_GRADIENTS, label_bound(shape)));
  return 0;
}

template <class T>
int plan_ctc(const CtcShape& shape, const CtcDescriptors& descriptors, CtcPlan& plan) {
  const int64_t states = 2 * label_bound(shape) + 1;
  if (may_align_with_cudnn<T>(shape.blank) && shape.longest() > 0 && shape.classes > 1 &&
      shape.samples > 0 && shape.samples <= cudnn_most_planes &&
      shape.frames <= cudnn_most_planes &&
      shape.frames * shape.samples * greatest(shape.classes, states) < 1 << 30) {
    const cudnnHandle_t handle = cudnn();
    if (!handle || describe(descriptors, shape)) return 1;
    const cudnnStatus_t status =
        cudnnGetCTCLossWorkspaceSize_v8(handle, ctc_algorithm, descriptors.loss, descriptors.logits,
                                        descriptors.logits, &plan.cudnn_bytes);
    if (!is_unsupported(status) && check(status, "cudnnGetCTCLossWorkspaceSize_v8")) return 1;
    plan.uses_cudnn = !is_unsupported(status) && plan.cudnn_bytes <= options().workspace_limit;
  }
  request_workspace(CtcWorkspace(shape, plan, nullptr).bytes);
  return 0;
}

// Sets `has_run` unless cuDNN does not support the case.
inline int call_ctc(const CtcDescriptors& descriptors, const CtcPlan& plan,
                    const CtcWorkspace& memory, const Array& logits, const Array& losses,
                    const Array& gradient, bool& has_run) {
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

int APPLY_SPECIFIC(ctc)(const sg::Array& logits, const sg::Array& labels,
                        const sg::Array& input_lengths, const sg::Array& label_lengths,
                        const sg::Array& losses, const sg::Array& gradient,
                        const PARAMS_TYPE* params) {
  using namespace sg::nn;
  using T = DTYPE_INPUT_0;
  const CtcShape shape = ctc_shape(logits, labels, params->blank);
  const CtcWorkspace memory(shape, PLAN->ctc, sg::workspace());
  const CtcWork& work = memory.work;
  const CtcFaults faults = ctc_faults();
  const sg::Grid one_block = {1, 256}, frames = warp_per_frame(shape);

  if (KERNEL(ctc_read_lengths)(one_block, work, input_lengths.as<DTYPE_INPUT_2>(),
                               label_lengths.as<DTYPE_INPUT_3>(), faults) ||
      KERNEL(ctc_read_labels)(block_per_sample(shape), work, labels.as<DTYPE_INPUT_1>(), faults) ||
      KERNEL(ctc_normalize)(frames, work, logits.as<T>()))
    FAIL;
  if (PLAN->ctc.uses_cudnn) {
    bool has_run = false;
    if (KERNEL(ctc_stage)(one_block, work, memory.inputs) ||
        call_ctc(APPLY_SPECIFIC(descriptors)(), PLAN->ctc, memory, logits, losses, gradient,
                 has_run) ||
        KERNEL(ctc_audit)(frames, work, has_run, logits.as<T>(), losses.as<T>(), gradient.as<T>()))
      FAIL;
  }
  return KERNEL(ctc_recurse)(recursion_grid(work), work, logits.as<T>(), params->zero_infinity,
                             losses.as<T>()) ||
         KERNEL(ctc_gradient)(frames, work, logits.as<T>(), gradient.as<T>());
}

#section init_code_struct

if (sg::nn::may_align_with_cudnn<DTYPE_INPUT_0>(PARAMS->blank) && !sg::cudnn()) FAIL;
SG_CHECK(cudnnCreateTensorDescriptor(&APPLY_SPECIFIC(logits_descriptor)));
SG_CHECK(cudnnCreateCTCLossDescriptor(&APPLY_SPECIFIC(loss_descriptor)));

#section cleanup_code_struct

if (auto made = APPLY_SPECIFIC(logits_descriptor)) cudnnDestroyTensorDescriptor(made);
if (auto made = APPLY_SPECIFIC(loss_descriptor)) cudnnDestroyCTCLossDescriptor(made);

#section support_code_plan

sg::nn::CtcPlan ctc;

#section init_code_plan

if (sg::nn::plan_ctc<DTYPE_INPUT_0>(sg::nn::ctc_shape(INPUT_0, INPUT_1, PARAMS->blank),
                                    APPLY_SPECIFIC(descriptors)(), PLAN->ctc))
  FAIL;
