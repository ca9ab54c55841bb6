// Copying and adding up blocks of matrices, for products and convolution on the CPU.
#pragma once

#include "cpu_tasks.h"

namespace sg::products {

// A matrix by the distances between its rows and between its columns, one of which is 1.
template <class T> struct Strided {
  T* data;
  int64_t down, across;

  SG_INLINE Strided from(int64_t row, int64_t column) const {
    return {data + row * down + column * across, down, across};
  }
  SG_INLINE Strided transposed() const { return {data, across, down}; }
};

template <class T> SG_INLINE void clear(T* data, int64_t count) {
  if (count > 0) __builtin_memset(data, 0, count * sizeof(T));
}

// Rows are short, so this beats calls to memcpy. A row's last vector overlaps the one before.
template <class T> SG_INLINE void copy_row(T* to, const T* from, int64_t count) {
  const int64_t last = count - vector_lanes<T>;
  for (int64_t i = 0; i < last; i += vector_lanes<T>) store_vector(to + i, load_vector(from + i));
  store_vector(to + last, load_vector(from + last));
}

template <class T>
SG_INLINE void transpose_4x4(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  using Four = Vector<T, 4 * sizeof(T)>;
  Four rows[4];
  SG_UNROLL for (int i = 0; i < 4; i++) {
    rows[i] = load_vector<T, sizeof(Four)>(from + i * from_stride);
  }
  SG_UNROLL for (int round = 0; round < 2; round++) {
    const Four a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    rows[0] = Four{a[0], c[0], a[1], c[1]}, rows[1] = Four{a[2], c[2], a[3], c[3]};
    rows[2] = Four{b[0], d[0], b[1], d[1]}, rows[3] = Four{b[2], d[2], b[3], d[3]};
  }
  SG_UNROLL for (int i = 0; i < 4; i++) store_vector<T, sizeof(Four)>(to + i * to_stride, rows[i]);
}

// The processor does not foresee short visits to rows that lie far apart.
template <class T> SG_INLINE bool is_far(int64_t stride) { return stride * sizeof(T) >= 1024; }
template <class T> SG_INLINE void prefetch_row(const T* row, int64_t count) {
  constexpr int64_t line = 64 / sizeof(T);
  for (int64_t i = 0; i < least(count, 8 * line) + line - 1; i += line) __builtin_prefetch(row + i);
}

// to[i][j] = from[j][i], for at least four rows and columns. The last four overlap those before.
template <class T> SG_INLINE void transpose(int64_t rows, int64_t columns, const T* from,
                                            int64_t from_stride, T* to, int64_t to_stride) {
  // The inner loop follows the rows that lie farther apart, of which the cache holds few.
  const bool follows_source = from_stride > to_stride;
  const int64_t outer = follows_source ? columns : rows, inner = follows_source ? rows : columns;
  const int64_t from_step = follows_source ? 1 : from_stride,
                to_step = follows_source ? to_stride : 1;
  const int64_t prefetched = is_far<T>(greatest(from_stride, to_stride)) ? outer : 0;
  for (int64_t next = 0; next < outer; next += 4) {
    const int64_t first = least(next, outer - 4);
    const T* source = from + first * (follows_source ? from_stride : 1);
    T* target = to + first * (follows_source ? 1 : to_stride);
    for (int64_t later = next + 8; later < least(next + 12, prefetched); later++)
      prefetch_row(follows_source ? from + later * from_stride : to + later * to_stride, inner);
    for (int64_t left = inner; left > 0;
         left -= 4, source += 4 * from_step, target += 4 * to_step) {
      if (left < 4) source -= (4 - left) * from_step, target -= (4 - left) * to_step;
      transpose_4x4(source, from_stride, target, to_stride);
    }
  }
}

// Copies any matrix to one whose rows are dense and lie `stride` apart.
template <class T> SG_AS_WRITTEN void copy_matrix(int64_t rows, int64_t columns,
                                                  const Strided<T>& source, T* to, int64_t stride) {
  const auto [from, down, across] = source;
  if (across == 1 && columns >= vector_lanes<T>) {
    for (int64_t row = 0; row < rows; row++)
      copy_row(to + row * stride, from + row * down, columns);
  } else if (down == 1 && rows >= 4 && columns >= 4) {
    transpose(rows, columns, from, across, to, stride);
  } else {
    for (int64_t column = 0; column < columns; column++)
      for (int64_t row = 0; row < rows; row++)
        to[row * stride + column] = from[row * down + column * across];
  }
}

template <class T> SG_AS_WRITTEN void add_run(T* to, const T* from, int64_t count) {
  int64_t i = 0;
  for (; i + vector_lanes<T> <= count; i += vector_lanes<T>)
    store_vector(to + i, load_vector(to + i) + load_vector(from + i));
  for (; i < count; i++) to[i] += from[i];
}

template <class T> SG_AS_WRITTEN void scale_all(T* values, int64_t count, T scale) {
  parallel_for(count, count / 4., [=](int64_t i, int64_t end, int) SG_AS_WRITTEN {
    for (; i + vector_lanes<T> <= end; i += vector_lanes<T>)
      store_vector(values + i, load_vector(values + i) * scale);
    for (; i < end; i++) values[i] *= scale;
  });
}

// Adds `count` arrays of `size` elements, in order, to `total`.
template <class T>
SG_DIRECTING void add_partial_sums(T* total, const T* parts, int64_t count, int64_t size) {
  if (count == 0) return;
  parallel_for(size, double(size) * count / 2, [&](int64_t begin, int64_t end, int) SG_DIRECTING {
    for (int64_t part = 0; part < count; part++)
      add_run(total + begin, parts + part * size + begin, end - begin);
  });
}

}  // namespace sg::products
