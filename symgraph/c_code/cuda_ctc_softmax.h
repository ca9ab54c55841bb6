// CTC's only pass over all logits: each frame's normalizer, and its softmax as the gradient.
#pragma once

#include "cuda_ctc.h"
#include "cuda_loops.h"

namespace sg::nn {

// Combines the values of a frame's threads: a part of a warp, a warp, or the whole block.
template <int Lanes, class T, class Combine>
SG_INLINE T across_frame(T value, T* warp_results, Combine combine) {
  for (int gap = Lanes / 2; gap; gap /= 2) value = combine(value, __shfl_xor_sync(~0u, value, gap));
  if (Lanes < warp_lanes || blockDim.x == warp_lanes) return value;
  if (lane_index() == 0) warp_results[threadIdx.x / warp_lanes] = value;
  __syncthreads();
  value = warp_results[0];
#pragma unroll 1
  for (unsigned warp = 1; warp < blockDim.x / warp_lanes; warp++)
    value = combine(value, warp_results[warp]);
  return value;
}

// Neighbouring classes that move as one.
template <class T, int Width> struct alignas(Width * sizeof(T)) FramePart {
  T values[Width];

  SG_INLINE void load(const T* from) { *this = *reinterpret_cast<const FramePart*>(from); }
  SG_INLINE void store(T* to) const { *reinterpret_cast<FramePart*>(to) = *this; }
};

// Calls `visit(part, its first class)` for the parts that a thread holds, short of class `end`.
template <class Tile, int Width, class T, class Visit>
SG_INLINE void for_each_part(T (&held)[Tile::held], int end, Visit visit) {
  const int first = threadIdx.x / Tile::lanes * Tile::classes + threadIdx.x % Tile::lanes * Width;
#pragma unroll
  for (int i = 0; i < Tile::held; i += Width)
    if (i * Tile::lanes < end - first)
      visit(reinterpret_cast<FramePart<T, Width>&>(held[i]), first + i * Tile::lanes);
}

// The block's x axis runs along a frame, and its y axis over frames. Classes beyond those that
// the registers hold are read three times. Frames past a sample's length get zeros.
template <class Tile, class T, class Label, class InputLength, class LabelLength>
SG_INLINE void write_softmax(const CtcWork<T>& work, const T* __restrict__ logits,
                             const Label* all_labels, const InputLength* input_lengths,
                             const LabelLength* label_lengths, const T* scales,
                             const CtcFaults& faults, T* __restrict__ gradient) {
  __shared__ T warp_tops[warp_lanes], warp_sums[warp_lanes];
  const CtcShape& shape = work.shape;
  const int64_t row = int64_t(blockIdx.x) * blockDim.y + threadIdx.y;
  const int64_t frame = row / shape.samples, n = row - frame * shape.samples;
  const bool is_written = frame < shape.frames && !work.skips(n);
  const CtcSample sample = work.read_sample(n, input_lengths, label_lengths, faults);
  const bool is_read = is_written && frame < sample.frames;
  const T scale = work.scale(scales, n);
  logits += row * shape.classes, gradient += row * shape.classes;

  constexpr int widest = 16 / sizeof(T);
  const bool is_aligned = Tile::lanes == warp_lanes && shape.classes % widest == 0 &&
                          (uint64_t(logits) | uint64_t(gradient)) % 16 == 0;
  const int room = blockDim.x * Tile::held, end = least<int64_t>(shape.classes, room);
  alignas(16) T held[Tile::held];
  const auto for_the_held = [&](bool is_wanted, auto visit) {
    if (is_aligned) for_each_part<Tile, widest>(held, is_wanted ? end : 0, visit);
    else for_each_part<Tile, 1>(held, is_wanted ? end : 0, visit);
  };
  const auto for_the_rest = [&](bool is_wanted, auto visit) {
    if constexpr (Tile::lanes == warp_lanes) {
#pragma unroll 4
      for (int64_t c = room + threadIdx.x; c < (is_wanted ? shape.classes : 0); c += blockDim.x)
        visit(c);
    }
  };

  T top = is_read ? -infinity() : 0, sum = 0;
  const T blank_logit = is_read ? logits[shape.blank] : 0;
#pragma unroll
  for (int i = 0; i < Tile::held; i++) held[i] = -infinity();
  for_the_held(is_read, [&](auto& part, int c) { part.load(logits + c); });
  if (Tile::lanes == warp_lanes && is_read && work.label_logits) {
    const CtcLabels<Label> labels = {shape, all_labels + sample.first_label};
#pragma unroll 1
    for (int i = threadIdx.x; i < sample.columns(); i += blockDim.x)
      work.label_logits_of(sample, frame)[i] = logits[labels[i]];
  }
#pragma unroll
  for (int i = 0; i < Tile::held; i++) top = fmax(top, held[i]);
  for_the_rest(is_read, [&](int64_t c) { top = fmax(top, logits[c]); });
  top = across_frame<Tile::lanes>(top, warp_tops, [](T a, T b) { return fmax(a, b); });

  const auto weight = [&](T logit) {
    return flushing_exp2((logit - top) * CtcNormalizer<T>::log2_e);
  };
#pragma unroll
  for (int i = 0; i < Tile::held; i++) sum += held[i] = weight(held[i]);
  for_the_rest(is_read, [&](int64_t c) { sum += weight(logits[c]); });
  sum = across_frame<Tile::lanes>(sum, warp_sums, [](T a, T b) { return a + b; });

  const T factor = is_read ? (scales_early(scale) ? scale : 1) / sum : 0;
#pragma unroll
  for (int i = 0; i < Tile::held; i++) held[i] *= factor;
  for_the_held(is_written, [&](auto& part, int c) { part.store(gradient + c); });
  for_the_rest(is_written,
               [&](int64_t c) { gradient[c] = is_read ? weight(logits[c]) * factor : 0; });

  if (is_read && threadIdx.x == 0) {
    CtcNormalizer<T> normalizer = {top, log2(sum)};
    normalizer.blank = sum == sum ? normalizer.probability(blank_logit) : Probability<T>{sum, 0};
    work.normalizers_of(n)[frame] = normalizer;
  }
}

}  // namespace sg::nn
