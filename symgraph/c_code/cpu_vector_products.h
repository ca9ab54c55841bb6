// A matrix times a vector on one thread. Each element is used once, so nothing is packed.
#pragma once

#include "cpu_matrices.h"

namespace sg::products {

template <class T, int Bytes> SG_INLINE T sum_of_lanes(Vector<T, Bytes> vector) {
  if constexpr (Bytes == 2 * sizeof(T)) {
    return vector[0] + vector[1];
  } else {
    const union {
      Vector<T, Bytes> whole;
      Vector<T, Bytes / 2> halves[2];
    } split = {vector};
    return sum_of_lanes<T, Bytes / 2>(split.halves[0] + split.halves[1]);
  }
}

// y = a @ x, where the rows of `a` are dense and lie `stride` apart.
template <class T> SG_AS_WRITTEN void dot_rows(int64_t rows, int64_t depth, const T* a,
                                               int64_t stride, const T* x, T* y) {
  SG_FUSE
  constexpr int height = 4, lanes = vector_lanes<T>;
  for (int64_t first = 0; first < rows; first += height) {
    int64_t row[height];  // Past the end, the last row is computed again.
    SG_UNROLL for (int i = 0; i < height; i++) row[i] = least(first + i, rows - 1);
    Vector<T> sums[height] = {};
    int64_t k = 0;
    for (; k + lanes <= depth; k += lanes) {
      SG_UNROLL for (int i = 0; i < height; i++) {
        sums[i] += load_vector(a + row[i] * stride + k) * load_vector(x + k);
      }
    }
    T totals[height];
    SG_UNROLL for (int i = 0; i < height; i++) totals[i] = sum_of_lanes<T, vector_bytes>(sums[i]);
    for (; k < depth; k++) {
      SG_UNROLL for (int i = 0; i < height; i++) totals[i] += a[row[i] * stride + k] * x[k];
    }
    SG_UNROLL for (int i = 0; i < height; i++) y[row[i]] = totals[i];
  }
}

template <int Count, class T>
SG_INLINE void add_columns(int64_t rows, const T* a, int64_t stride, const T* x, T* __restrict y) {
  SG_FUSE
  T factors[Count];
  SG_UNROLL for (int k = 0; k < Count; k++) factors[k] = x[k];
  int64_t row = 0;
  for (; row + vector_lanes<T> <= rows; row += vector_lanes<T>) {
    Vector<T> sum = {};
    SG_UNROLL for (int k = 0; k < Count; k++) sum += load_vector(a + k * stride + row) * factors[k];
    store_vector(y + row, load_vector(y + row) + sum);
  }
  for (; row < rows; row++) {
    T sum = 0;
    SG_UNROLL for (int k = 0; k < Count; k++) sum += a[k * stride + row] * factors[k];
    y[row] += sum;
  }
}

// y = a @ x, where the columns of `a` are dense and lie `stride` apart.
template <class T> SG_AS_WRITTEN void combine_columns(int64_t rows, int64_t depth, const T* a,
                                                      int64_t stride, const T* x, T* y) {
  clear(y, rows);
  int64_t k = 0;
  for (; k + 4 <= depth; k += 4) add_columns<4>(rows, a + k * stride, stride, x + k, y);
  for (; k < depth; k++) add_columns<1>(rows, a + k * stride, stride, x + k, y);
}

}  // namespace sg::products
