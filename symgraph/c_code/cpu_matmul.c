// Matrix products on the CPU: our threads each hand OpenBLAS a band of the result.

#section support_code

namespace cpu_matmul {
template <class T> int run(const sg::Array& a, const sg::Array& b, const sg::Array& c,
                           bool transpose_a, bool transpose_b, T scale) {
  if (c.size() == 0) return 0;
  const int64_t m = c.shape[c.rank - 2], n = c.shape[c.rank - 1];
  const int64_t k = a.shape[a.rank - (transpose_a ? 2 : 1)], batch = c.size() / (m * n);
  if ((m | n | k) >> 31) return sg::error(sg::ValueError, "BLAS takes sizes below 2^31");

  // A product with a vector waits for memory, so each multiplication counts for more.
  const double cycles = double(c.size()) * k / (m == 1 || n == 1 ? 2 : 16);
  const int64_t threads = sg::threads_for(c.size(), cycles);
  const int64_t bands = batch >= 4 * threads || batch % threads == 0 ? 1 : threads;
  const int64_t length = m >= n ? m : n, band = ((length + bands - 1) / bands + 7) / 8 * 8;

  const int64_t count = (length + band - 1) / band;
  sg::parallel_for(batch * count, cycles, [&](int64_t begin, int64_t end, int) {
    for (int64_t task = begin; task < end; task++) {
      const int64_t item = task / count, start = task % count * band;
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
  });
  return 0;
}

}  // namespace cpu_matmul

#section code

if (cpu_matmul::run<DTYPE_OUTPUT_0>(INPUT_0, INPUT_1, OUTPUT_0, PARAMS->transpose_a,
                                    PARAMS->transpose_b, PARAMS->scale))
  FAIL;
