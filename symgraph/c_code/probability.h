// Probabilities with an exponent of their own, for long products on a GPU.
//
// They have the range of logarithms, but a sum takes no logarithm or exponential, and the rounding
// error stays relative however small they become. The exponent is exact as far as T counts
// integers: down to 2^(-2^24) in float.
#pragma once

#include "symgraph_common.h"

namespace sg::nn {

template <class T> struct FloatFormat;
template <> struct FloatFormat<float> {
  using Bits = uint32_t;
  static constexpr int fraction_bits = 23, bias = 127;
};
template <> struct FloatFormat<double> {
  using Bits = uint64_t;
  static constexpr int fraction_bits = 52, bias = 1023;
};

#ifdef __CUDACC_RTC__
// 2^x, with 0 in place of subnormal results. In float that makes it one instruction.
SG_INLINE double flushing_exp2(double x) { return exp2(x); }
SG_INLINE float flushing_exp2(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return exp2f(x);
#endif
}
#endif

// mantissa * 2^exponent. The exponent is an integer, or -inf for 0. The mantissa is positive or
// NaN, and drifts from 1 by a few bits with each operation until it is normalized.
template <class T> struct alignas(2 * sizeof(T)) Probability {
  T mantissa, exponent;

#ifdef __CUDACC_RTC__
  using Format = FloatFormat<T>;
  using Bits = typename Format::Bits;

  static SG_INLINE Probability zero() { return {1, -infinity()}; }
  static SG_INLINE Probability one() { return {1, 0}; }
  static SG_INLINE Probability from_log2(T logarithm) {
    const T whole = rint(logarithm);
    return {flushing_exp2(fmax(logarithm - whole, T(-1))), whole};
  }

  SG_INLINE bool is_zero() const { return exponent == -infinity(); }
  SG_INLINE bool is_nan() const { return mantissa != mantissa; }
  SG_INLINE T natural_log() const { return (exponent + log2(mantissa)) * T(0.6931471805599453); }
  SG_INLINE T value() const {
    return mantissa * power_of_two(exponent > Format::bias ? Format::bias : exponent);
  }

  SG_INLINE Probability normalized() const {
    const T excess = int(bit_cast<Bits>(mantissa) >> Format::fraction_bits) - Format::bias;
    return {mantissa * power_of_two(-excess), exponent + excess};
  }

  SG_INLINE Probability operator*(Probability other) const {
    return {mantissa * other.mantissa, exponent + other.exponent};
  }

  SG_INLINE Probability operator+(Probability other) const {
    const T gap = exponent - other.exponent, weight = power_of_two(-fabs(gap));
    return {gap > 0 ? fma(other.mantissa, weight, mantissa) : fma(mantissa, weight, other.mantissa),
            fmax(exponent, other.exponent)};
  }

  // For an integer up to the bias. What underflows gives 0, and so does NaN, the gap between two
  // zeros. The addition leaves the biased exponent in the lowest bits.
  static SG_INLINE T power_of_two(T integer) {
    constexpr T offset = (Bits(1) << Format::fraction_bits) + Format::bias;
    const T biased = fmax(integer, T(-Format::bias)) + offset;
    return bit_cast<T>(bit_cast<Bits>(biased) << Format::fraction_bits);
  }
#endif
};

}  // namespace sg::nn
