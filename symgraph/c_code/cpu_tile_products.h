// Products of matrices that already lie in the cache, in the compiler's portable vectors.
//
// BLAS would first pack such tiles again. OpenBLAS also prefetches past what it has packed, which
// halves its speed on small products as long as those pages of its buffer are untouched.
#pragma once

#include "cpu_vectors.h"

// Modules are built without fused multiply-adds. Like BLAS, these products use them.
#ifdef __clang__
#define SG_FUSED_FUNCTION __attribute__((noinline))
#define SG_FUSED_BODY _Pragma("clang fp contract(on)")
#else
#define SG_FUSED_FUNCTION __attribute__((noinline, optimize("O2", "fp-contract=fast")))
#define SG_FUSED_BODY
#endif
#define SG_UNROLL _Pragma("GCC unroll 8")

namespace sg::nn {

// A tile's rows are aligned to vectors, `stride` apart, and padded to a multiple of `panel`.
template <class T> struct TileProducts {
  typedef T Vector __attribute__((vector_size(vector_bytes), may_alias));
  static constexpr int lanes = vector_bytes / sizeof(T), panel = 2 * lanes;

  // Any matrix, by the distances between its rows and between its columns.
  struct Strided {
    const T* data;
    int64_t down, across;
  };

  // c = a @ b, or c += a @ b. `b` is a tile of `depth` rows, and `c` one of `rows`.
  static void multiply(int64_t rows, int64_t columns, int64_t depth, Strided a, const T* b, T* c,
                       int64_t stride, bool accumulate) {
    for (int64_t column = 0; column < columns; column += panel)
      for (int64_t row = 0; row < rows;) {
        const int64_t left = rows - row;
        const int count = left >= 6 ? 6 : left >= 4 ? 4 : 1;
        (count == 6   ? block<6>
         : count == 4 ? block<4>
                      : block<1>)(depth, a.data + row * a.down, a.down, a.across, b + column,
                                  c + row * stride + column, stride, accumulate);
        row += count;
      }
  }

  // c = a @ b.T, or c += a @ b.T, for tiles of `columns` whose padding is 0. `c` is any matrix.
  static void correlate(int64_t a_rows, int64_t b_rows, int64_t columns, const T* a, const T* b,
                        int64_t stride, T* c, int64_t c_stride, bool accumulate) {
    for (int64_t j = 0; j < b_rows; j += 3)
      for (int64_t i = 0; i < a_rows;) {
        const int count = a_rows - i >= 4 ? 4 : 1;
        (count == 4 ? dots<4> : dots<1>)(b_rows - j < 3 ? b_rows - j : 3, columns, a + i * stride,
                                         b + j * stride, stride, c + i * c_stride + j, c_stride,
                                         accumulate);
        i += count;
      }
  }

 private:
  // One panel of `Rows` rows, summed in registers.
  template <int Rows> SG_FUSED_FUNCTION static void block(int64_t depth, const T* a, int64_t down,
                                                          int64_t across, const T* b, T* c,
                                                          int64_t stride, bool accumulate) {
    SG_FUSED_BODY
    Vector low[Rows] = {}, high[Rows] = {};
    for (; depth; depth--, a += across, b += stride) {
      const Vector b_low = *(const Vector*)b, b_high = *(const Vector*)(b + lanes);
      SG_UNROLL for (int row = 0; row < Rows; row++) {
        low[row] += a[row * down] * b_low;
        high[row] += a[row * down] * b_high;
      }
    }
    SG_UNROLL for (int row = 0; row < Rows; row++) {
      Vector* result = (Vector*)(c + row * stride);
      result[0] = accumulate ? result[0] + low[row] : low[row];
      result[1] = accumulate ? result[1] + high[row] : high[row];
    }
  }

  // The dot products of `Rows` rows of `a` with up to three of `b`.
  template <int Rows> SG_FUSED_FUNCTION static void dots(int64_t b_rows, int64_t columns,
                                                         const T* a, const T* b, int64_t stride,
                                                         T* c, int64_t c_stride, bool accumulate) {
    SG_FUSED_BODY
    const T* b_row[] = {b, b + (b_rows > 1 ? stride : 0), b + (b_rows - 1) * stride};
    Vector sums[Rows][3] = {};
    for (int64_t column = 0; column < columns; column += lanes) {
      SG_UNROLL for (int i = 0; i < Rows; i++) {
        const Vector from_a = *(const Vector*)(a + i * stride + column);
        SG_UNROLL for (int j = 0; j < 3; j++) {
          sums[i][j] += from_a * *(const Vector*)(b_row[j] + column);
        }
      }
    }
    typedef T Short __attribute__((vector_size(16)));
    SG_UNROLL for (int i = 0; i < Rows; i++) {
      SG_UNROLL for (int j = 0; j < 3; j++) {
        const union {
          Vector whole;
          Short parts[vector_bytes / 16];
        } split = {sums[i][j]};
        Short part = split.parts[0];
        SG_UNROLL for (int k = 1; k < vector_bytes / 16; k++) part += split.parts[k];
        T sum = part[0] + part[1];
        if constexpr (sizeof(T) == 4) sum += part[2] + part[3];
        if (j < b_rows) c[i * c_stride + j] = accumulate ? c[i * c_stride + j] + sum : sum;
      }
    }
  }
};

}  // namespace sg::nn

#undef SG_FUSED_FUNCTION
#undef SG_FUSED_BODY
#undef SG_UNROLL
