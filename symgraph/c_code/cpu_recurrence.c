// y[i] = a[i] * y[i - 1] + b[i] on the CPU. Lines that lie side by side are walked together.

#section support_code

#include "cpu_threads.h"
#include "cumsum.h"

namespace sg::recurrence {

constexpr int64_t band_width = 256;

template <class T> void solve(const cumsum::Lines& lines, const T* a, const T* b, T* y) {
  const int64_t bands = (lines.inner + band_width - 1) / band_width, stride = lines.stride();
  [[maybe_unused]] const int threads =
      nn::threads_for(lines.outer * bands, 4.0 * lines.outer * lines.length * lines.inner);
#pragma omp parallel for collapse(2) num_threads(threads)
  for (int64_t slab = 0; slab < lines.outer; slab++)
    for (int64_t band = 0; band < bands; band++) {
      const int64_t width = sizes::minimum(band_width, lines.inner - band * band_width);
      int64_t row = lines.start_of(slab, 0) + band * band_width;
      for (int64_t at = row; at < row + width; at++) y[at] = b[at];
      for (int64_t i = 1; i < lines.length; i++) {
        row += stride;
        for (int64_t at = row; at < row + width; at++)
          y[at] = cumsum::add(scalar::multiply(a[at], y[at - stride]), b[at]);
      }
    }
}

}  // namespace sg::recurrence

#section code

using T = DTYPE_INPUT_0;
if (INPUT_0.size())
  sg::recurrence::solve(sg::cumsum::lines_of(INPUT_0, PARAMS->axis, PARAMS->reverse),
                        INPUT_0.as<T>(), INPUT_1.as<T>(), OUTPUT_0.as<T>());
