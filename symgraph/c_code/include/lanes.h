// How the threads of a generated CUDA kernel find their work, load it, and exchange totals.
#pragma once

#include "reduce.h"

namespace sg::scalar {

// Takes the position along the innermost remaining axis off a flat position.
template <class Flat, class Extent> SG_INLINE Flat take_position(Flat& flat, Extent extent) {
  const Flat outer = sizes::quotient(flat, extent), position = flat - outer * extent;
  flat = outer;
  return position;
}

template <class T, int width> struct alignas(sizeof(T) * width) Vector {
  T at[width];
};

// The vector that starts at an element, which must be aligned for it.
template <int width, class T> SG_INLINE Vector<T, width>& vector_at(T& first) {
  return reinterpret_cast<Vector<T, width>&>(first);
}
template <int width, class T> SG_INLINE Vector<T, width> vector_at(const T& first) {
  return reinterpret_cast<const Vector<T, width>&>(first);
}

// Lanes are the threads that share a row. They combine a total in three steps: `within_warp`,
// `share`, and after a `barrier`, `across_warps`. That gives all of them the same bits.

// Threads along x: a power of two within one warp, or else whole warps that are the whole block.
struct RowLanes {
  static constexpr int slots = 32;
  const int count, own;

  explicit SG_INLINE RowLanes(int count) : count(count), own(count == 1 ? 0 : threadIdx.x) {}

  template <class Combiner, class Total> SG_INLINE Total within_warp(Total value) const {
    if (count == 1) return value;
    const int width = count < 32 ? count : 32;
    const unsigned mask = width == 32 ? ~0u : ((1u << width) - 1) << (threadIdx.y * width & 31);
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2)
      if (distance < width)
        value = Combiner::combine(value, Total(__shfl_down_sync(mask, +value, distance, width)));
    return count > 32 ? value : Total(__shfl_sync(mask, +value, 0, width));
  }

  template <class Total> SG_INLINE void share(Total* shared, Total value) const {
    if (count > 32 && own % 32 == 0) shared[own / 32] = value;
  }

  SG_INLINE void barrier() const {
    if (count > 32) __syncthreads();
  }

  template <class Combiner, class Total>
  SG_INLINE Total across_warps(const Total* shared, Total value) const {
    if (count <= 32) return value;
    value = shared[0];
    for (int warp = 1; warp < count / 32; warp++) value = Combiner::combine(value, shared[warp]);
    return value;
  }
};

// Threads along y, in a block that is `columns` wide. Both numbers are powers of two.
template <int columns, int count> struct ColumnLanes {
  static constexpr int in_warp = columns < 32 ? 32 / columns : 1, warps = count / in_warp;
  static constexpr int slots = warps * columns;
  const int own = count == 1 ? 0 : threadIdx.y;

  template <class Combiner, class Total> SG_INLINE Total within_warp(Total value) const {
#pragma unroll
    for (int distance = 16; distance >= columns; distance /= 2)
      value = Combiner::combine(value, Total(__shfl_down_sync(~0u, +value, distance)));
    return value;
  }

  template <class Total> SG_INLINE void share(Total* shared, Total value) const {
    if (own % in_warp == 0) shared[own / in_warp * columns + threadIdx.x] = value;
  }

  SG_INLINE void barrier() const { __syncthreads(); }

  template <class Combiner, class Total>
  SG_INLINE Total across_warps(const Total* shared, Total value) const {
    value = shared[threadIdx.x];
#pragma unroll
    for (int warp = 1; warp < warps; warp++)
      value = Combiner::combine(value, shared[warp * columns + threadIdx.x]);
    return value;
  }
};

}  // namespace sg::scalar
