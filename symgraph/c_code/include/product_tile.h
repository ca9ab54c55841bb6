// One block's tile of a small matrix product, for the generated kernel that uses its entries.
//
// Such a product waits for latency, not for arithmetic. So the block's warps share the sum between
// them, and each loads straight into registers, with many loads in flight.
#pragma once

#include "lanes.h"
#include "tensor_cores.h"

namespace sg::scalar {

// An operand as `count` lines of `depth` terms: the rows of the left, or the columns of the right.
// A lane takes four terms of `lines` neighbouring lines. The tensor cores see those permuted, but
// alike for both operands, so that either order in memory gives whole vectors.
template <int lines, bool has_adjacent_terms, bool is_aligned> struct Factor {
  const float* __restrict__ data;
  int count, depth;

  // Where lines are adjacent, eight neighbouring lanes load 128 bytes in a row, which the cache
  // serves much faster than four short runs. `arrange` then passes each its own.
  static constexpr bool exchanges = !has_adjacent_terms && is_aligned && lines == 4;

  SG_INLINE void arrange(float (&held)[lines][4]) const {
    if (!exchanges) return;
    const int source = threadIdx.x % 4 * 8 + threadIdx.x % 32 / 4;
#pragma unroll
    for (int n = 0; n < 4 * lines; n++)
      held[n / 4][n % 4] = __shfl_sync(~0u, held[n / 4][n % 4], source);
  }

  // Terms past the end are 0. Lines past the end repeat others, and their results are dropped.
  SG_INLINE void load(float (&held)[lines][4], int first_line, int first_term) const {
    const int lane = threadIdx.x % 32;
    const int line = first_line + lines * (exchanges ? lane % 8 : lane / 4);
    const int term = first_term + 4 * (exchanges ? lane / 8 : lane % 4);
    constexpr int width = !is_aligned ? 1 : has_adjacent_terms ? 4 : lines;
    constexpr int line_step = has_adjacent_terms ? 1 : width, term_step = width / line_step;
#pragma unroll
    for (int i = 0; i < lines; i += line_step) {
      const int at = minimum(line + i, count - line_step);
#pragma unroll
      for (int k = 0; k < 4; k += term_step) {
        const int offset = has_adjacent_terms ? at * depth + term + k : (term + k) * count + at;
        const auto found =
            term + k < depth ? vector_at<width>(data[offset]) : Vector<float, width>();
#pragma unroll
        for (int n = 0; n < width; n++)
          (has_adjacent_terms ? held[i][k + n] : held[i + n][k]) = found.at[n];
      }
    }
  }
};

// A lane takes `rows` by `columns` entries of the tile. In the end, a thread that `exists` has
// those of `row` from column `4 * quad` on.
template <int rows, int columns, int warps> struct ProductTile {
  static constexpr int height = 8 * rows, width = 8 * columns, step = 16;
  // Against bank conflicts, rows are padded, and those of neighbouring lanes are neighbours.
  struct alignas(16) Shares {
    float at[warps][height][width + 4];
  };
  int top, start, row, quad;
  bool exists;

  SG_INLINE ProductTile(int all_rows, int all_columns) {
    int block = blockIdx.x;
    start = take_position(block, (all_columns + width - 1) / width) * width, top = block * height;
    row = top + threadIdx.x / (width / 4), quad = start / 4 + threadIdx.x % (width / 4);
    exists = row < minimum(top + height, all_rows) && 4 * quad < all_columns;
    if (!exists) row = quad = 0;
  }

  // Leaves each warp's share of the sum in shared memory.
  template <int steps_in_flight, class Left, class Right>
  SG_INLINE void multiply(const Left& left, const Right& right, Shares& shares) const {
    const int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    if (left.depth < warps * step && warp * step >= left.depth) return;
    SumFragment sums[rows / 2][columns] = {};
    for (int first = 0; first < left.depth; first += steps_in_flight * warps * step) {
      float a[steps_in_flight][rows][4], b[steps_in_flight][columns][4];
#pragma unroll
      for (int n = 0; n < steps_in_flight; n++) {
        left.load(a[n], top, first + (n * warps + warp) * step);
        right.load(b[n], start, first + (n * warps + warp) * step);
      }
#pragma unroll
      for (int n = 0; n < steps_in_flight; n++) {
        left.arrange(a[n]), right.arrange(b[n]);
        add_step(a[n], b[n], sums);
      }
    }

    constexpr int run = columns == 1 ? 2 : 4;
#pragma unroll
    for (int i = 0; i < rows; i++) {
#pragma unroll
      for (int first = 0; first < 2 * columns; first += run) {
        Vector<float, run> values;
#pragma unroll
        for (int j = first; j < first + run; j++)
          values.at[j - first] = sums[i / 2][j % columns].values[i % 2 * 2 + j / columns];
        vector_at<run>(shares.at[warp][8 * i + g][2 * columns * t + first]) = values;
      }
    }
  }

  // After a barrier, a thread's four entries of a product with `depth` terms.
  SG_INLINE Vector<float, 4> entries(const Shares& shares, int depth) const {
    const int line = (row - top) % rows * 8 + (row - top) / rows;
    Vector<float, 4> totals = {};
#pragma unroll
    for (int warp = 0; warp < warps; warp++) {
      if (warp * step >= depth) break;
      const Vector<float, 4> share = vector_at<4>(shares.at[warp][line][4 * quad - start]);
#pragma unroll
      for (int n = 0; n < 4; n++) totals.at[n] += share.at[n];
    }
    return totals;
  }

 private:
  static SG_INLINE void add_step(const float (&a)[rows][4], const float (&b)[columns][4],
                                 SumFragment (&sums)[rows / 2][columns]) {
    const auto tf32 = [](float value) { return rounded_to_tf32(value); };
#pragma unroll
    for (int k = 0; k < 4; k += 2) {
#pragma unroll
      for (int i = 0; i < rows; i += 2) {
        const LeftFragment left = {
            {tf32(a[i][k]), tf32(a[i + 1][k]), tf32(a[i][k + 1]), tf32(a[i + 1][k + 1])}};
#pragma unroll
        for (int j = 0; j < columns; j++)
          multiply_add(left, {{tf32(b[j][k]), tf32(b[j][k + 1])}}, sums[i / 2][j]);
      }
    }
  }
};

}  // namespace sg::scalar
