// Copies a vector on a GPU, and fails on a negative element.
#section kernels

__global__ void copy(const float* x, float* y, int64_t count, sg::Fault negative) {
  for (int64_t i = threadIdx.x; i < count; i += blockDim.x) {
    if (x[i] < 0) negative.raise(i);
    y[i] = x[i];
  }
}

#section support_code_plan

sg::Fault negative;
bool has_run;

#section init_code_plan

if (PARAMS->keeps_fault) PLAN->negative = sg::fault(sg::ValueError, "element %lld is negative");

#section code

if (!PARAMS->keeps_fault) PLAN->negative = sg::fault(sg::ValueError, "element %lld is negative");
if (PARAMS->clears_first)
  SG_CHECK(cudaMemsetAsync(OUTPUT_0.data, 0, OUTPUT_0.size() * sizeof(float), sg::stream()));
const int launches = PARAMS->varies && PLAN->has_run ? 2 : 1;
PLAN->has_run = true;
for (int launch = 0; launch < launches; launch++)
  if (KERNEL(copy)({1, 32}, INPUT_0.as<float>(), OUTPUT_0.as<float>(), INPUT_0.size(),
                   PLAN->negative))
    FAIL;
