// CTC's gradient is the softmax less the share of the paths that pass through each class. Only the
// blank and the labels have a share, so only their columns are touched again.
#pragma once

#include "cuda_ctc.h"
#include "cuda_loops.h"

namespace sg::nn {

// Whole warps call this, with the block's x axis over the labels.
template <class Label>
SG_INLINE void link_labels(CtcLabels<Label> labels, int count, LinkedLabel* linked) {
  for (int first = 0; first < count; first += blockDim.x) {
    const int position = first + threadIdx.x;
    const int64_t symbol = position < count ? labels[position] : -1;
    const unsigned equal_lanes = __match_any_sync(~0u, symbol);
    if (position < count)
      linked[position] = {symbol, __ffs(equal_lanes & ~1u << lane_index()) - 1,
                          __ffs(equal_lanes) - 1 == lane_index()};
  }
}

// Adds to each lane's values those of all lanes that follow from `next`, which is -1 at the end.
// Each turn doubles the links' reach.
template <class T, int Count> SG_INLINE void sum_along_links(int next, T (&values)[Count]) {
  while (__any_sync(~0u, next >= 0)) {
#pragma unroll
    for (int i = 0; i < Count; i++) {
      const T later = __shfl_sync(~0u, values[i], next);
      if (next >= 0) values[i] += later;
    }
    const int after_next = __shfl_sync(~0u, next, next);
    if (next >= 0) next = after_next;
  }
}

// A warp calls this for `frames_per_warp` frames of sample `n`. The atomics only spare it the wait
// for a load: no other warp has these rows, so the order of the additions is fixed.
template <class T> SG_INLINE void subtract_shares(const CtcWork<T>& work, const CtcSample& sample,
                                                  int64_t n, int first_frame,
                                                  Probability<T> likelihood, T scale, T* gradient) {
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
    const LinkedLabel label = work.linked_labels[sample.first_column + position];
    const P *alpha = alphas + position, *beta = betas - position;
    T shares[frames_per_warp];
#pragma unroll
    for (int i = 0; i < frames_per_warp; i++) {
      const int offset = least(i, frames - 1) * count;
      const T share = fmin((alpha[offset] * beta[-offset] * inverse).value(), T(1));
      totals[i] += shares[i] = is_label && i < frames ? share : 0;
    }
    sum_along_links(is_label ? label.next_lane : -1, shares);
#pragma unroll
    for (int i = 0; i < frames_per_warp; i++)
      if (label.is_first && shares[i] > 0)
        atomicAdd(gradient + i * stride + label.symbol, -shares[i] * scale);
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
