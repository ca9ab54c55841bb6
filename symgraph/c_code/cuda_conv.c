// Direct convolution and its gradients, for what cuDNN does not take. These kernels need no
// workspace and add in a fixed order. dnn_conv.c launches them.

#section kernels

#include "conv.h"
#include "cuda_loops.h"
#include "reduce.h"

using Total = sg::scalar::Accumulator<DTYPE_OUTPUT_0>::Type;

// A thread per cell of the output. Padding is multiplied like any zero, as in a matrix product.
__global__ void conv_output(sg::nn::ConvShape shape, const DTYPE_OUTPUT_0* image,
                            const DTYPE_OUTPUT_0* filter, DTYPE_OUTPUT_0* output) {
  using namespace sg::nn;
  const auto& [depth, height, width] = shape.geometry.axes;
  const ConvLayout in = shape.image(), taps = shape.filter(), out = shape.output();
  const int64_t count = shape.samples * out.item_size();
  for (int64_t index = thread_index(); index < count; index += thread_count()) {
    const Point<int64_t> at = out.locate(index);
    const int64_t sample = index / out.item_size();
    const int64_t first_channel = at.plane / shape.filters * shape.channels;
    Total sum = 0;
    for (int64_t i = 0; i < depth.window; i++)
      for (int64_t j = 0; j < height.window; j++)
        for (int64_t k = 0; k < width.window; k++) {
          const int64_t z = depth.cell(at.z, i), y = height.cell(at.y, j), x = width.cell(at.x, k);
          const bool is_inside = in.cells.holds(z, y, x);
          for (int64_t c = 0; c < shape.channels; c++)
            sum += filter[taps.offset(at.plane, c, i, j, k)] *
                   (is_inside ? Total(image[in.offset(sample, first_channel + c, z, y, x)]) : 0);
        }
    output[index] = sum;
  }
}

// The window whose `tap` meets `cell`, or -1.
SG_INLINE int64_t conv_window_at(const sg::nn::WindowAxis<int64_t>& axis, int64_t cell,
                                 int64_t tap) {
  const int64_t distance = cell - axis.cell(0, tap), position = distance / axis.stride;
  return distance >= 0 && position * axis.stride == distance && position < axis.out ? position : -1;
}

// A thread per cell of the image.
__global__ void conv_image(sg::nn::ConvShape shape, const DTYPE_OUTPUT_0* output,
                           const DTYPE_OUTPUT_0* filter, DTYPE_OUTPUT_0* image) {
  using namespace sg::nn;
  const auto& [depth, height, width] = shape.geometry.axes;
  const ConvLayout in = shape.image(), taps = shape.filter(), out = shape.output();
  const int64_t count = shape.samples * in.item_size();
  for (int64_t index = thread_index(); index < count; index += thread_count()) {
    const Point<int64_t> at = in.locate(index);
    const int64_t sample = index / in.item_size(), channel = at.plane % shape.channels;
    const int64_t first_filter = at.plane / shape.channels * shape.filters;
    Total sum = 0;
    for (int64_t i = 0; i < depth.window; i++)
      for (int64_t j = 0; j < height.window; j++)
        for (int64_t k = 0; k < width.window; k++) {
          const int64_t z = conv_window_at(depth, at.z, i), y = conv_window_at(height, at.y, j);
          const int64_t x = conv_window_at(width, at.x, k);
          if (!out.cells.holds(z, y, x)) continue;
          for (int64_t f = first_filter; f < first_filter + shape.filters; f++)
            sum +=
                filter[taps.offset(f, channel, i, j, k)] * output[out.offset(sample, f, z, y, x)];
        }
    image[index] = sum;
  }
}

// A block per weight.
__global__ void conv_filter(sg::nn::ConvShape shape, const DTYPE_OUTPUT_0* image,
                            const DTYPE_OUTPUT_0* output, DTYPE_OUTPUT_0* filter) {
  using namespace sg::nn;
  __shared__ Total warp_sums[warp_lanes];
  const auto& [depth, height, width] = shape.geometry.axes;
  const ConvLayout in = shape.image(), taps = shape.filter(), out = shape.output();
  const int64_t count = out.planes * taps.item_size(), terms = shape.samples * out.cells.volume();
  for (int64_t index = blockIdx.x; index < count; index += gridDim.x) {
    const Point<int64_t> tap = taps.locate(index);
    const int64_t f = index / taps.item_size();
    const int64_t channel = f / shape.filters * shape.channels + tap.plane;
    Total sum = 0;
    for (int64_t term = threadIdx.x; term < terms; term += blockDim.x) {
      const Point<int64_t> at = out.cells.locate(term);
      const int64_t sample = at.plane, z = depth.cell(at.z, tap.z), y = height.cell(at.y, tap.y);
      const int64_t x = width.cell(at.x, tap.x);
      sum += output[out.offset(sample, f, at.z, at.y, at.x)] *
             (in.cells.holds(z, y, x) ? Total(image[in.offset(sample, channel, z, y, x)]) : 0);
    }
    sum = warp_sum(sum);
    if (lane_index() == 0) warp_sums[threadIdx.x / warp_lanes] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
      for (unsigned warp = 1; warp < blockDim.x / warp_lanes; warp++) sum += warp_sums[warp];
      filter[index] = sum;
    }
    __syncthreads();
  }
}

// Pads or crops planes: each cell of `to` is the first under its window in `from`, or 0.
__global__ void conv_reframe(sg::nn::Geometry frames, int64_t samples, int64_t planes,
                             bool channels_last, const DTYPE_OUTPUT_0* from, DTYPE_OUTPUT_0* to) {
  using namespace sg::nn;
  const auto& [depth, height, width] = frames.axes;
  const ConvLayout in{planes, frames.in(), channels_last}, out{planes, frames.out(), channels_last};
  for (int64_t index = thread_index(); index < samples * out.item_size(); index += thread_count()) {
    const Point<int64_t> at = out.locate(index);
    const int64_t sample = index / out.item_size();
    const int64_t z = depth.cell(at.z), y = height.cell(at.y), x = width.cell(at.x);
    to[index] =
        in.cells.holds(z, y, x) ? from[in.offset(sample, at.plane, z, y, x)] : DTYPE_OUTPUT_0(0);
  }
}

// Adds the `part` of the filter's gradient that some samples give to `totals`, which may be wider,
// and replaces it by the total so far.
__global__ void conv_accumulate(int64_t count, bool is_first, DTYPE_OUTPUT_0* part, void* totals) {
  using namespace sg::nn;
  for (int64_t index = thread_index(); index < count; index += thread_count()) {
    Total& total = static_cast<Total*>(totals)[index];
    part[index] = total = (is_first ? 0 : total) + part[index];
  }
}

#section support_code

#include "conv.h"

namespace sg::nn {
template <class T> struct DirectConv {
  Launcher<void(ConvShape, const T*, const T*, T*)> for_output, for_image, for_filter;

  int run(const Conv& conv) const {
    T *image = conv.image.as<T>(), *filter = conv.filter.as<T>(), *output = conv.output.as<T>();
    const int64_t count = conv.result().size();
    if (conv.computed == ConvOperand::output)
      return for_output(grid_for(count), conv.shape, image, filter, output);
    if (conv.computed == ConvOperand::image)
      return for_image(grid_for(count), conv.shape, output, filter, image);
    const int64_t terms = conv.shape.samples * conv.shape.geometry.out().volume();
    const int threads = terms > 256 ? 256 : 32;
    return for_filter(grid_for(count * threads, threads), conv.shape, image, output, filter);
  }
};
}  // namespace sg::nn
