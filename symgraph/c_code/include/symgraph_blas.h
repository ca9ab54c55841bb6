// Matrix products on the CPU, for ops that list "blas" among their libraries.
//
// OpenBLAS is kept to one thread and given tiles by our threads. A pool of its own would
// fight both ours and that of NumPy's OpenBLAS for the cores.
#pragma once

#include "symgraph_op.h"

extern "C" {
void scipy_openblas_set_num_threads(int);
void scipy_cblas_sgemm(int, int, int, int, int, int, float, const float*, int, const float*, int,
                       float, float*, int);
void scipy_cblas_dgemm(int, int, int, int, int, int, double, const double*, int, const double*, int,
                       double, double*, int);
void scipy_cblas_sgemv(int, int, int, int, float, const float*, int, const float*, int, float,
                       float*, int);
void scipy_cblas_dgemv(int, int, int, int, double, const double*, int, const double*, int, double,
                       double*, int);
}

namespace sg {

inline const bool blas_is_serial = (scipy_openblas_set_num_threads(1), true);

// A row-major matrix whose rows lie `stride` elements apart, to be used as it is or transposed.
template <class T> struct Matrix {
  const T* data;
  int64_t stride;
  bool transposed = false;

  Matrix from(int64_t row, int64_t column) const {
    return {data + (transposed ? column * stride + row : row * stride + column), stride,
            transposed};
  }
};

template <class T> struct Blas;
template <> struct Blas<float> {
  static constexpr auto gemm = scipy_cblas_sgemm;
  static constexpr auto gemv = scipy_cblas_sgemv;
};
template <> struct Blas<double> {
  static constexpr auto gemm = scipy_cblas_dgemm;
  static constexpr auto gemv = scipy_cblas_dgemv;
};

// c = alpha * a @ b (+ c if `accumulate`) on the calling thread; a is m x k, and b is k x n.
// Sizes and strides must be below 2^31.
template <class T> void gemm(int64_t m, int64_t n, int64_t k, T alpha, Matrix<T> a, Matrix<T> b,
                             T* c, int64_t c_stride, bool accumulate = false) {
  constexpr int row_major = 101, plain = 111, transposed = 112;
  if (m == 0 || n == 0) return;
  const bool is_vector = m == 1 || n == 1;
  if (!accumulate && (k == 0 || is_vector))  // gemv would keep a NaN that is already in c.
    for (int64_t row = 0; row < m; row++) __builtin_memset(c + row * c_stride, 0, n * sizeof(T));
  if (k == 0) return;
  if (n == 1)
    Blas<T>::gemv(row_major, a.transposed ? transposed : plain, a.transposed ? k : m,
                  a.transposed ? m : k, alpha, a.data, a.stride, b.data,
                  b.transposed ? 1 : b.stride, 1, c, c_stride);
  else if (m == 1)
    Blas<T>::gemv(row_major, b.transposed ? plain : transposed, b.transposed ? n : k,
                  b.transposed ? k : n, alpha, b.data, b.stride, a.data,
                  a.transposed ? a.stride : 1, 1, c, 1);
  else
    Blas<T>::gemm(row_major, a.transposed ? transposed : plain, b.transposed ? transposed : plain,
                  m, n, k, alpha, a.data, a.stride, b.data, b.stride, accumulate, c, c_stride);
}

}  // namespace sg
