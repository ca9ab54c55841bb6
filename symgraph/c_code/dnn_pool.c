// Pooling through cuDNN: maxima and averages, and the gradient of averages. The kernels here take
// the rest: sums, integers, windows that `ceil_mode` lets hang over the end, and large windows.

#section kernels

#include "cuda_pool.h"

// With `mends`, `pooled` holds cuDNN's maxima. It starts from the least finite number, so it misses
// -inf, and it may pick either of 0 and -0. Only the windows where that can matter are done again.
__global__ void pool_windows(sg::nn::PoolShape shape, bool mends, const DTYPE_INPUT_0* image,
                             DTYPE_OUTPUT_0* pooled) {
  using namespace sg::nn;
  for_each_point(shape, PARAMS->rank, Over::windows, [=](const auto& windows, auto index, auto at) {
    if (mends && pooled[index] != 0 && pooled[index] > -3e38f) return;
    const PoolMode mode = PoolMode(PARAMS->mode);
    pooled[index] = mode == PoolMode::max ? find_winner(windows, image, at).value
                                          : sum_window(windows, mode, image, at);
  });
}

__global__ void pool_spread(sg::nn::PoolShape shape, const DTYPE_INPUT_0* seeds,
                            DTYPE_OUTPUT_0* image) {
  using namespace sg::nn;
  for_each_point(shape, PARAMS->rank, Over::cells, [=](const auto& windows, auto index, auto cell) {
    image[index] =
        sum_over_windows<DTYPE_OUTPUT_0>(windows, cell, [&](auto window, auto z, auto y, auto x) {
          return seeds[window] / DTYPE_OUTPUT_0(divisor(windows, PoolMode(PARAMS->mode), z, y, x));
        });
  });
}

#section support_code

#include "dnn_tensor.h"
#include "pool.h"

namespace sg::nn {

struct PoolDescriptors {
  cudnnTensorDescriptor_t image, pooled;
  cudnnPoolingDescriptor_t pool;
};

template <class T> bool may_pool_with_cudnn(PoolMode mode) {
  return cudnn_takes<T> && mode != PoolMode::sum && may_use_cudnn();
}

template <class T> bool cudnn_pools(const PoolShape& shape, PoolMode mode) {
  // Windows of a thousand cells have been reported to fail, or to give wrong maxima.
  bool is_plain = shape.geometry.fits_int(1) && shape.geometry.taps().volume() <= 256;
  for (const auto& axis : shape.geometry.axes)
    is_plain = is_plain && axis.is_symmetric() && 2 * axis.padding <= axis.window;
  return is_plain && may_pool_with_cudnn<T>(mode);
}

// Pools `image` into `pooled`, or if `is_backward` spreads `pooled` over `image`.
// Sets `is_done` unless cuDNN does not support the case.
template <class T>
int call_pool(const PoolShape& shape, int rank, PoolMode mode, const PoolDescriptors& d,
              bool is_backward, T* image, T* pooled, bool& is_done) {
  using Axis = WindowAxis<int64_t>;
  const auto along = [&](int64_t Axis::* member) {
    return AxisValues(shape.geometry, rank, member);
  };
  const cudnnHandle_t handle = cudnn();
  if (!handle) return 1;
  const cudnnPoolingMode_t cudnn_mode = mode == PoolMode::max ? CUDNN_POOLING_MAX
                                        : mode == PoolMode::average
                                            ? CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING
                                            : CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING;
  const AxisValues window = along(&Axis::window), padding = along(&Axis::padding);
  const AxisValues stride = along(&Axis::stride);
  SG_CHECK(cudnnSetPoolingNdDescriptor(d.pool, cudnn_mode, CUDNN_PROPAGATE_NAN, window.rank,
                                       window.values, padding.values, stride.values));

  const int64_t in = shape.geometry.in().volume(), out = shape.geometry.out().volume();
  const int64_t most = items_per_call(greatest(in, out));
  const T one = 1, zero = 0;
  for (int64_t first = 0; first < shape.planes; first += most) {
    const int64_t planes = least(most, shape.planes - first);
    if (describe(d.image, cudnn_type<T>, {1, planes, along(&Axis::in)}) ||
        describe(d.pooled, cudnn_type<T>, {1, planes, along(&Axis::out)}))
      return 1;
    T *x = image + first * in, *y = pooled + first * out;
    // The gradient of an average ignores the forward pass's arrays, so the gradients stand in.
    const cudnnStatus_t status =
        is_backward ? cudnnPoolingBackward(handle, d.pool, &one, d.pooled, y, d.pooled, y, d.image,
                                           x, &zero, d.image, x)
                    : cudnnPoolingForward(handle, d.pool, &one, d.image, x, &zero, d.pooled, y);
    if (is_unsupported(status)) return 0;
    if (check(status, "cuDNN's pooling")) return 1;
  }
  is_done = true;
  return 0;
}

template <class T>
int pool(const Array& image, const Array& pooled, const int64_t* sizes, PoolMode mode,
         const PoolDescriptors& descriptors, Launcher<void(PoolShape, bool, const T*, T*)> kernel) {
  const PoolShape shape = pool_shape(image, pooled, sizes);
  if (shape.planes == 0) return 0;
  bool is_done = false;
  if (cudnn_pools<T>(shape, mode) && call_pool(shape, image.rank - 2, mode, descriptors, false,
                                               image.as<T>(), pooled.as<T>(), is_done))
    return 1;
  if (is_done && mode != PoolMode::max) return 0;
  return kernel(pool_grid(pooled), shape, is_done, image.as<T>(), pooled.as<T>());
}

template <class T>
int pool_grad(const Array& seeds, const Array& image, const int64_t* sizes, PoolMode mode,
              const PoolDescriptors& descriptors, Launcher<void(PoolShape, const T*, T*)> kernel) {
  const PoolShape shape = pool_shape(image, seeds, sizes);
  if (shape.planes == 0) return 0;
  bool is_done = false;
  if (cudnn_pools<T>(shape, mode)) {
    bool has_gaps = false;  // Cells in no window, which cuDNN does not promise to write.
    for (const auto& axis : shape.geometry.axes)
      has_gaps = has_gaps || axis.stride > axis.window || axis.cells_of(axis.out - 1).end < axis.in;
    if (has_gaps) SG_CHECK(cudaMemsetAsync(image.data, 0, image.size() * sizeof(T), stream()));
    if (call_pool(shape, image.rank - 2, mode, descriptors, true, image.as<T>(), seeds.as<T>(),
                  is_done))
      return 1;
  }
  return is_done ? 0 : kernel(pool_grid(image), shape, seeds.as<T>(), image.as<T>());
}

}  // namespace sg::nn

#section support_code_struct

cudnnTensorDescriptor_t APPLY_SPECIFIC(image_descriptor);
cudnnTensorDescriptor_t APPLY_SPECIFIC(pooled_descriptor);
cudnnPoolingDescriptor_t APPLY_SPECIFIC(pool_descriptor);

sg::nn::PoolDescriptors APPLY_SPECIFIC(descriptors)() const {
  return {APPLY_SPECIFIC(image_descriptor), APPLY_SPECIFIC(pooled_descriptor),
          APPLY_SPECIFIC(pool_descriptor)};
}

int APPLY_SPECIFIC(pool)(const sg::Array& image, const sg::Array& pooled,
                         const PARAMS_TYPE* params) {
  return sg::nn::pool<DTYPE_OUTPUT_0>(image, pooled, SIZES, sg::nn::PoolMode(params->mode),
                                      APPLY_SPECIFIC(descriptors)(), KERNEL(pool_windows));
}

int APPLY_SPECIFIC(pool_grad)(const sg::Array& seeds, const sg::Array& image,
                              const PARAMS_TYPE* params) {
  return sg::nn::pool_grad<DTYPE_OUTPUT_0>(seeds, image, SIZES, sg::nn::PoolMode(params->mode),
                                           APPLY_SPECIFIC(descriptors)(), KERNEL(pool_spread));
}

#section init_code_struct

if (sg::nn::may_pool_with_cudnn<DTYPE_OUTPUT_0>(sg::nn::PoolMode(PARAMS->mode)) && !sg::cudnn())
  FAIL;
SG_CHECK(cudnnCreateTensorDescriptor(&APPLY_SPECIFIC(image_descriptor)));
SG_CHECK(cudnnCreateTensorDescriptor(&APPLY_SPECIFIC(pooled_descriptor)));
SG_CHECK(cudnnCreatePoolingDescriptor(&APPLY_SPECIFIC(pool_descriptor)));

#section cleanup_code_struct

if (auto made = APPLY_SPECIFIC(image_descriptor)) cudnnDestroyTensorDescriptor(made);
if (auto made = APPLY_SPECIFIC(pooled_descriptor)) cudnnDestroyTensorDescriptor(made);
if (auto made = APPLY_SPECIFIC(pool_descriptor)) cudnnDestroyPoolingDescriptor(made);
