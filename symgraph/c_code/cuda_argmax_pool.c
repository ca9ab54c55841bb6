// Max pooling that also says where each maximum lies. cuDNN's pooling calls do not.

#section kernels

#include "cuda_pool.h"

__global__ void pool_winners(sg::nn::PoolShape shape, const DTYPE_INPUT_0* image,
                             DTYPE_OUTPUT_0* pooled, DTYPE_OUTPUT_1* places) {
  using namespace sg::nn;
  for_each_point(shape, PARAMS->rank, Over::windows, [=](const auto& windows, auto index, auto at) {
    const auto winner = find_winner(windows, image, at);
    pooled[index] = winner.value;
    places[index] = winner.place;
  });
}

#section support_code

#include "pool.h"

#section support_code_struct

int APPLY_SPECIFIC(argmax_pool)(const sg::Array& image, const sg::Array& pooled,
                                const sg::Array& places, const PARAMS_TYPE*) {
  return KERNEL(pool_winners)(sg::nn::pool_grid(pooled), sg::nn::pool_shape(image, pooled, SIZES),
                              image.as<DTYPE_INPUT_0>(), pooled.as<DTYPE_OUTPUT_0>(),
                              places.as<DTYPE_OUTPUT_1>());
}
