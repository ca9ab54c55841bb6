// Cumulative sums on the CPU. The order of additions depends only on the shape.

#section support_code

#include "cumsum.h"

namespace sg::cumsum {
constexpr int64_t band_width = 256;  // Lines that lie side by side are walked together.

template <class T> using Total = typename scalar::Accumulator<T>::Type;

inline int64_t bands_in(const Lines& lines) { return (lines.inner + band_width - 1) / band_width; }

// Lines that are too few to share among threads are cut into parts.
inline Lines lines_for_threads(const Array& x, int64_t axis, bool reverse) {
  Lines lines = lines_of(x, axis, reverse);
  if (lines.outer * bands_in(lines) < 8 && lines.length >= 4096 && x.size() >= 1 << 18)
    lines.part_length = (lines.length + 63) / 64;
  return lines;
}

// Adds `count` rows of `width` elements to `sums`, and writes each sum on the way unless !y.
template <class T>
void walk(const T* x, T* y, int64_t count, int64_t stride, int64_t width, Total<T>* sums) {
  if (width == 1) {  // A local sum stays in a register.
    Total<T> sum = *sums;
    for (int64_t at = 0; count > 0; count--, at += stride) {
      sum = add<Total<T>>(sum, x[at]);
      if (y) y[at] = sum;
    }
    *sums = sum;
    return;
  }
  for (int64_t at = 0; count > 0; count--, at += stride)
    for (int64_t line = 0; line < width; line++) {
      sums[line] = add<Total<T>>(sums[line], x[at + line]);
      if (y) y[at + line] = sums[line];
    }
}

// Without `y`, fills `totals`. With it, each part starts from the entry before its own.
template <class T> void walk_parts(const Lines& lines, const T* x, Total<T>* totals, T* y) {
  const int64_t parts = lines.parts(), bands = bands_in(lines);
  const double cycles = 2.0 * lines.outer * lines.length * lines.inner;
  parallel_for(lines.outer * parts * bands, cycles, [=](int64_t begin, int64_t end, int) {
    for (int64_t task = begin; task < end; task++) {
      const int64_t slab = task / bands / parts, part = task / bands % parts, band = task % bands;
      const int64_t first = band * band_width, start = lines.start_of(slab, part) + first;
      const int64_t width = sizes::minimum(band_width, lines.inner - first);
      const int64_t own = (slab * parts + part) * lines.inner + first;
      Total<T> sums[band_width];
      for (int64_t line = 0; line < width; line++)
        sums[line] = y && part ? totals[own - lines.inner + line] : nothing<Total<T>>();
      walk(x + start, y ? y + start : y, lines.count_in(part), lines.stride(), width, sums);
      for (int64_t line = 0; !y && line < width; line++) totals[own + line] = sums[line];
    }
  });
}

template <class T> void accumulate(const Lines& lines, const T* x, Total<T>* totals, T* y) {
  if (lines.parts() > 1) {
    walk_parts<T>(lines, x, totals, nullptr);
    const int64_t slab_size = lines.parts() * lines.inner;
    for (Total<T>* slab = totals; slab < totals + lines.total_count(); slab += slab_size)
      for (int64_t i = lines.inner; i < slab_size; i++)
        slab[i] = add(slab[i - lines.inner], slab[i]);
  }
  walk_parts(lines, x, totals, y);
}

}  // namespace sg::cumsum

#section init_code_plan

using namespace sg::cumsum;
const Lines lines = lines_for_threads(INPUT_0, PARAMS->axis, PARAMS->reverse);
if (lines.parts() > 1) sg::request_workspace(lines.total_count() * sizeof(Total<DTYPE_INPUT_0>));

#section code

using namespace sg::cumsum;
using T = DTYPE_INPUT_0;
if (INPUT_0.size())
  accumulate(lines_for_threads(INPUT_0, PARAMS->axis, PARAMS->reverse), INPUT_0.as<T>(),
             static_cast<Total<T>*>(sg::workspace()), OUTPUT_0.as<T>());
