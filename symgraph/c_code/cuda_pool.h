// The loops of the pooling kernels.
#pragma once

#include "cuda_loops.h"
#include "pool.h"

namespace sg::nn {

// The axes that the image lacks become constants, so that their loops and divisions vanish.
template <class I> SG_INLINE Windows<I> narrowed(const Geometry& geometry, int rank) {
  Windows<I> windows;
#pragma unroll
  for (int axis = 0; axis < 3; axis++) {
    const WindowAxis<int64_t>& a = geometry.axes[axis];
    if (axis >= 3 - rank)
      windows.axes[axis] = {I(a.in), I(a.out), I(a.window), I(a.stride), I(a.padding), 1};
  }
  return windows;
}

enum class Over { cells, windows };

template <class I, class Body>
SG_INLINE void for_each_point_as(const PoolShape& shape, int rank, Over over, Body body) {
  const Windows<I> windows = narrowed<I>(shape.geometry, rank);
  const Extents<I> extents = over == Over::cells ? windows.in() : windows.out();
  const I count = I(shape.planes) * extents.volume();
  for (I index = thread_index(); index < count; index += I(thread_count()))
    body(windows, index, extents.locate(index));
}

// Calls `body(windows, index, point)` for each cell of the image, or for each window.
template <class Body>
SG_INLINE void for_each_point(const PoolShape& shape, int rank, Over over, Body body) {
  if (shape.fits_int) for_each_point_as<int>(shape, rank, over, body);
  else for_each_point_as<int64_t>(shape, rank, over, body);
}

// The sum of `term(index, z, y, x)` over the windows that hold a cell. Gathering needs no atomics.
template <class T, class I, class Term>
SG_INLINE T sum_over_windows(const Windows<I>& windows, Point<I> cell, Term term) {
  const Span<I> zs = windows.axes[0].windows_over(cell.z);
  const Span<I> ys = windows.axes[1].windows_over(cell.y);
  const Span<I> xs = windows.axes[2].windows_over(cell.x);
  const I first = cell.plane * windows.out().volume();
  T sum = 0;
  for (I z = zs.begin; z < zs.end; z++)
    for (I y = ys.begin; y < ys.end; y++)
      for (I x = xs.begin; x < xs.end; x++)
        sum += term(first + windows.out().offset(z, y, x), z, y, x);
  return sum;
}

}  // namespace sg::nn
