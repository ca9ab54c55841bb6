// The geometry of a cumulative sum, for both devices.
#pragma once

#include "reduce.h"
#ifndef __CUDACC_RTC__
#include "symgraph_op.h"
#endif

namespace sg::cumsum {

// An array as (outer, length, inner), summed along the middle axis. Each such line is cut into
// parts, and the parts' totals form an array (outer, parts, inner), in the order of the walk.
struct Lines {
  int64_t outer, length, inner;
  bool reverse;
  int64_t part_length;

  SG_INLINE int64_t parts() const { return (length + part_length - 1) / part_length; }
  SG_INLINE int64_t total_count() const { return outer * parts() * inner; }
  SG_INLINE int64_t stride() const { return reverse ? -inner : inner; }

  // The number of elements in a part of a line.
  SG_INLINE int64_t count_in(int64_t part) const {
    return sizes::minimum(part_length, length - part * part_length);
  }

  // The offset of a part's first element, in the first of the `inner` lines that lie side by side.
  SG_INLINE int64_t start_of(int64_t slab, int64_t part) const {
    const int64_t walked = part * part_length;
    return (slab * length + (reverse ? length - 1 - walked : walked)) * inner;
  }
};

// Adding it changes nothing, not even -0.0.
template <class T> SG_INLINE T nothing() { return T(-0.0); }

template <class T> SG_INLINE T add(T a, T b) {
  if constexpr (scalar::is_float<T>) return a + b;
  else return scalar::wrapping(a) + scalar::wrapping(b);
}

#ifndef __CUDACC_RTC__
// The lines of `x`, each in one part.
inline Lines lines_of(const Array& x, int64_t axis, bool reverse) {
  Lines lines = {1, x.shape[axis], 1, reverse, sizes::maximum(x.shape[axis], 1)};
  for (int other = 0; other < x.rank; other++)
    if (other != axis) (other < axis ? lines.outer : lines.inner) *= x.shape[other];
  return lines;
}
#endif

}  // namespace sg::cumsum
