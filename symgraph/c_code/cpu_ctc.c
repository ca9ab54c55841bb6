// The CTC loss and its gradient on the CPU. Threads share out the samples.
//
// Log probabilities are summed in double, since they grow with the frames while the gradient
// depends on their differences. The exponentials and logarithms see only differences, so they stay
// in T.

#section support_code

#include "ctc.h"

namespace sg::nn {
SG_INLINE float exponential(float x) { return __builtin_expf(x); }
SG_INLINE double exponential(double x) { return __builtin_exp(x); }
SG_INLINE double logarithm(double x) { return __builtin_log(x); }

// For x in [1, 2]. In float, the series of 2 atanh((x - 1) / (x + 1)) is much faster than logf.
SG_INLINE double log_near_one(double x) { return logarithm(x); }
SG_INLINE float log_near_one(float x) {
  const float u = (x - 1) / (x + 1), u2 = u * u, u4 = u2 * u2;
  const float tail = 2.f / 11 + 2.f / 13 * u2 + 2.f / 15 * u4;
  return u * (2 + u2 * (2.f / 3 + 2.f / 5 * u2 + u4 * (2.f / 7 + 2.f / 9 * u2 + u4 * tail)));
}

SG_INLINE double impossible() { return -double(infinity()); }

// The smaller less the larger. Bounding it also replaces the NaN of two impossible terms.
template <class T> SG_INLINE T log_gap(double a, double b) {
  return greatest<T>(least(a, b) - greatest(a, b), -60);
}

// log(exp(a) + exp(b))
template <class T> SG_INLINE double log_add(double a, double b) {
  return greatest(a, b) + log_near_one(1 + exponential(log_gap<T>(a, b)));
}

// What turns the logits of a frame into log probabilities. `log_sum` is NaN if they have none.
struct CtcFrame {
  double top, log_sum;

  SG_INLINE double log_probability(double logit) const { return logit - top - log_sum; }
};

struct CtcPlan {
  double cycles;
  int threads;
  int64_t thread_doubles;  // The scratch memory of one thread.
};

// Rows of states are padded to whole vectors. The extra states never reach the real ones.
constexpr int64_t ctc_lanes = 8;
inline int64_t ctc_row_size(int64_t labels) { return (labels / ctc_lanes + 1) * ctc_lanes; }

// exp(x) in place, with 0 for what underflows: vector maths is slow there. A bound in the same
// loop as the call would become a branch around it, which does not vectorize.
template <class T> SG_INLINE void exponentiate(T* values, int64_t count) {
  const T floor = sizeof(T) == 4 ? -87 : -708, smallest = 2 * exponential(floor);
  for (int64_t i = 0; i < count; i++) values[i] = values[i] < floor ? floor : values[i];
  for (int64_t i = 0; i < count; i++) values[i] = exponential(values[i]);
  for (int64_t i = 0; i < count; i++) values[i] = values[i] < smallest ? 0 : values[i];
}

template <class T>
CtcFrame softmax_of_frame(const T* __restrict logits, int64_t classes, T* __restrict result) {
  T top = -infinity(), sum = 0;
#pragma omp simd reduction(max : top)
  for (int64_t c = 0; c < classes; c++) top = greatest(logits[c], top);
  for (int64_t c = 0; c < classes; c++) result[c] = logits[c] - top;
  exponentiate(result, classes);
#pragma omp simd reduction(+ : sum)
  for (int64_t c = 0; c < classes; c++) sum += result[c];
  const T scale = 1 / sum;
  for (int64_t c = 0; c < classes; c++) result[c] *= scale;
  return {top, logarithm(double(sum))};
}

// `log_add` into `sums`, as short loops whose iterations the processor can overlap.
template <class T>
__attribute__((noinline)) void log_add_rows(int64_t size, double* __restrict sums,
                                            const double* __restrict terms, T* __restrict gaps) {
  if (size % ctc_lanes) __builtin_unreachable();
  for (int64_t i = 0; i < size; i++) {
    const double a = sums[i], b = terms[i];
    gaps[i] = log_gap<T>(a, b);
    sums[i] = greatest(a, b);
  }
  for (int64_t i = 0; i < size; i++) gaps[i] = exponential(gaps[i]);
  for (int64_t i = 0; i < size; i++) sums[i] += log_near_one(1 + gaps[i]);
}

// One sample, with `count` labels and no fewer frames.
template <class T> struct CtcAligner {
  const CtcShape& shape;
  const T* const logits;  // These two start at the sample's first frame.
  T* const gradient;
  const int64_t frames, count;
  double* const scratch;

  const int64_t size = ctc_row_size(count), step = shape.samples * shape.classes;
  double *const blanks = scratch, *const gates = blanks + size, *const arrivals = gates + size;
  double* const labels = arrivals + size;  // Entry i is the label before blank i.
  T* const shares = reinterpret_cast<T*>(labels + size + ctc_lanes);
  int64_t* const symbols = reinterpret_cast<int64_t*>(labels + 2 * size + ctc_lanes);
  CtcFrame* const normalizers = reinterpret_cast<CtcFrame*>(symbols + size);
  double* const alphas = reinterpret_cast<double*>(normalizers + frames);

  static int64_t scratch_doubles(const CtcShape& shape) {
    return (shape.frames + 6) * ctc_row_size(shape.longest()) + ctc_lanes + 2 * shape.frames;
  }

  // A label follows the one before it directly only if they differ: else its gate is -inf.
  void start() const {
    for (int64_t i = 0; i < size; i++) {
      blanks[i] = labels[i + 1] = impossible();
      gates[i] = i > 0 && i < count && symbols[i] == symbols[i - 1] ? impossible() : 0;
    }
    blanks[0] = 0;
    labels[0] = impossible();
  }

  // Moves all paths one frame on. `arrivals` gets the labels' before that frame's probability.
  void advance(int64_t frame) const {
    __builtin_memcpy(arrivals, blanks, size * sizeof(double));
    log_add_rows(size, blanks, labels, shares);
    for (int64_t i = 0; i < size; i++) arrivals[i] = greatest(blanks[i] + gates[i], arrivals[i]);
    log_add_rows(size, arrivals, labels + 1, shares);
    const T* row = logits + frame * step;
    const CtcFrame normalizer = normalizers[frame];
    const double blank = normalizer.log_probability(row[shape.blank]);
    for (int64_t i = 0; i < size; i++) blanks[i] += blank;
    for (int64_t i = 0; i < count; i++)
      labels[i + 1] = arrivals[i] + normalizer.log_probability(row[symbols[i]]);
  }

  // Returns the log likelihood.
  double forward() const {
    start();
    for (int64_t frame = 0; frame < frames; frame++) {
      advance(frame);
      __builtin_memcpy(alphas + frame * count, labels + 1, count * sizeof(double));
    }
    return log_add<T>(blanks[count], labels[count]);
  }

  // Runs the same recursion over the reversed labels and frames. From the softmax in `gradient`
  // it takes the share of the paths that pass through each class.
  void backward(double log_likelihood) const {
    for (int64_t i = 0, j = count - 1; i < j; i++, j--) {
      const int64_t first = symbols[i];
      symbols[i] = symbols[j], symbols[j] = first;
    }
    start();
    for (int64_t frame = frames - 1; frame >= 0; frame--) {
      advance(frame);
      const double* alpha = alphas + frame * count;
      for (int64_t i = 0; i < count; i++)
        shares[i] = least<T>(alpha[count - 1 - i] + arrivals[i] - log_likelihood, 0);
      for (int64_t i = count; i < size; i++) shares[i] = 0;
      exponentiate(shares, size);
      T* row = gradient + frame * step;
      double blank_share = 1;
      for (int64_t i = 0; i < count; i++) {
        row[symbols[i]] -= shares[i];
        blank_share -= shares[i];
      }
      if (logits[frame * step + shape.blank] != -infinity()) row[shape.blank] -= blank_share;
    }
  }

  void scale_by(T scale) const {
    for (int64_t frame = 0; frame < frames; frame++) {
      T* row = gradient + frame * step;
      for (int64_t c = 0; c < shape.classes; c++) row[c] = scaled(row[c], scale);
    }
  }

  void fill(int64_t begin, int64_t end, T value) const {
    for (int64_t frame = begin; frame < end; frame++)
      for (int64_t c = 0; c < shape.classes; c++) gradient[frame * step + c] = value;
  }
};

template <class T, class Label> T ctc_sample(const CtcShape& shape, const T* logits, T* gradient,
                                             int64_t frames, const Label* labels, int64_t count,
                                             T scale, double* scratch) {
  const CtcAligner<T> aligner{shape, logits, gradient, frames, least(count, frames), scratch};
  aligner.fill(frames, shape.frames, 0);
  for (int64_t frame = 0; frame < frames; frame++) {
    const int64_t offset = frame * aligner.step;
    const CtcFrame normalizer = softmax_of_frame(logits + offset, shape.classes, gradient + offset);
    if (normalizer.log_sum != normalizer.log_sum) {
      aligner.fill(0, frames, not_a_number());
      return not_a_number();
    }
    aligner.normalizers[frame] = normalizer;
  }
  for (int64_t i = 0; i < aligner.count; i++) aligner.symbols[i] = labels[i];
  const double log_likelihood = count <= frames ? aligner.forward() : impossible();
  const T loss = 0 - log_likelihood;
  if (loss == infinity()) aligner.fill(0, frames, 0);
  else aligner.backward(log_likelihood);
  if (scale != 1) aligner.scale_by(scale);
  return loss;
}

template <class T> void plan_ctc(const CtcShape& shape, CtcPlan& plan) {
  plan.cycles = 5.0 * shape.frames * shape.samples * (shape.classes + 10 * shape.longest());
  plan.threads = threads_for(shape.samples, plan.cycles);
  plan.thread_doubles = ceil_ratio(CtcAligner<T>::scratch_doubles(shape), 8) * 8;
  request_workspace((plan.threads * plan.thread_doubles + shape.samples) * sizeof(double));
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
  double* const scratch = static_cast<double*>(workspace());
  int64_t* const starts = reinterpret_cast<int64_t*>(scratch + plan.threads * plan.thread_doubles);
  if (!locate_labels(shape, labels, input_lengths, label_lengths, starts)) return;
  parallel_for(shape.samples, plan.cycles, [&](int64_t begin, int64_t end, int thread) {
    for (int64_t sample = begin; sample < end; sample++) {
      const int64_t offset = sample * shape.classes;
      const T loss = ctc_sample(shape, logits + offset, gradient + offset, input_lengths[sample],
                                labels + starts[sample], label_lengths[sample],
                                scales.as<T>()[scales.rank ? sample : 0],
                                scratch + thread * plan.thread_doubles);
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
