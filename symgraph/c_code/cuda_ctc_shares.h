// CTC's gradient is the softmax less the share of the paths that pass through each class. Only the
// blank and the labels have a share, so only their columns are written again.
#pragma once

#include "cuda_ctc_recursion.h"

namespace sg::nn {

// With equal labels side by side, their shares add up without atomics, in a fixed order.
template <class Label>
SG_INLINE void sort_labels(CtcLabels<Label> labels, int count, SortedLabel* sorted) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    const Label symbol = labels.given[i];
    int smaller = 0, equals = 0, equals_before = 0;
#pragma unroll 4
    for (int j = 0; j < count; j++) {
      const Label other = labels.given[j];
      smaller += other < symbol;
      equals += other == symbol;
      equals_before += other == symbol && j < i;
    }
    sorted[smaller + equals_before] = {labels[i], i, equals_before, equals_before == equals - 1};
  }
}

// A warp calls this for one frame of a sample. `logits` and `gradient` are that frame's.
template <class T>
SG_INLINE void subtract_shares(const CtcWork<T>& work, const CtcSample& sample, int64_t frame,
                               CtcNormalizer<T> normalizer, Probability<T> likelihood, T scale,
                               const T* __restrict__ logits, T* __restrict__ gradient) {
  using P = Probability<T>;
  const int count = sample.columns(), lane = lane_index();
  const P* alphas = work.lattice(sample, false) + frame * count;
  const P* betas = work.lattice(sample, true) + (sample.frames - 1 - frame) * count;
  T label_shares = 0, carried = 0;
  for (int first = 0; first < count; first += warp_lanes) {
    const bool is_label = first + lane < count;
    const SortedLabel label =
        work.sorted_labels[sample.first_column + least(first + lane, count - 1)];
    const P alpha = alphas[label.position], beta = betas[count - 1 - label.position];
    const P own = normalizer.probability(logits[label.symbol]);
    const P ratio = {alpha.mantissa * beta.mantissa / (own.mantissa * likelihood.mantissa),
                     (alpha.exponent - own.exponent) + (beta.exponent - likelihood.exponent)};
    T share = is_label ? fmin(ratio.value(), T(1)) : 0;
    label_shares += share;

    // A running sum over each run of equal labels, which may have begun in an earlier turn.
    const int reach = least<int>(label.equals_before, lane);
    for (int gap = 1; gap < warp_lanes; gap *= 2) {
      const T earlier = __shfl_up_sync(~0u, share, gap);
      if (gap <= reach) share += earlier;
    }
    if (label.equals_before > lane) share += carried;
    carried = __shfl_sync(~0u, share, warp_lanes - 1);
    if (is_label && label.is_last_equal && label.symbol != work.shape.blank)
      gradient[label.symbol] = scaled(own.value() - share, scale);
  }
  label_shares = warp_sum(label_shares);
  if (lane == 0 && !normalizer.blank.is_zero())
    gradient[work.shape.blank] = scaled(normalizer.blank.value() - (1 - label_shares), scale);
}

}  // namespace sg::nn
