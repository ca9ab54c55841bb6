// y[i] = a[i] * y[i - 1] + b[i] on a GPU, with a thread for each line. A line is not cut into
// parts, since the product of a part may overflow where no running product does.

#section kernels

#include "cuda_loops.h"
#include "cumsum.h"

__global__ void solve_recurrence(sg::cumsum::Lines lines, const DTYPE_INPUT_0* a,
                                 const DTYPE_INPUT_0* b, DTYPE_INPUT_0* y) {
  using namespace sg::nn;
  using T = DTYPE_INPUT_0;
  constexpr int ahead = 8;  // Loads in flight.
  const int64_t tasks = lines.outer * lines.inner, stride = lines.stride();
  for (int64_t task = warp_index() * warp_lanes + lane_index(); task < tasks;
       task += warp_count() * warp_lanes) {
    const int64_t start = lines.start_of(task / lines.inner, 0) + task % lines.inner;
    T value = y[start] = b[start];
    for (int64_t walked = 1; walked < lines.length; walked += ahead) {
      T factors[ahead], terms[ahead];
#pragma unroll
      for (int k = 0; k < ahead; k++) {
        const int64_t at = start + sg::sizes::minimum(walked + k, lines.length - 1) * stride;
        factors[k] = a[at], terms[k] = b[at];
      }
#pragma unroll
      for (int k = 0; k < ahead; k++) {
        value = sg::cumsum::add(sg::scalar::multiply(factors[k], value), terms[k]);
        if (walked + k < lines.length) y[start + (walked + k) * stride] = value;
      }
    }
  }
}

#section support_code

#include "cumsum.h"

#section code

using T = DTYPE_INPUT_0;
const auto lines = sg::cumsum::lines_of(INPUT_0, PARAMS->axis, PARAMS->reverse);
if (INPUT_0.size() && KERNEL(solve_recurrence)(sg::grid_for(lines.outer * lines.inner, 64), lines,
                                               INPUT_0.as<T>(), INPUT_1.as<T>(), OUTPUT_0.as<T>()))
  FAIL;
