// The gradient of a CTC loss in one frame on the CPU: the softmax, less the share of the alignments
// that pass through each class.
#pragma once

#include "cpu_ctc_sample.h"
#include "cpu_probabilities.h"

namespace sg::nn {

template <class T> SG_INLINE T sum_of_lanes(Vector<T> terms) {
  T sum = 0;
  for (int lane = 0; lane < vector_lanes<T>; lane++) sum += terms[lane];
  return sum;
}

// Turns `powers` from logits into exp(logits - top), and returns their sum. Meanwhile it fetches
// this frame's gradient and the logits of the frame before, which comes next.
template <class T> SG_INLINE T exponentiate(const CtcSample<T>& sample, int64_t frame, T top) {
  constexpr T floor = sizeof(T) == 4 ? -87 : -708;  // Subnormal results would be slow.
  Vector<T> sums = {};
  for (int64_t c = 0; c < sample.classes; c += vector_lanes<T>) {
    __builtin_prefetch(sample.gradient_of(frame) + c, 1);
    __builtin_prefetch(sample.logits_of(greatest<int64_t>(frame - 1, 0)) + c);
    const Vector<T> gaps = load_vector(sample.powers + c) - top;
    const Vector<T> powers = exp_of_lanes<T>(gaps < floor ? -infinity() : gaps);
    store_vector(sample.powers + c, powers);
    sums += powers;
  }
  return sum_of_lanes<T>(sums);
}

// Takes the shares of `sum` from `powers`. The blank has what the labels leave, if it is possible.
template <class T>
SG_INLINE void subtract_shares(const CtcSample<T>& sample, int64_t frame, T sum) {
  Vector<T> of_labels = {};
  for (int64_t i = 0; i < sample.row_size(); i += vector_lanes<T>) {
    const Vector<T> shares = load_vector(sample.shares + i);
    store_vector(sample.shares + i, shares * sum);
    of_labels += shares;
  }
  if (sample.logits_of(frame)[sample.symbols[sample.count]] != -infinity())
    sample.shares[sample.count] = (1 - sum_of_lanes<T>(of_labels)) * sum;
#pragma GCC unroll 4
  for (int64_t i = 0; i <= sample.count; i++) sample.powers[sample.symbols[i]] -= sample.shares[i];
}

// Writes the gradient. Returns log(sum(exp(logits - unit))), or NaN if they have no softmax.
template <class T> __attribute__((noinline)) double differentiate_frame(const CtcSample<T> sample,
                                                                        int64_t frame,
                                                                        double unit) {
  T* const powers = sample.powers;
  const int64_t size = padded<T>(sample.classes), bytes = sample.classes * sizeof(T);
  store_vector(powers + size - vector_lanes<T>, broadcast<T>(-infinity()));
  __builtin_memcpy(powers, sample.logits_of(frame), bytes);
  const T top = maximum_of(powers, size), sum = exponentiate(sample, frame, top), inverse = 1 / sum;
  subtract_shares(sample, frame, sum);
  for (int64_t c = 0; c < size; c += vector_lanes<T>) {
    const Vector<T> values = load_vector(powers + c) * inverse;
    store_vector(powers + c, values == 0 ? 0 : values * sample.scale);  // As in `scaled`.
  }
  __builtin_memcpy(sample.gradient_of(frame), powers, bytes);
  return sum > 0 ? top - unit + scalar::log(double(sum)) : not_a_number();
}

}  // namespace sg::nn
