// Matrix products on the CPU. A task computes a block of the result, over a slice of the inner
// axis.
//
// Only the slices affect rounding, and they depend only on shapes. So the number of threads, which
// decides the blocks, changes no bit.
#pragma once

#include "cpu_products.h"
#include "cpu_vector_products.h"

namespace sg::products {

// c = scale * a @ b, for each of `batch` items. `a` is m x k, and `b` is k x n.
template <class T> struct MatMul {
  int64_t batch, m, n, k;
  Strided<T> a, b, c;
  int64_t a_step, b_step;  // From one item to the next.
  T scale;

  SG_DIRECTING static MatMul of(const Array& a, const Array& b, const Array& c, bool transpose_a,
                                bool transpose_b, T scale) {
    const int64_t m = c.shape[c.rank - 2], n = c.shape[c.rank - 1];
    const int64_t k = a.shape[a.rank - (transpose_a ? 2 : 1)];
    int64_t batch = 1;
    for (int axis = 0; axis < c.rank - 2; axis++) batch *= c.shape[axis];
    const MatMul given{batch,
                       m,
                       n,
                       k,
                       {a.as<T>(), transpose_a ? 1 : k, transpose_a ? m : 1},
                       {b.as<T>(), transpose_b ? 1 : n, transpose_b ? k : 1},
                       {c.as<T>(), n, 1},
                       a.rank > 2 ? m * k : 0,
                       b.rank > 2 ? k * n : 0,
                       scale};
    return given.oriented();
  }

  // This product or its transpose, whichever is faster. A vector goes on the right.
  SG_DIRECTING MatMul oriented() const {
    const MatMul other{batch,          n,      m,      k,    b.transposed(), a.transposed(),
                       c.transposed(), b_step, a_step, scale};
    return n > 1 && (m == 1 || other.cycles() < cycles()) ? other : *this;
  }

  // Roughly, for one item.
  SG_DIRECTING double cycles() const {
    constexpr double lanes = vector_lanes<T>, copying = 1.5 / lanes, transposing = 0.5;
    if (n == 1) return 50 + (k / lanes + 2) * m;
    const double packing = double(k) * n * (b.across == 1 ? copying : transposing);
    const double others =
        double(m) * ((a.across == 1 ? 0 : k * copying) + (c.across == 1 ? 0 : n * transposing));
    return 200 + packing + others +
           double(round_up(m, 4)) * round_up(n, lanes) * (k + 8) / (2 * lanes);
  }
};

template <class T> struct MatMulPlan {
  static constexpr int64_t lanes = vector_lanes<T>;
  static constexpr int64_t strip_rows = 48;  // So many rows of `a` meet each panel in turn.

  Blocks rows, columns, slices;
  int64_t tasks;
  double cycles;
  Scratch panels, strip, staged;
  int64_t partial_sums;

  SG_DIRECTING void choose(const MatMul<T>& product) {
    const int64_t batch = product.batch, m = product.m, n = product.n, k = product.k;
    if (!batch || !m || !n || !k) return;
    cycles = batch * product.cycles();
    const bool is_vector = n == 1;
    rows = Blocks::of(m, is_vector ? 4096 : 480, is_vector ? 16 : tile_rows_multiple);
    columns = Blocks::of(n, 768 / sizeof(T), 2 * lanes);
    slices = slices_of(k, 4096, batch * ceil_ratio(m * n, 4096));

    Planner<T> planner(cycles);
    planner.share_out(batch * slices.count, {rows, 2 * lanes, 4}, {columns, 2 * lanes, 2 * lanes});
    tasks = batch * slices.count * rows.count * columns.count;
    partial_sums = planner.add((slices.count - 1) * batch * m * n);
    if (!is_vector) {
      panels = planner.add_for_each(Panels<T>::size(least(k, most_depth), columns.size));
      strip = planner.add_for_each(least(k, most_depth) * strip_rows);
      staged = planner.add_for_each(rows.size * round_up(columns.size, lanes));
    }
    planner.request();
  }

  SG_DIRECTING void run(const MatMul<T>& product) const {
    const int64_t size = product.batch * product.m * product.n;
    if (tasks == 0) return clear(product.c.data, size);
    T* const memory = static_cast<T*>(workspace());
    for_each_task(tasks, cycles, [&](int64_t task, int thread) SG_AS_WRITTEN {
      run_task(product, task, memory, thread);
    });
    add_partial_sums(product.c.data, memory + partial_sums, slices.count - 1, size);
    if (product.scale != 1) scale_all(product.c.data, size, product.scale);
  }

  SG_INLINE void run_task(const MatMul<T>& product, int64_t task, T* memory, int thread) const {
    const Range across = columns.take(task), down = rows.take(task), inner = slices.take(task);
    const int64_t item = task, slice = inner.begin / slices.size, area = product.m * product.n;
    Strided<T> a = product.a.from(down.begin, inner.begin),
               b = product.b.from(inner.begin, across.begin), c = product.c;
    if (slice > 0) c.data = memory + partial_sums + (slice - 1) * product.batch * area;
    c = c.from(down.begin, across.begin);
    a.data += item * product.a_step, b.data += item * product.b_step, c.data += item * area;

    if (product.n > 1)
      multiply_block(down.size(), across.size(), inner.size(), a, b, c, memory, thread);
    else if (a.across == 1) dot_rows(down.size(), inner.size(), a.data, a.down, b.data, c.data);
    else combine_columns(down.size(), inner.size(), a.data, a.across, b.data, c.data);
  }

  SG_DIRECTING void multiply_block(int64_t m, int64_t n, int64_t k, const Strided<T>& a,
                                   const Strided<T>& b, const Strided<T>& c, T* memory,
                                   int thread) const {
    const bool packs_a = a.across != 1, stages_c = c.across != 1 || n % lanes;
    const Strided<T> sums =
        stages_c ? Strided<T>{memory + staged[thread], round_up(n, lanes), 1} : c;
    const Blocks depths = Blocks::of(k, most_depth);
    int64_t row_offsets[strip_rows], column_offsets[most_depth];
    list_multiples(packs_a ? 1 : a.down, least(m, strip_rows), row_offsets);
    list_multiples(packs_a ? strip_rows : 1, depths.size, column_offsets);

    for (int64_t block = 0; block < depths.count; block++) {
      const Range inner = depths[block];
      const Panels<T> right{memory + panels[thread], inner.size(), n};
      right.fill({0, inner.size()}, b.from(inner.begin, 0));
      for (int64_t row = 0; row < m; row += strip_rows) {
        const int64_t count = least(strip_rows, m - row);
        const Strided<T> left = a.from(row, inner.begin);
        if (packs_a)
          copy_matrix(inner.size(), count, left.transposed(), memory + strip[thread], strip_rows);
        multiply<T>(count,
                    {packs_a ? memory + strip[thread] : left.data, row_offsets, column_offsets},
                    right, sums.from(row, 0).data, sums.down, block > 0);
      }
    }
    if (c.across != 1) copy_matrix(n, m, sums.transposed(), c.data, c.across);
    else if (stages_c) copy_matrix(m, n, sums, c.data, c.down);
  }
};

}  // namespace sg::products
