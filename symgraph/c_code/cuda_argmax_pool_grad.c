// The gradient of max pooling. cuDNN does not promise which of equal maxima or of NaNs gets it.

#section kernels

#include "cuda_pool.h"

__global__ void pool_to_winners(sg::nn::PoolShape shape, const DTYPE_INPUT_0* seeds,
                                const DTYPE_INPUT_1* places, DTYPE_OUTPUT_0* image) {
  using namespace sg::nn;
  for_each_point(shape, PARAMS->rank, Over::cells, [=](const auto& windows, auto index, auto cell) {
    image[index] =
        sum_over_windows<DTYPE_OUTPUT_0>(windows, cell, [&](auto window, auto z, auto y, auto x) {
          const auto place = windows.taps().offset(cell.z - windows.axes[0].cell(z),
                                                   cell.y - windows.axes[1].cell(y),
                                                   cell.x - windows.axes[2].cell(x));
          return places[window] == place ? seeds[window] : 0;
        });
  });
}

#section support_code

#include "pool.h"

#section support_code_struct

int APPLY_SPECIFIC(argmax_pool_grad)(const sg::Array& seeds, const sg::Array& places,
                                     const sg::Array& image, const PARAMS_TYPE*) {
  return KERNEL(pool_to_winners)(sg::nn::pool_grid(image), sg::nn::pool_shape(image, seeds, SIZES),
                                 seeds.as<DTYPE_INPUT_0>(), places.as<DTYPE_INPUT_1>(),
                                 image.as<DTYPE_OUTPUT_0>());
}
