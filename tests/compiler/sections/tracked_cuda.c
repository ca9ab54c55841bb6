#section kernels

__global__ void multiply(const DTYPE_INPUT_0* x, const DTYPE_INPUT_0* factor, int64_t count,
                         DTYPE_INPUT_0* y) {
  for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    y[i] = x[i] * *factor;
}

extern "C" __global__ void __launch_bounds__(256)
    shift(const DTYPE_INPUT_0* __restrict__ x,  // A comment (with a parenthesis.
          int64_t calls, int64_t count, DTYPE_OUTPUT_0* y) {
  for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    y[i] = x[i] + (PARAMS->adds_calls ? calls : 0);
}

#section support_code_struct

int APPLY_SPECIFIC(scale)(const sg::Array& x, const sg::Array& y, const PARAMS_TYPE* params) {
  if (PLAN->count == 13) return sg::error(sg::ValueError, "%d elements are unlucky", 13);
  auto* scratch = static_cast<DTYPE_INPUT_0*>(sg::workspace());
  const sg::Grid grid = sg::grid_for(PLAN->count);
  return KERNEL(multiply)(grid, x.as<DTYPE_INPUT_0>(), APPLY_SPECIFIC(factor), PLAN->count,
                          scratch) ||
         KERNEL(shift)(grid, scratch, ++APPLY_SPECIFIC(calls), PLAN->count, y.as<DTYPE_OUTPUT_0>());
}

#section init_code_struct

const DTYPE_INPUT_0 value = PARAMS->tag;
SG_CHECK(cudaMalloc((void**)&APPLY_SPECIFIC(factor), sizeof value));
SG_CHECK(cudaMemcpy(APPLY_SPECIFIC(factor), &value, sizeof value, cudaMemcpyHostToDevice));

#section cleanup_code_struct

cudaFree(APPLY_SPECIFIC(factor));
