// The combiners of reductions and scatters, named as in reduce.py.
#pragma once

#include "arithmetic.h"

namespace sg::scalar {

// A CPU thread adds up long runs by itself, so it keeps float32 sums in double precision.
// A GPU's many threads each add few terms.
template <class T> struct Accumulator {
  using Type = T;
};
template <> struct Accumulator<float16> {
  using Type = float;
};
template <> struct Accumulator<bfloat16> {
  using Type = float;
};
#ifndef __CUDACC_RTC__
template <> struct Accumulator<float> {
  using Type = double;
};
#endif

template <class T> struct Sum {
  using Total = typename Accumulator<T>::Type;
  static SG_INLINE Total identity() { return 0; }
  static SG_INLINE Total combine(Total a, Total b) {
    if constexpr (is_float<Total>) return a + b;
    else return wrapping(a) + wrapping(b);
  }
#ifdef __CUDACC_RTC__
  static SG_INLINE void merge_atomically(T* place, T value) {
    if constexpr (is_float<T> || sizeof(T) == 4) atomicAdd(place, value);
    else atomicAdd((unsigned long long*)place, (unsigned long long)value);
  }
#endif
};

template <class T> struct Product {
  using Total = T;
  static SG_INLINE Total identity() { return 1; }
  static SG_INLINE Total combine(Total a, Total b) { return multiply(a, b); }
};

template <class T> struct Comparable {
  using Type = T;
};
template <> struct Comparable<float16> {
  using Type = float;
};
template <> struct Comparable<bfloat16> {
  using Type = float;
};

template <class T> struct Maximum {
  using Total = typename Comparable<T>::Type;
  static SG_INLINE Total identity() { return least<Total>(); }
  static SG_INLINE Total combine(Total a, Total b) {
#if __CUDA_ARCH__ >= 800
    if constexpr (is_float<Total> && sizeof(Total) == 4) {
      asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));  // One instruction in place of three.
      return a;
    }
#endif
    return maximum(a, b);
  }
#ifdef __CUDACC_RTC__
  static SG_INLINE void merge_atomically(T* place, T value) {
    static_assert(sizeof(T) == 8 && !is_float<T>, "only int64 is scattered by maximum");
    atomicMax((long long*)place, (long long)value);
  }
#endif
};

template <class T> struct Minimum {
  using Total = typename Comparable<T>::Type;
  static SG_INLINE Total identity() { return greatest<Total>(); }
  static SG_INLINE Total combine(Total a, Total b) { return minimum(a, b); }
};

}  // namespace sg::scalar
