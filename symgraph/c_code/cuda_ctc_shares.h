// CTC's gradient is the softmax less the share of the paths that pass through each class. Only the
// blank and the labels have a share, so only their columns are touched again.
#pragma once

#include "cuda_ctc.h"
#include "cuda_loops.h"

namespace sg::nn {

// Adds up the values of the lanes that have the same key. Returns true in the first lane of each
// such group, which gets the sums.
template <class Key, class T, int Count> SG_INLINE bool sum_by_key(Key key, T (&values)[Count]) {
  const unsigned group = __match_any_sync(~0u, key);
  int next = __ffs(group & ~1u << lane_index()) - 1;  // The first lane not yet added, or -1.
  while (__any_sync(~0u, next >= 0)) {
#pragma unroll
    for (int i = 0; i < Count; i++) {
      const T later = __shfl_sync(~0u, values[i], next);
      if (next >= 0) values[i] += later;
    }
    const int after_next = __shfl_sync(~0u, next, next);
    if (next >= 0) next = after_next;
  }
  return __ffs(group) - 1 == lane_index();
}

// A warp calls this for `frames_per_warp` frames of sample `n`. The atomics only spare it the wait
// for a load: no other warp has these rows, so the order of the additions is fixed.
template <class T, class Label>
SG_INLINE void subtract_shares(const CtcWork<T>& work, const CtcSample& sample, int64_t n,
                               int first_frame, CtcLabels<Label> labels, Probability<T> likelihood,
                               T scale, T* gradient) {
  using P = Probability<T>;
  const CtcShape& shape = work.shape;
  const int count = sample.columns(), lane = lane_index();
  const int frames = least<int>(sample.frames - first_frame, frames_per_warp);
  const P* alphas = work.lattice(sample, false) + int64_t(first_frame) * count;
  const P* betas = work.lattice(sample, true) + (sample.frames - first_frame) * count - 1;
  const P inverse = {1 / likelihood.mantissa, -likelihood.exponent};
  const bool has_blank =
      lane < frames && !work.normalizers_of(n)[first_frame + lane].blank.is_zero();
  const int64_t stride = shape.samples * shape.classes;
  gradient += shape.row(first_frame, n) * shape.classes;

  T totals[frames_per_warp] = {};
  for (int first = 0; first < count; first += warp_lanes) {
    const bool is_label = first + lane < count;
    const int position = least(first + lane, count - 1);
    const int64_t symbol = labels[position];
    const P *alpha = alphas + position, *beta = betas - position;
    T shares[frames_per_warp];
#pragma unroll
    for (int i = 0; i < frames_per_warp; i++) {
      const int offset = least(i, frames - 1) * count;
      const T share = fmin((alpha[offset] * beta[-offset] * inverse).value(), T(1));
      totals[i] += shares[i] = is_label && i < frames ? share : 0;
    }
    const bool has_sums = sum_by_key(is_label ? symbol : ~lane, shares);  // Idle lanes stay alone.
#pragma unroll
    for (int i = 0; i < frames_per_warp; i++)
      if (has_sums && shares[i] > 0) atomicAdd(gradient + i * stride + symbol, -shares[i] * scale);
    __syncwarp();
  }

  T labels_share = 0;  // Of frame `lane`.
#pragma unroll
  for (int i = 0; i < frames_per_warp; i++) {
    const T total = warp_sum(totals[i]);
    if (lane == i) labels_share = total;
  }
  if (has_blank) atomicAdd(gradient + lane * stride + shape.blank, (labels_share - 1) * scale);
  __syncwarp();
}

}  // namespace sg::nn
