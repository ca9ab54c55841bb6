// Loops and reductions for the kernels of convolution, pooling and CTC.
#pragma once

#include "symgraph_common.h"

namespace sg::nn {

constexpr int warp_lanes = 32;

SG_INLINE int64_t thread_index() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }
SG_INLINE int64_t thread_count() { return int64_t(gridDim.x) * blockDim.x; }
SG_INLINE int64_t warp_index() { return thread_index() / warp_lanes; }
SG_INLINE int64_t warp_count() { return thread_count() / warp_lanes; }
SG_INLINE int lane_index() { return threadIdx.x % warp_lanes; }

// For a value that all lanes share. It shows the compiler that they branch together.
SG_INLINE int same_in_warp(int value) { return __shfl_sync(~0u, value, 0); }

// All lanes of a warp must call these, and all get the result.
template <class T> SG_INLINE T warp_sum(T value) {
  for (int gap = warp_lanes / 2; gap; gap /= 2) value += __shfl_xor_sync(~0u, value, gap);
  return value;
}

template <class T> SG_INLINE T warp_max(T value) {
  for (int gap = warp_lanes / 2; gap; gap /= 2) {
    const T other = __shfl_xor_sync(~0u, value, gap);
    value = other > value ? other : value;
  }
  return value;
}

// Lays `count` items end to end: calls `place(item, offset)` for each, and returns the total of
// `length(item)`. All threads of a block must call it, and the block has at most 256.
template <class Length, class Place>
SG_INLINE int64_t lay_end_to_end(int64_t count, Length length, Place place) {
  __shared__ int64_t subtotals[256];
  const int64_t share = (count + blockDim.x - 1) / blockDim.x, begin = threadIdx.x * share;
  const int64_t end = begin + share < count ? begin + share : count;
  int64_t subtotal = 0;
  for (int64_t item = begin; item < end; item++) subtotal += length(item);
  subtotals[threadIdx.x] = subtotal;
  __syncthreads();
  int64_t offset = 0, total = 0;
  for (unsigned thread = 0; thread < blockDim.x; thread++) {
    if (thread == threadIdx.x) offset = total;
    total += subtotals[thread];
  }
  for (int64_t item = begin; item < end; item++) {
    const int64_t next = offset + length(item);
    place(item, offset);
    offset = next;
  }
  __syncthreads();
  return total;
}

}  // namespace sg::nn
