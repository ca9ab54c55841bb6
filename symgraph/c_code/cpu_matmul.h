// Matrix products on the CPU. A task computes a block of the result, for a slice of its sums.
//
// Only the slices affect rounding, and they depend only on shapes. So the number of threads, which
// decides the blocks, changes no bit.
#pragma once

#include "cpu_products.h"
#include "cpu_vector_products.h"

namespace sg::products {

// Matrices that lie `step` apart. With a step of 0, all are the same.
template <class T> struct Stack {
  Strided<T> first;
  int64_t step;

  SG_INLINE static Stack of(const Array& array, bool is_transposed) {
    const int64_t rows = array.shape[array.rank - 2], columns = array.shape[array.rank - 1];
    const Stack plain{{array.as<T>(), columns, 1}, array.rank > 2 ? rows * columns : 0};
    return is_transposed ? plain.transposed() : plain;
  }
  SG_INLINE Stack transposed() const { return {first.transposed(), step}; }
  SG_INLINE bool has_dense_rows() const { return first.across == 1; }
  SG_INLINE Strided<T> from(int64_t item, int64_t row, int64_t column) const {
    return Strided<T>{first.data + item * step, first.down, first.across}.from(row, column);
  }
};

// c = scale * a @ b, for each of `batch` items. `a` is m x k, and `b` is k x n.
template <class T> struct MatMul {
  int64_t batch, m, n, k;
  Stack<T> a, b, c;
  T scale = 1;

  SG_DIRECTING static MatMul of(const Array& a, const Array& b, const Array& c, bool transpose_a,
                                bool transpose_b, T scale) {
    const int64_t batch = Array{nullptr, c.shape, c.rank - 2}.size();
    const int64_t m = c.shape[c.rank - 2], n = c.shape[c.rank - 1];
    const int64_t k = a.shape[a.rank - (transpose_a ? 2 : 1)];
    const auto left = Stack<T>::of(a, transpose_a), right = Stack<T>::of(b, transpose_b);
    return MatMul{batch, m, n, k, left, right, Stack<T>::of(c, false), scale}.oriented();
  }

  // This product or its transpose, whichever is faster. A vector goes on the right.
  SG_DIRECTING MatMul oriented() const {
    const MatMul other{batch, n, m, k, b.transposed(), a.transposed(), c.transposed(), scale};
    return n > 1 && (m == 1 || other.cycles() < cycles()) ? other : *this;
  }

  // Roughly, for one item.
  SG_DIRECTING double cycles() const {
    constexpr double lanes = vector_lanes<T>, copying = 1.5 / lanes, transposing = 0.5;
    if (n == 1) return 50 + (k / lanes + 2) * m;
    double cycles = 200 + (k + 8.) * round_up(m, 4) * round_up(n, lanes) / (2 * lanes);
    cycles += (b.has_dense_rows() ? copying : transposing) * k * n;
    if (!a.has_dense_rows()) cycles += copying * m * k;
    if (!c.has_dense_rows()) cycles += transposing * m * n;
    return cycles;
  }
};

template <class T> struct MatMulPlan {
  static constexpr int64_t lanes = vector_lanes<T>;
  static constexpr int64_t strip_rows = 48;  // So many rows of `a` meet each panel in turn.
  static constexpr int64_t longest_plain_sum = 8192;  // In a product with a vector.
  static constexpr int64_t most_rows = 960,
                           most_columns = 768 / sizeof(T);  // For the second cache.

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
    rows = is_vector ? Blocks::of(m, 4096, lanes) : Blocks::of(m, most_rows, tile_rows_multiple);
    columns = Blocks::of(n, most_columns, 2 * lanes);
    slices = slices_of(k, 4096, batch * ceil_ratio(m * n, 4096));
    if (is_vector && slices.size > longest_plain_sum) slices = Blocks::of(k, longest_plain_sum);

    Planner<T> planner(cycles);
    planner.share_out(batch * slices.count, {rows, 2 * lanes, is_vector ? lanes : 4},
                      {columns, 2 * lanes, 2 * lanes});
    tasks = batch * slices.count * rows.count * columns.count;
    partial_sums = planner.add((slices.count - 1) * batch * m * n);
    if (!is_vector) {
      panels = planner.add_for_each(Panels<T>::size(least(k, most_depth), columns.size));
      if (!product.a.has_dense_rows())
        strip = planner.add_for_each(least(k, most_depth) * strip_rows);
      if (!product.c.has_dense_rows() || n % lanes)
        staged = planner.add_for_each(rows.size * round_up(columns.size, lanes));
    }
    planner.request();
  }

  SG_DIRECTING void run(const MatMul<T>& product) const {
    const int64_t size = product.batch * product.m * product.n;
    T* const result = product.c.first.data;
    if (tasks == 0) return clear(result, size);
    T* const memory = static_cast<T*>(workspace());
    for_each_task(tasks, cycles, [&](int64_t task, int thread) SG_AS_WRITTEN {
      run_task(product, task, memory, thread);
    });
    add_partial_sums(result, memory + partial_sums, slices.count - 1, size);
    if (product.scale != 1) scale_all(result, size, product.scale);
  }

  SG_INLINE void run_task(const MatMul<T>& product, int64_t task, T* memory, int thread) const {
    const Range across = columns.take(task), down = rows.take(task), inner = slices.take(task);
    const int64_t item = task, slice = inner.begin / slices.size;
    Stack<T> sums = product.c;
    if (slice > 0)
      sums.first.data = memory + partial_sums + (slice - 1) * product.batch * product.m * product.n;
    const Strided<T> a = product.a.from(item, down.begin, inner.begin);
    const Strided<T> b = product.b.from(item, inner.begin, across.begin);
    const Strided<T> c = sums.from(item, down.begin, across.begin);

    if (product.n > 1)
      multiply_block(down.size(), across.size(), inner.size(), a, b, c, memory, thread);
    else if (a.across == 1) dot_rows(down.size(), inner.size(), a.data, a.down, b.data, c.data);
    else combine_columns(down.size(), inner.size(), a.data, a.across, b.data, c.data);
  }

  SG_DIRECTING void multiply_block(int64_t m, int64_t n, int64_t k, const Strided<T>& a,
                                   const Strided<T>& b, const Strided<T>& c, T* memory,
                                   int thread) const {
    // A single strip would not repay the packing of `b`.
    const bool packs_a = a.across != 1, packs_b = b.across != 1 || n % lanes || m > strip_rows;
    const bool stages_c = c.across != 1 || n % lanes;
    const Strided<T> sums =
        stages_c ? Strided<T>{memory + staged[thread], round_up(n, lanes), 1} : c;
    const Blocks depths = Blocks::of(k, most_depth);
    int64_t row_offsets[strip_rows], column_offsets[most_depth];
    list_multiples(packs_a ? 1 : a.down, least(m, strip_rows), row_offsets);
    list_multiples(packs_a ? strip_rows : 1, depths.size, column_offsets);

    for (int64_t block = 0; block < depths.count; block++) {
      const Range inner = depths[block];
      const Strided<T> given = b.from(inner.begin, 0);
      const Panels<T> right{packs_b ? memory + panels[thread] : given.data, inner.size(), n,
                            packs_b ? 0 : b.down};
      if (packs_b) right.fill({0, inner.size()}, given);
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
