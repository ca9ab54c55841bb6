// The geometry of windows that slide over an image, for convolution and pooling on both devices.
#pragma once

#include "symgraph_common.h"

namespace sg::nn {

template <class T> SG_INLINE T least(T a, T b) { return a < b ? a : b; }
template <class T> SG_INLINE T greatest(T a, T b) { return a > b ? a : b; }
SG_INLINE int64_t ceil_ratio(int64_t a, int64_t b) { return (a + b - 1) / b; }

// `I` is the type of indices. Kernels use `int` where it suffices.
template <class I> struct Span {
  I begin, end;

  SG_INLINE I size() const { return end - begin; }
};

// A cell of the image, a window, or a tap of a window, and the plane that it belongs to.
template <class I> struct Point {
  I plane, z, y, x;
};

template <class I> struct Extents {
  I depth, height, width;

  SG_INLINE I volume() const { return depth * height * width; }
  SG_INLINE I offset(I z, I y, I x) const { return (z * height + y) * width + x; }
  SG_INLINE bool holds(I z, I y, I x) const {
    return z >= 0 && z < depth && y >= 0 && y < height && x >= 0 && x < width;
  }
  SG_INLINE Point<I> locate(I index) const {
    const I row = index / width, slab = row / height;
    return {slab / depth, slab % depth, row % height, index % width};
  }
};

// Along one axis, `out` windows over `in` cells. `padding` lies before the first cell.
template <class I> struct WindowAxis {
  I in = 1, out = 1, window = 1, stride = 1, padding = 0, dilation = 1;

  SG_INLINE I cell(I position, I tap = 0) const {
    return position * stride - padding + tap * dilation;
  }
  SG_INLINE I reach() const { return (window - 1) * dilation + 1; }

  // Whether these are all the windows that fit if both ends have the same padding.
  SG_INLINE bool is_symmetric() const {
    const I slack = in + 2 * padding - reach();
    return slack >= 0 && out == slack / stride + 1;
  }

  // The windows in which `tap` meets the image rather than padding.
  SG_INLINE Span<I> windows_inside(I tap) const {
    const I first = cell(0, tap);
    const I end = first < in ? least((in - 1 - first) / stride + 1, out) : 0;
    return {first < 0 ? least((-first - 1) / stride + 1, end) : 0, end};
  }

  // Without dilation: the cells of the image in a window, and the windows that hold a cell.
  SG_INLINE Span<I> cells_of(I position) const {
    return {greatest<I>(cell(position), 0), least(cell(position) + window, in)};
  }
  SG_INLINE Span<I> windows_over(I index) const {
    const I padded = index + padding;
    return {padded < window ? 0 : (padded - window) / stride + 1, least(padded / stride + 1, out)};
  }
};

// Images with fewer than three axes get leading axes of one cell.
template <class I> struct Windows {
  WindowAxis<I> axes[3];

  SG_INLINE Extents<I> in() const { return {axes[0].in, axes[1].in, axes[2].in}; }
  SG_INLINE Extents<I> out() const { return {axes[0].out, axes[1].out, axes[2].out}; }
  SG_INLINE Extents<I> taps() const { return {axes[0].window, axes[1].window, axes[2].window}; }

  // Whether `int` holds every coordinate, and every index into that many planes.
  SG_INLINE bool fits_int(int64_t planes) const {
    constexpr int64_t most = 1 << 30;
    bool fits = planes * greatest(in().volume(), out().volume()) < most && taps().volume() < most;
    for (int axis = 0; axis < 3; axis++) {
      const WindowAxis<I>& a = axes[axis];
      fits = fits && a.stride < most && a.dilation < most && a.reach() < most &&
             a.in + a.padding < most && (a.out - 1) * a.stride < most;
    }
    return fits;
  }
};

using Geometry = Windows<int64_t>;

}  // namespace sg::nn
