// Cumulative sums on a GPU. A team of lanes within a warp walks each part of a line. Longer lines
// first get the totals of their parts, which are accumulated in the same way. The order of
// additions depends only on the shape.

#section kernels

#include "cuda_loops.h"
#include "cumsum.h"

// Fills `totals` if there is no `y`. Otherwise each part starts from the entry before its own.
// `lanes` is a power of two up to 32. All of a warp takes the same path, as the shuffles need.
__global__ void cumsum_parts(sg::cumsum::Lines lines, int lanes, const DTYPE_INPUT_0* x,
                             DTYPE_INPUT_0* totals, DTYPE_INPUT_0* y) {
  using namespace sg::cumsum;
  using namespace sg::nn;
  using T = DTYPE_INPUT_0;
  constexpr int ahead = 4;  // Loads in flight.
  const int lane = lane_index() % lanes, teams = warp_lanes / lanes;
  const int64_t parts = lines.parts(), tasks = lines.total_count(), stride = lines.stride();
  const int64_t longest = lines.count_in(0);

  for (int64_t first = warp_index() * teams; first < tasks; first += warp_count() * teams) {
    const int64_t task = first + lane_index() / lanes;
    int64_t slab = task;
    const int64_t line = sg::scalar::take_position(slab, lines.inner);
    const int64_t part = sg::scalar::take_position(slab, parts);
    const int64_t start = lines.start_of(slab, part) + line;
    const int64_t count = task < tasks ? lines.count_in(part) : 0;

    // The parts before are added last, so that their large sum rounds each result only once.
    const T before = y && count && part ? totals[task - lines.inner] : nothing<T>();
    T sum = nothing<T>();
    for (int64_t walked = 0; walked < longest; walked += ahead * lanes) {
      T values[ahead];
#pragma unroll
      for (int k = 0; k < ahead; k++) {
        const int64_t i = walked + k * lanes + lane;
        values[k] = i < count ? x[start + i * stride] : nothing<T>();
      }
#pragma unroll
      for (int k = 0; k < ahead; k++) {
        T value = values[k];
        for (int gap = 1; gap < lanes; gap *= 2) {
          const T earlier = __shfl_up_sync(~0u, value, gap, lanes);
          if (lane >= gap) value = add(earlier, value);
        }
        value = add(sum, value);
        const int64_t i = walked + k * lanes + lane;
        if (y && i < count) y[start + i * stride] = add(before, value);
        sum = __shfl_sync(~0u, value, lanes - 1, lanes);
      }
    }
    if (!y && count && lane == 0) totals[task] = sum;
  }
}

#section support_code

#include "cumsum.h"

namespace sg::cumsum {

// Where many lines lie side by side, a thread for each already reads adjacent elements.
inline int lanes_for(const Lines& lines) {
  int lanes = 1;
  while (lines.inner < 8 && lanes < 32 && 4 * lanes < lines.length) lanes *= 2;
  return lanes;
}

// Parts are short if the lines alone are too few to fill the device.
inline Lines in_parts(Lines lines) {
  const int lanes = lanes_for(lines);
  lines.part_length = lanes * (lines.outer * lines.inner * lanes < 1 << 16 ? 32 : 256);
  return lines;
}

inline Lines totals_of(const Lines& lines) {
  return in_parts({lines.outer, lines.parts(), lines.inner, false, 1});
}

// The number of totals on all levels.
inline int64_t scratch_count(const Lines& lines) {
  return lines.parts() > 1 ? lines.total_count() + scratch_count(totals_of(lines)) : 0;
}

// `y` may be `x`, since a thread writes only elements that it has read.
template <class T, class Kernel>
int accumulate(const Kernel& kernel, const Lines& lines, const T* x, T* scratch, T* y) {
  const int lanes = lanes_for(lines);
  const Grid grid = grid_for(lines.total_count() * lanes, 128);
  if (lines.parts() > 1 &&
      (kernel(grid, lines, lanes, x, scratch, nullptr) ||
       accumulate(kernel, totals_of(lines), scratch, scratch + lines.total_count(), scratch)))
    return 1;
  return kernel(grid, lines, lanes, x, scratch, y);
}

}  // namespace sg::cumsum

#section init_code_plan

using namespace sg::cumsum;
const Lines lines = in_parts(lines_of(INPUT_0, PARAMS->axis, PARAMS->reverse));
sg::request_workspace(scratch_count(lines) * ITEMSIZE_INPUT_0);

#section code

using namespace sg::cumsum;
using T = DTYPE_INPUT_0;
const Lines lines = in_parts(lines_of(INPUT_0, PARAMS->axis, PARAMS->reverse));
if (accumulate(KERNEL(cumsum_parts), lines, INPUT_0.as<T>(), static_cast<T*>(sg::workspace()),
               OUTPUT_0.as<T>()))
  FAIL;
