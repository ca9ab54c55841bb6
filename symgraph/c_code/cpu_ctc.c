// The CTC loss and its gradient on the CPU. Threads share out the samples.

#section support_code

#include "cpu_ctc_gradient.h"
#include "cpu_ctc_lattice.h"

namespace sg::nn {
struct CtcPlan {
  double cycles;
  int threads;
  int64_t thread_bytes;  // The scratch memory of one thread.
};

// Returns the loss. The gradient means nothing unless that is finite. A loss of millions needs
// exponents that float cannot count, and starts again in double.
template <class T, class R = T> double align(const CtcSample<T>& sample) {
  const CtcLattice<T, R> lattice(sample);
  if constexpr (sizeof(R) < sizeof(double))
    if (!lattice.is_exact()) return align<T, double>(sample);
  double log_of_all_paths = 0;
  for (int64_t frame = sample.frames - 1; frame >= 0; frame--) {
    lattice.step_back(frame);
    log_of_all_paths += differentiate_frame(sample, frame, lattice.unit(frame));
  }
  return greatest(0., log_of_all_paths - lattice.log_total());
}

// `logits` and `gradient` start at the sample's first frame.
template <class T, class Label> T ctc_sample(const CtcShape& shape, const T* logits, T* gradient,
                                             int64_t frames, const Label* labels, int64_t count,
                                             T scale, uintptr_t scratch) {
  // Too many labels have no alignment, but the loss is still NaN if a frame has no softmax.
  const bool fits = count <= frames;
  const int64_t step = shape.samples * shape.classes;
  CtcSample<T> sample = {frames, fits ? count : 0, shape.classes, step, logits, gradient, scale};
  sample.lay_out(scratch);
  for (int64_t i = 0; i < sample.count; i++) sample.symbols[i] = labels[i];
  sample.symbols[sample.count] = shape.blank;
  const T loss = align(sample) + (fits ? 0 : infinity());

  const bool is_finite = loss < infinity();
  for (int64_t frame = is_finite ? frames : 0; frame < shape.frames; frame++) {
    T* const row = sample.gradient_of(frame);
    const T value = loss != loss && frame < frames ? not_a_number() : 0;
    for (int64_t c = 0; c < shape.classes; c++) row[c] = value;
  }
  return loss;
}

template <class T> void plan_ctc(const CtcShape& shape, CtcPlan& plan) {
  plan.cycles = 2.0 * shape.frames * shape.samples * (100 + shape.classes + 4 * shape.longest());
  plan.threads = threads_for(shape.samples, plan.cycles);
  CtcSample<T> largest = {shape.frames, shape.longest(), shape.classes};
  const int64_t bytes = largest.lay_out(0) + CtcLattice<T, double>::bytes(largest);
  plan.thread_bytes = ceil_ratio(bytes, 64) * 64;
  request_workspace(plan.threads * plan.thread_bytes + shape.samples * sizeof(int64_t));
}

// Checks the lengths and the labels, and finds where each sample's labels start.
template <class Label, class InputLength, class LabelLength>
bool locate_labels(const CtcShape& shape, const Label* labels, const InputLength* input_lengths,
                   const LabelLength* label_lengths, int64_t* starts) {
  const CtcFaults faults = ctc_faults();
  int64_t total = 0;
  for (int64_t sample = 0; sample < shape.samples; sample++) {
    const int64_t frames = input_lengths[sample], count = label_lengths[sample];
    if (frames < 0 || frames > shape.frames)
      return faults.input_length.raise(frames, shape.frames), false;
    if (count < 0 || count > shape.label_room)
      return faults.label_length.raise(count, shape.label_room), false;
    starts[sample] = shape.is_padded ? sample * shape.label_room : total;
    total += count;
  }
  if (!shape.is_padded && total != shape.label_room)
    return faults.label_total.raise(total, shape.label_room), false;
  for (int64_t sample = 0; sample < shape.samples; sample++)
    for (int64_t i = 0; i < int64_t(label_lengths[sample]); i++)
      if (const int64_t value = labels[starts[sample] + i]; !shape.is_label(value))
        return faults.reject_label(shape, value, sample), false;
  return true;
}

template <class T, class Label, class InputLength, class LabelLength>
void ctc(const CtcShape& shape, const CtcPlan& plan, bool zero_infinity, const T* logits,
         const Label* labels, const InputLength* input_lengths, const LabelLength* label_lengths,
         const Array& scales, T* losses, T* gradient) {
  const uintptr_t scratch = reinterpret_cast<uintptr_t>(workspace());
  int64_t* const starts = reinterpret_cast<int64_t*>(scratch + plan.threads * plan.thread_bytes);
  if (!locate_labels(shape, labels, input_lengths, label_lengths, starts)) return;
  parallel_for(shape.samples, plan.cycles, [&](int64_t begin, int64_t end, int thread) {
    for (int64_t sample = begin; sample < end; sample++) {
      const int64_t offset = sample * shape.classes;
      const T loss = ctc_sample(shape, logits + offset, gradient + offset, input_lengths[sample],
                                labels + starts[sample], label_lengths[sample],
                                scales.as<T>()[scales.rank ? sample : 0],
                                scratch + thread * plan.thread_bytes);
      losses[sample] = zero_infinity && loss == infinity() ? 0 : loss;
    }
  });
}

}  // namespace sg::nn

#section support_code_plan

sg::nn::CtcPlan ctc;

#section init_code_plan

sg::nn::plan_ctc<DTYPE_INPUT_0>(sg::nn::ctc_shape(INPUT_0, INPUT_1, PARAMS->blank), PLAN->ctc);

#section support_code_struct

int APPLY_SPECIFIC(ctc)(const sg::Array& logits, const sg::Array& labels,
                        const sg::Array& input_lengths, const sg::Array& label_lengths,
                        const sg::Array& scales, const sg::Array& losses, const sg::Array& gradient,
                        const PARAMS_TYPE* params) {
  sg::nn::ctc(sg::nn::ctc_shape(logits, labels, params->blank), PLAN->ctc, params->zero_infinity,
              logits.as<DTYPE_INPUT_0>(), labels.as<DTYPE_INPUT_1>(),
              input_lengths.as<DTYPE_INPUT_2>(), label_lengths.as<DTYPE_INPUT_3>(), scales,
              losses.as<DTYPE_OUTPUT_0>(), gradient.as<DTYPE_OUTPUT_1>());
  return 0;
}
