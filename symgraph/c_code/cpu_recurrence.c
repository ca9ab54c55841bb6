// y[i] = a[i] * y[i - 1] + b[i] on the CPU. Lines that lie side by side are walked together.

#section support_code

#include "cumsum.h"

namespace sg::recurrence {
constexpr int64_t band_width = 256;

template <class T> void solve(const cumsum::Lines& lines, const T* a, const T* b, T* y) {
  const int64_t bands = (lines.inner + band_width - 1) / band_width, stride = lines.stride();
  const double cycles = 4.0 * lines.outer * lines.length * lines.inner;
  parallel_for(lines.outer * bands, cycles, [=](int64_t begin, int64_t end, int) {
    for (int64_t task = begin; task < end; task++) {
      const int64_t slab = task / bands, band = task % bands;
      const int64_t width = sizes::minimum(band_width, lines.inner - band * band_width);
      int64_t row = lines.start_of(slab, 0) + band * band_width;
      for (int64_t at = row; at < row + width; at++) y[at] = b[at];
      for (int64_t i = 1; i < lines.length; i++) {
        row += stride;
        for (int64_t at = row; at < row + width; at++)
          y[at] = cumsum::add(scalar::multiply(a[at], y[at - stride]), b[at]);
      }
    }
  });
}

}  // namespace sg::recurrence

#section code

using T = DTYPE_INPUT_0;
if (INPUT_0.size())
  sg::recurrence::solve(sg::cumsum::lines_of(INPUT_0, PARAMS->axis, PARAMS->reverse),
                        INPUT_0.as<T>(), INPUT_1.as<T>(), OUTPUT_0.as<T>());
