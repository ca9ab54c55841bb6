// The sizes of a pooling node that the graph knows, as constants in the CPU's code.
#pragma once

#include "windows.h"

namespace sg::nn {

// `Params` points to the node's params.
template <auto* Params> struct KnownSizes {
  enum Size { in, out, window, stride, padding };

  // Negative if it is open.
  static constexpr int64_t value(Size size, int axis) {
    const int missing = 3 - Params->rank;
    return axis < missing ? size != padding : Params->known[size * Params->rank + axis - missing];
  }

  // Whether a window may reach past the image.
  static constexpr bool overhangs(int axis) {
    return axis >= 3 - Params->rank && (value(padding, axis) != 0 || Params->ceil_mode);
  }

  // The same geometry, in a form that the compiler can fold.
  static SG_INLINE Geometry within(const Geometry& given) {
    return {{along<0>(given.axes[0]), along<1>(given.axes[1]), along<2>(given.axes[2])}};
  }

 private:
  template <int Axis> static SG_INLINE WindowAxis<int64_t> along(const WindowAxis<int64_t>& given) {
    return {value_or<in, Axis>(given.in), value_or<out, Axis>(given.out),
            value_or<window, Axis>(given.window), value_or<stride, Axis>(given.stride),
            value_or<padding, Axis>(given.padding)};
  }

  template <Size Which, int Axis> static SG_INLINE int64_t value_or(int64_t given) {
    constexpr int64_t known = value(Which, Axis);
    return known < 0 ? given : known;
  }
};

}  // namespace sg::nn
