// Pooling and its gradients on the CPU. Threads share out the planes.

#section support_code

#include "pool.h"

namespace sg::nn {
template <class Body> SG_INLINE void for_each_plane(const PoolShape& shape, Body body) {
  const Geometry& geometry = shape.geometry;
  const double cells = least(geometry.taps().volume(), geometry.in().volume());
  const double cycles = geometry.out().volume() * (cells + 4) + geometry.in().volume();
  parallel_for(shape.planes, shape.planes * cycles, [&](int64_t begin, int64_t end, int) {
    for (int64_t plane = begin; plane < end; plane++) body(plane);
  });
}

constexpr int pool_lanes = 4;

// `find_winner` for neighbouring windows at once, in the compiler's portable vectors. They must
// lie inside the image along the row, and have fewer than 2^31 places.
template <class T, class Place> SG_INLINE void find_winners(const Geometry& geometry,
                                                            const T* image, Point<int64_t> at,
                                                            T* pooled, Place* pooled_places) {
  typedef T Values __attribute__((vector_size(pool_lanes * sizeof(T))));
  using Places = decltype(Values() < Values());
  Values best = {};
  Places places = {};
  const auto& [depth, height, width] = geometry.axes;
  const Span<int64_t> zs = depth.cells_of(at.z), ys = height.cells_of(at.y);
  const T* corner = image + at.plane * geometry.in().volume() + width.cell(at.x);
  const int64_t step = width.stride;
  bool is_first = true;
  for (int64_t z = zs.begin; z < zs.end; z++)
    for (int64_t y = ys.begin; y < ys.end; y++) {
      const T* cell = corner + geometry.in().offset(z, y, 0);
      const int row_place = geometry.taps().offset(z - depth.cell(at.z), y - height.cell(at.y), 0);
      Places place = Places() + row_place;
      for (const T* end = cell + width.window; cell < end; cell++, place += 1) {
        const Values values = {cell[0], cell[step], cell[2 * step], cell[3 * step]};
        const Places wins = is_first ? Places() - 1 : ~(values <= best) & (best == best);
        best = wins ? values : best;
        places = wins ? place : places;
        is_first = false;
      }
    }
  __builtin_memcpy(pooled, &best, sizeof best);
  if (pooled_places)
    for (int lane = 0; lane < pool_lanes; lane++) pooled_places[lane] = places[lane];
}

// `places` may be null.
template <class T, class Place>
void max_pool(const PoolShape& shape, const T* image, T* pooled, Place* places) {
  for_each_plane(shape, [=](int64_t plane) {
    const Geometry geometry = shape.geometry;
    const auto& [depth, height, width] = geometry.axes;
    const int64_t first = width.windows_inside(0).begin;
    const int64_t end = width.windows_inside(width.window - 1).end;
    const bool fills_lanes = end - first >= pool_lanes && geometry.taps().volume() <= INT32_MAX;
    int64_t row = plane * geometry.out().volume();
    for (int64_t z = 0; z < depth.out; z++)
      for (int64_t y = 0; y < height.out; y++, row += width.out)
        for (int64_t x = 0; x < width.out;) {
          if constexpr (sizeof(T) >= 4)
            if (fills_lanes && x >= first && x < end) {
              x = least(x, end - pool_lanes);  // The last ones overlap those before.
              find_winners(geometry, image, {plane, z, y, x}, pooled + row + x,
                           places ? places + row + x : nullptr);
              x += pool_lanes;
              continue;
            }
          const auto winner = find_winner<T, int64_t>(geometry, image, {plane, z, y, x});
          pooled[row + x] = winner.value;
          if (places) places[row + x] = winner.place;
          x++;
        }
  });
}

template <class T, class Place>
void max_pool_grad(const PoolShape& shape, const T* seeds, const Place* places, T* image) {
  const Geometry& geometry = shape.geometry;
  const Extents<int64_t> in = geometry.in(), out = geometry.out(), taps = geometry.taps();
  int64_t tap_offsets[256];  // From a window's corner, if a byte holds its places.
  if (sizeof(Place) == 1)
    for (int place = 0; place < taps.volume(); place++) {
      const Point<int64_t> tap = taps.locate(place);
      tap_offsets[place] = in.offset(tap.z, tap.y, tap.x);
    }
  for_each_plane(shape, [&](int64_t plane) {
    const auto [depth, height, width] = geometry.axes;
    T* cells = image + plane * in.volume();
    __builtin_memset(cells, 0, in.volume() * sizeof(T));
    int64_t window = plane * out.volume();
    for (int64_t z = 0; z < depth.out; z++)
      for (int64_t y = 0; y < height.out; y++)
        for (int64_t x = 0; x < width.out; x++, window++) {
          if (sizeof(Place) == 1) {
            const int64_t corner = in.offset(depth.cell(z), height.cell(y), width.cell(x));
            cells[corner + tap_offsets[places[window]]] += seeds[window];
          } else {
            const Point<int64_t> tap = taps.locate(places[window]);
            cells[in.offset(depth.cell(z, tap.z), height.cell(y, tap.y), width.cell(x, tap.x))] +=
                seeds[window];
          }
        }
  });
}

template <class T> void sum_pool(const PoolShape& shape, PoolMode mode, const T* image, T* pooled) {
  for_each_plane(shape, [=](int64_t plane) {
    const Geometry geometry = shape.geometry;
    const Extents<int64_t> out = geometry.out();
    T* result = pooled + plane * out.volume();
    for (int64_t z = 0; z < out.depth; z++)
      for (int64_t y = 0; y < out.height; y++)
        for (int64_t x = 0; x < out.width; x++)
          *result++ = sum_window<T, int64_t>(geometry, mode, image, {plane, z, y, x});
  });
}

template <class T>
void sum_pool_grad(const PoolShape& shape, PoolMode mode, const T* seeds, T* image) {
  for_each_plane(shape, [=](int64_t plane) {
    const Geometry geometry = shape.geometry;
    const auto& [depth, height, width] = geometry.axes;
    T* cells = image + plane * geometry.in().volume();
    __builtin_memset(cells, 0, geometry.in().volume() * sizeof(T));
    const T* seed = seeds + plane * geometry.out().volume();
    for (int64_t z = 0; z < depth.out; z++)
      for (int64_t y = 0; y < height.out; y++)
        for (int64_t x = 0; x < width.out; x++) {
          const T share = *seed++ / T(divisor(geometry, mode, z, y, x));
          const Span<int64_t> zs = depth.cells_of(z), ys = height.cells_of(y);
          const Span<int64_t> xs = width.cells_of(x);
          for (int64_t i = zs.begin; i < zs.end; i++)
            for (int64_t j = ys.begin; j < ys.end; j++)
              for (int64_t k = xs.begin; k < xs.end; k++)
                cells[geometry.in().offset(i, j, k)] += share;
        }
  });
}

template <PoolMode Mode, class T> void pool(const PoolShape& shape, const T* image, T* pooled) {
  if constexpr (Mode == PoolMode::max) max_pool<T, uint8_t>(shape, image, pooled, nullptr);
  else sum_pool(shape, Mode, image, pooled);
}

}  // namespace sg::nn

#section support_code_struct

#if defined(DTYPE_OUTPUT_1)

int APPLY_SPECIFIC(argmax_pool)(const sg::Array& image, const sg::Array& pooled,
                                const sg::Array& places, const PARAMS_TYPE*) {
  sg::nn::max_pool(sg::nn::pool_shape(image, pooled, SIZES), image.as<DTYPE_INPUT_0>(),
                   pooled.as<DTYPE_OUTPUT_0>(), places.as<DTYPE_OUTPUT_1>());
  return 0;
}

#elif defined(DTYPE_INPUT_1)

int APPLY_SPECIFIC(argmax_pool_grad)(const sg::Array& seeds, const sg::Array& places,
                                     const sg::Array& image, const PARAMS_TYPE*) {
  sg::nn::max_pool_grad(sg::nn::pool_shape(image, seeds, SIZES), seeds.as<DTYPE_INPUT_0>(),
                        places.as<DTYPE_INPUT_1>(), image.as<DTYPE_OUTPUT_0>());
  return 0;
}

#else

int APPLY_SPECIFIC(pool)(const sg::Array& image, const sg::Array& pooled, const PARAMS_TYPE*) {
  sg::nn::pool<sg::nn::PoolMode(PARAMS->mode)>(sg::nn::pool_shape(image, pooled, SIZES),
                                               image.as<DTYPE_INPUT_0>(),
                                               pooled.as<DTYPE_OUTPUT_0>());
  return 0;
}

int APPLY_SPECIFIC(pool_grad)(const sg::Array& seeds, const sg::Array& image, const PARAMS_TYPE*) {
  sg::nn::sum_pool_grad(sg::nn::pool_shape(image, seeds, SIZES), sg::nn::PoolMode(PARAMS->mode),
                        seeds.as<DTYPE_INPUT_0>(), image.as<DTYPE_OUTPUT_0>());
  return 0;
}

#endif
