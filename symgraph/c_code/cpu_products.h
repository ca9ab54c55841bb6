// The product of two blocks on one thread, which is the heart of matrix products and convolution.
//
// A tile of the result is summed in registers. Each step multiplies a few vectors from a row of the
// right operand by single elements of the left one. So only the right operand is packed, and the
// left one may lie anywhere. An element's terms are added in the same order wherever its tile lies.
#pragma once

#include "cpu_matrices.h"

namespace sg::products {

// A matrix whose element (i, j) is `data[rows[i] + columns[j]]`.
template <class T> struct Indirect {
  const T* data;
  const int64_t *rows, *columns;
};

SG_AS_WRITTEN inline void list_multiples(int64_t step, int64_t count, int64_t* offsets) {
  for (int64_t i = 0; i < count; i++) offsets[i] = i * step;
}

// The right operand, as panels up to three vectors wide. Either each is dense and they follow one
// another, or they lie side by side in rows of whole vectors, `stride` apart.
template <class T> struct Panels {
  static constexpr int lanes = vector_lanes<T>;

  T* data;
  int64_t depth, columns, stride = 0;

  SG_INLINE static int64_t size(int64_t depth, int64_t columns) {
    return depth * round_up(columns, lanes);
  }
  // Of the panel that begins at `column`. One of a single vector is slow, so four make two and two.
  SG_INLINE int64_t width(int64_t column) const {
    const int64_t vectors = ceil_ratio(columns - column, lanes);
    return (vectors == 4 ? 2 : least<int64_t>(vectors, 3)) * lanes;
  }
  SG_INLINE Strided<T> panel(int64_t column) const {
    if (stride) return {data + column, stride, 1};
    return {data + column * depth, width(column), 1};
  }

  // Copies the first rows of `source` to `rows`.
  SG_AS_WRITTEN void fill(Range rows, const Strided<T>& source) const {
    for (int64_t column = 0; column < columns; column += width(column)) {
      const int64_t whole = width(column), used = least(whole, columns - column);
      const Strided<T> to = panel(column).from(rows.begin, 0);
      if (used < whole)  // What lay there might be subnormal, and slow.
        for (int64_t row = 0; row < rows.size(); row++)
          store_vector(to.from(row, whole - lanes).data, Vector<T>{});
      copy_matrix(rows.size(), used, source.from(0, column), to.data, to.down);
    }
  }
};

// So many rows of a panel stay in the first cache, and are summed before they are added to others.
constexpr int64_t most_depth = vector_bytes == 64 ? 128 : 256;

// The rows of a tile that is so many vectors wide. Any of them divides `tile_rows_multiple`.
constexpr int tile_rows(int vectors) {
  return vector_registers >= 32 || vectors == 1 ? 8 : 12 / vectors;
}
constexpr int64_t tile_rows_multiple = 24;

// With all registers taken, GCC would rather load a vector again for each use.
template <class T> SG_INLINE Vector<T> load_once(const T* from) {
  Vector<T> vector = load_vector(from);
#if defined(__x86_64__) && !defined(SG_VECTOR_BYTES)
  asm("" : "+v"(vector));
#endif
  return vector;
}

template <int Vectors, class T>
SG_AS_WRITTEN void multiply_panel(int64_t rows, int64_t depth, const Indirect<T>& a,
                                  const Strided<T>& panel, T* c, int64_t stride, bool accumulate) {
  SG_FUSE
  constexpr int height = tile_rows(Vectors), lanes = vector_lanes<T>;
  for (int64_t first = 0; first < rows; first += height) {
    const T* a_rows[height];  // Past the end, the last row is computed again and dropped.
    SG_UNROLL for (int i = 0; i < height; i++) {
      a_rows[i] = a.data + a.rows[least(first + i, rows - 1)];
    }

    Vector<T> sums[height][Vectors];
    SG_UNROLL for (int i = 0; i < height; i++) {
      SG_UNROLL for (int j = 0; j < Vectors; j++) sums[i][j] = Vector<T>{};
    }
    if (is_far<T>(stride)) {
      SG_UNROLL for (int i = 0; i < height; i++) {
        __builtin_prefetch(c + i * stride, 1);
        __builtin_prefetch(c + i * stride + Vectors * lanes - 1, 1);
      }
    }
    const T* b = panel.data;
    const int64_t *column = a.columns, *const end = column + depth;
    do {
      Vector<T> b_row[Vectors];
      SG_UNROLL for (int j = 0; j < Vectors; j++) b_row[j] = load_once(b + j * lanes);
      SG_UNROLL for (int i = 0; i < height; i++) {
        SG_UNROLL for (int j = 0; j < Vectors; j++) sums[i][j] += a_rows[i][*column] * b_row[j];
      }
      b += panel.down;
    } while (++column < end);

    SG_UNROLL for (int i = 0; i < height; i++) {
      if (first + i == rows) return;
      if (accumulate) {
        SG_UNROLL for (int j = 0; j < Vectors; j++) sums[i][j] += load_vector(c + j * lanes);
      }
      SG_UNROLL for (int j = 0; j < Vectors; j++) store_vector(c + j * lanes, sums[i][j]);
      c += stride;
    }
  }
}

// Cycles for one row of a product.
template <class T> SG_INLINE double row_cost(int64_t depth, int64_t columns) {
  return (depth + 4) * greatest(0.7 * ceil_ratio(columns, vector_lanes<T>), 1.3);
}

// c = a @ b, or c += a @ b. The rows of `c` lie `stride` apart, and are written in whole vectors.
template <class T> SG_AS_WRITTEN void multiply(int64_t rows, const Indirect<T>& a,
                                               const Panels<T>& b, T* c, int64_t stride,
                                               bool accumulate) {
  const int64_t step = b.depth <= most_depth ? b.depth : Blocks::of(b.depth, most_depth).size;
  for (int64_t k = 0; k < b.depth; k += step)
    for (int64_t column = 0; column < b.columns; column += b.width(column)) {
      const int64_t vectors = b.width(column) / b.lanes;
      const auto kernel = vectors == 3   ? multiply_panel<3, T>
                          : vectors == 2 ? multiply_panel<2, T>
                                         : multiply_panel<1, T>;
      kernel(rows, least(step, b.depth - k), {a.data, a.rows, a.columns + k},
             b.panel(column).from(k, 0), c + column, stride, accumulate || k > 0);
    }
}

}  // namespace sg::products
