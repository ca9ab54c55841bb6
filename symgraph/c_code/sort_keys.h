// Unsigned integers that sort as the elements do, for both devices.
#pragma once

#include "arithmetic.h"

namespace sg::sorting {

template <int bytes> struct Unsigned { using Type = uint32_t; };
template <> struct Unsigned<8> { using Type = uint64_t; };
template <class T> using Key = typename Unsigned<sizeof(T)>::Type;

// All NaNs share the last key, and -0.0 has that of 0.0. Floats have 32 or 64 bits.
template <class T> SG_INLINE Key<T> key_of(T value) {
  if constexpr (scalar::is_float<T>) {
    constexpr Key<T> sign = Key<T>(1) << (8 * sizeof(T) - 1);
    const Key<T> bits = bit_cast<Key<T>>(value);
    return value != value ? ~Key<T>(0) : value < 0 ? ~bits : bits | sign;
  } else {
    return Key<T>(value) - Key<T>(scalar::least<T>());
  }
}

}  // namespace sg::sorting
