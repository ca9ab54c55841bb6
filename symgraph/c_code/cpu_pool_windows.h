// Pooling and its gradients on the CPU, one window at a time. Threads share out the planes.
#pragma once

#include <type_traits>

#include "pool.h"

namespace sg::nn {

// For all windows, taken one at a time.
inline double pool_cycles(const PoolShape& shape) {
  const Geometry& geometry = shape.geometry;
  const double cells = least(geometry.taps().volume(), geometry.in().volume());
  return shape.planes * (geometry.out().volume() * (2 * cells + 8) + geometry.in().volume());
}

// Calls `start(plane)`, and then `visit(index, at)` for each window of that plane.
template <class Start, class Visit>
SG_INLINE void for_each_window(const PoolShape& shape, Start start, Visit visit) {
  parallel_for(shape.planes, pool_cycles(shape), [=](int64_t begin, int64_t end, int) {
    const Extents<int64_t> out = shape.geometry.out();
    for (int64_t plane = begin, index = begin * out.volume(); plane < end; plane++) {
      start(plane);
      for (int64_t z = 0; z < out.depth; z++)
        for (int64_t y = 0; y < out.height; y++)
          for (int64_t x = 0; x < out.width; x++) visit(index++, Point<int64_t>{plane, z, y, x});
    }
  });
}

template <PoolMode Mode, class T, class Place>
void pool_windows(const PoolShape& shape, const T* image, T* pooled, Place* places) {
  const auto reduce = [=](int64_t index, Point<int64_t> at) {
    if constexpr (Mode == PoolMode::max) {
      const auto winner = find_winner(shape.geometry, image, at);
      pooled[index] = winner.value;
      if constexpr (!std::is_void_v<Place>) places[index] = winner.place;
    } else {
      pooled[index] = sum_window(shape.geometry, Mode, image, at);
    }
  };
  for_each_window(shape, [](int64_t) {}, reduce);
}

// Clears a plane, and adds each window's seed while the plane is in the cache.
template <PoolMode Mode, class T, class Place>
void pool_grad_windows(const PoolShape& shape, const T* seeds, const Place* places, T* image) {
  const Geometry geometry = shape.geometry;
  const Extents<int64_t> in = geometry.in(), taps = geometry.taps();
  const auto tap_offset = [=](int64_t place) {
    const Point<int64_t> tap = taps.locate(place);
    return in.offset(tap.z, tap.y, tap.x);
  };
  int64_t table[256], *const tap_offsets = table;  // They save the divisions, for places of a byte.
  if (std::is_same_v<Place, uint8_t>)
    for (int place = 0; place < taps.volume(); place++) table[place] = tap_offset(place);

  const auto clear = [=](int64_t plane) {
    __builtin_memset(image + plane * in.volume(), 0, in.volume() * sizeof(T));
  };
  for_each_window(shape, clear, [=](int64_t index, Point<int64_t> at) {
    const auto& [depth, height, width] = geometry.axes;
    T* cells = image + at.plane * in.volume();
    if constexpr (Mode == PoolMode::max) {
      const int64_t corner = in.offset(depth.cell(at.z), height.cell(at.y), width.cell(at.x));
      const Place place = places[index];
      cells[corner + (sizeof place == 1 ? tap_offsets[place] : tap_offset(place))] += seeds[index];
    } else {
      const T share = seeds[index] / T(divisor(geometry, Mode, at.z, at.y, at.x));
      const Span<int64_t> zs = depth.cells_of(at.z), ys = height.cells_of(at.y);
      const Span<int64_t> xs = width.cells_of(at.x);
      for (int64_t z = zs.begin; z < zs.end; z++)
        for (int64_t y = ys.begin; y < ys.end; y++)
          for (int64_t x = xs.begin; x < xs.end; x++) cells[in.offset(z, y, x)] += share;
    }
  });
}

}  // namespace sg::nn
