// Matrix products on the CPU: our threads each hand OpenBLAS a band of the result.

#section support_code

#ifdef _OPENMP
#include <omp.h>
#endif

namespace cpu_matmul {

inline int64_t thread_count(double work) {
#ifdef _OPENMP
  constexpr double least_for_a_thread = 1 << 19;  // Multiplications.
  const double useful = work / least_for_a_thread;
  return useful < 1 ? 1 : useful < omp_get_max_threads() ? useful : omp_get_max_threads();
#else
  return 1;
#endif
}

template <class T> int run(const sg::Array& a, const sg::Array& b, const sg::Array& c,
                           bool transpose_a, bool transpose_b, T scale) {
  if (c.size() == 0) return 0;
  const int64_t m = c.shape[c.rank - 2], n = c.shape[c.rank - 1];
  const int64_t k = a.shape[a.rank - (transpose_a ? 2 : 1)], batch = c.size() / (m * n);
  if ((m | n | k) >> 31) return sg::error(sg::ValueError, "BLAS takes sizes below 2^31");

  // A product with a vector waits for memory, so each multiplication counts for more.
  const int64_t threads = thread_count(double(c.size()) * k * (m == 1 || n == 1 ? 8 : 1));
  const int64_t bands = batch >= 4 * threads || batch % threads == 0 ? 1 : threads;
  const int64_t length = m >= n ? m : n, band = ((length + bands - 1) / bands + 7) / 8 * 8;

#pragma omp parallel for collapse(2) if (threads > 1)
  for (int64_t item = 0; item < batch; item++)
    for (int64_t start = 0; start < length; start += band) {
      const sg::Matrix<T> left{a.as<T>() + (a.rank > 2 ? item * m * k : 0), a.shape[a.rank - 1],
                               transpose_a};
      const sg::Matrix<T> right{b.as<T>() + (b.rank > 2 ? item * k * n : 0), b.shape[b.rank - 1],
                                transpose_b};
      T* result = c.as<T>() + item * m * n;
      const int64_t width = length - start < band ? length - start : band;
      if (m >= n)
        sg::gemm<T>(width, n, k, scale, left.from(start, 0), right, result + start * n, n);
      else sg::gemm<T>(m, width, k, scale, left, right.from(0, start), result + start, n);
    }
  return 0;
}

}  // namespace cpu_matmul

#section code

if (cpu_matmul::run<DTYPE_OUTPUT_0>(INPUT_0, INPUT_1, OUTPUT_0, PARAMS->transpose_a,
                                    PARAMS->transpose_b, PARAMS->scale))
  FAIL;
