// Pooling and its gradients on the CPU: in vectors of windows where that pays, or else one by one.

#section support_code

#include "cpu_pool_rows.h"
#include "cpu_pool_sizes.h"
#include "cpu_pool_windows.h"

namespace sg::nn {
template <auto* Params, PoolMode Mode, class T, class Place = void>
void pool(const PoolShape& shape, const T* image, T* pooled, Place* places = nullptr) {
  using Known = KnownSizes<Params>;
  if (!suits_lanes(Known::within(shape.geometry)))
    return pool_windows<Mode>(shape, image, pooled, places);
  const int64_t rows = shape.planes * shape.geometry.out().depth * shape.geometry.out().height;
  parallel_for(rows, pool_cycles(shape) / Lanes<T>::count, [&](int64_t begin, int64_t end, int) {
    PoolRows<Known, Mode, T, Place>(shape).pool(image, pooled, places, {begin, end});
  });
}

// Vectors must be interleaved by the stride, and visit each tap. Alone, the seed of a maximum
// visits only one.
template <auto* Params, PoolMode Mode, class T, class Place = void>
void pool_grad(const PoolShape& shape, const T* seeds, T* image, const Place* places = nullptr) {
  using Known = KnownSizes<Params>;
  constexpr int64_t stride = Known::value(Known::stride, 2), lanes = Lanes<T>::count;
  constexpr bool is_max = Mode == PoolMode::max;
  if constexpr (stride > 0 && stride <= (is_max ? 2 : 4)) {
    const Geometry geometry = Known::within(shape.geometry);
    const int64_t rows = shape.planes * geometry.in().depth * geometry.in().height;
    if (suits_lanes(geometry) && has_many_windows(geometry) &&
        (!is_max || geometry.taps().volume() <= 3 * lanes))
      return parallel_for(rows, pool_cycles(shape) / lanes, [&](int64_t begin, int64_t end, int) {
        PoolRows<Known, Mode, T, Place>(shape).spread(seeds, places, image, {begin, end});
      });
  }
  pool_grad_windows<Mode>(shape, seeds, places, image);
}

}  // namespace sg::nn

#section support_code_struct

#if defined(DTYPE_OUTPUT_1)

int APPLY_SPECIFIC(argmax_pool)(const sg::Array& image, const sg::Array& pooled,
                                const sg::Array& places, const PARAMS_TYPE*) {
  using namespace sg::nn;
  pool<PARAMS, PoolMode::max>(pool_shape(image, pooled, SIZES), image.as<DTYPE_INPUT_0>(),
                              pooled.as<DTYPE_OUTPUT_0>(), places.as<DTYPE_OUTPUT_1>());
  return 0;
}

#elif defined(DTYPE_INPUT_1)

int APPLY_SPECIFIC(argmax_pool_grad)(const sg::Array& seeds, const sg::Array& places,
                                     const sg::Array& image, const PARAMS_TYPE*) {
  using namespace sg::nn;
  pool_grad<PARAMS, PoolMode::max>(pool_shape(image, seeds, SIZES), seeds.as<DTYPE_INPUT_0>(),
                                   image.as<DTYPE_OUTPUT_0>(), places.as<DTYPE_INPUT_1>());
  return 0;
}

#else

// These are templates, so that only the one which the node calls is compiled.
template <class Params>
int APPLY_SPECIFIC(pool)(const sg::Array& image, const sg::Array& pooled, const Params*) {
  using namespace sg::nn;
  pool<static_cast<const Params*>(PARAMS), PoolMode(PARAMS->mode)>(
      pool_shape(image, pooled, SIZES), image.as<DTYPE_INPUT_0>(), pooled.as<DTYPE_OUTPUT_0>());
  return 0;
}

template <class Params>
int APPLY_SPECIFIC(pool_grad)(const sg::Array& seeds, const sg::Array& image, const Params*) {
  using namespace sg::nn;
  pool_grad<static_cast<const Params*>(PARAMS), PoolMode(PARAMS->mode)>(
      pool_shape(image, seeds, SIZES), seeds.as<DTYPE_INPUT_0>(), image.as<DTYPE_OUTPUT_0>());
  return 0;
}

#endif
