// What pooling does with one window or one cell, on both devices.
//
// The ops' size checks ensure that every window holds at least one cell of the image.
#pragma once

#include "windows.h"
#ifndef __CUDACC_RTC__
#include "symgraph_op.h"
#endif

namespace sg::nn {

// The values are those of ops/pool.py.
enum class PoolMode { max, sum, average, average_of_cells };

struct PoolShape {
  int64_t planes;
  Geometry geometry;
  bool fits_int;
};

// Whether `value` replaces an earlier `best`: the first NaN wins, or else the first maximum.
template <class T> SG_INLINE bool beats(T value, T best) {
  return !(value <= best) & (best == best);
}

template <class T, class I> struct Winner {
  T value;
  I place;  // In the window, in row-major order, padding included.
};

template <class T, class I>
SG_INLINE Winner<T, I> find_winner(const Windows<I>& windows, const T* image, Point<I> at) {
  const auto& [depth, height, width] = windows.axes;
  const Span<I> zs = depth.cells_of(at.z), ys = height.cells_of(at.y), xs = width.cells_of(at.x);
  const T* plane = image + at.plane * windows.in().volume();
  const I top = height.cell(at.y), left = width.cell(at.x), front = depth.cell(at.z);
  Winner<T, I> best = {plane[windows.in().offset(zs.begin, ys.begin, xs.begin)],
                       windows.taps().offset(zs.begin - front, ys.begin - top, xs.begin - left)};
  for (I z = zs.begin; z < zs.end; z++)
    for (I y = ys.begin; y < ys.end; y++) {
      const T* row = plane + windows.in().offset(z, y, 0);
      const I row_place = windows.taps().offset(z - front, y - top, -left);
      for (I x = xs.begin; x < xs.end; x++) {
        const bool wins = beats(row[x], best.value);
        best.value = wins ? row[x] : best.value;
        best.place = wins ? row_place + x : best.place;
      }
    }
  return best;
}

// What `ceil_mode` lets hang over the end of the padding never counts.
template <class I> SG_INLINE I divisor(const WindowAxis<I>& axis, PoolMode mode, I position) {
  if (mode == PoolMode::average_of_cells) return axis.cells_of(position).size();
  if (mode != PoolMode::average) return 1;
  return least(axis.window, axis.in + axis.padding - axis.cell(position));
}

template <class I> SG_INLINE I divisor(const Windows<I>& windows, PoolMode mode, I z, I y, I x) {
  const auto& [depth, height, width] = windows.axes;
  return divisor(depth, mode, z) * divisor(height, mode, y) * divisor(width, mode, x);
}

// The sum or the average of a window.
template <class T, class I>
SG_INLINE T sum_window(const Windows<I>& windows, PoolMode mode, const T* image, Point<I> at) {
  const auto& [depth, height, width] = windows.axes;
  const Span<I> zs = depth.cells_of(at.z), ys = height.cells_of(at.y), xs = width.cells_of(at.x);
  const T* plane = image + at.plane * windows.in().volume();
  double sum = 0;  // A window can be as large as the image.
  for (I z = zs.begin; z < zs.end; z++)
    for (I y = ys.begin; y < ys.end; y++)
      for (I x = xs.begin; x < xs.end; x++) sum += plane[windows.in().offset(z, y, x)];
  return T(sum) / T(divisor(windows, mode, at.z, at.y, at.x));
}

#ifndef __CUDACC_RTC__

// `sizes` starts with the window, the stride and the padding, each with a value per axis.
inline PoolShape pool_shape(const Array& image, const Array& pooled, const int64_t* sizes) {
  const int rank = image.rank - 2;
  PoolShape shape = {image.shape[0] * image.shape[1], {}, false};
  for (int axis = 0; axis < rank; axis++)
    shape.geometry.axes[3 - rank + axis] = {image.shape[2 + axis], pooled.shape[2 + axis],
                                            sizes[axis], sizes[rank + axis],
                                            sizes[2 * rank + axis]};
  shape.fits_int = shape.geometry.fits_int(shape.planes);
  return shape;
}

// A few points a thread, to spread the cost of preparing the divisions.
inline Grid pool_grid(const Array& result) { return grid_for(ceil_ratio(result.size(), 4)); }

#endif

}  // namespace sg::nn
