// The CPU's exponentials and logarithms. They have no branch, table or call, so any compiler
// vectorizes them, and a vector's lanes get the same bits as a scalar. Each stays within 4 ulp.
#pragma once

#include "symgraph_common.h"

namespace sg::scalar {
namespace series {

// The coefficients are Chebyshev fits, from the constant one up:
// of (e^r - 1 - r) / r^2 for |r| <= ln(2) / 2, and of (2 atanh(s) / s - 2) / s^2 in s^2 <= 0.0295.
template <class T> struct Format;
template <> struct Format<float> {
  using Bits = uint32_t;
  static constexpr int fraction_bits = 23, bias = 127;
  static constexpr float ln2_high = 0x1.62e4p-1f, ln2_low = 0x1.7f7d1cp-20f;
  static constexpr float underflow = -104, overflow = 89, saturation = 18;
  static constexpr float exp[] = {0.5f, 0.16666576f, 0.041666554f, 0.0083632329f, 0.0013926251f};
  static constexpr float log[] = {0.66666685f, 0.39988758f, 0.29580986f};
};
template <> struct Format<double> {
  using Bits = uint64_t;
  static constexpr int fraction_bits = 52, bias = 1023;
  static constexpr double ln2_high = 0x1.62e42fefp-1, ln2_low = 0x1.473de6af278edp-34;
  static constexpr double underflow = -745.2, overflow = 710, saturation = 38;
  static constexpr double exp[] = {0.5000000000000001,     0.16666666666666669,
                                   0.041666666666623824,   0.008333333333330039,
                                   0.0013888888917367081,  0.00019841269863171557,
                                   2.4801521057868204e-05, 2.7557268276905696e-06,
                                   2.7620201591031547e-07, 2.5100472505694996e-08};
  static constexpr double log[] = {0.666666666666667,   0.3999999999989889, 0.28571428626253836,
                                   0.22222211089379496, 0.1818289243253687, 0.15331611722055008,
                                   0.14617807153417325};
};

template <class T> SG_INLINE T multiply_add(T a, T b, T c) {
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
  if constexpr (sizeof(T) == 4) return __builtin_fmaf(a, b, c);
  else return __builtin_fma(a, b, c);
#else
  return a * b + c;
#endif
}

SG_INLINE float magnitude(float x) { return __builtin_fabsf(x); }
SG_INLINE double magnitude(double x) { return __builtin_fabs(x); }

// The polynomial with `Count` coefficients from `First`, in pairs, which halves the longest chain.
template <int First = 0, class T, int Count> SG_INLINE T polynomial(T x, const T (&c)[Count]) {
  if constexpr (First == Count - 1) {
    return c[First];
  } else {
    const T pair = multiply_add(x, c[First + 1], c[First]);
    if constexpr (First == Count - 2) return pair;
    else return multiply_add(x * x, polynomial<First + 2>(x, c), pair);
  }
}

// e^x as 2^n (1 + fraction), with n from `near`: x itself, or a bound on it.
template <class T, int Offset> struct Exponential {
  using F = Format<T>;
  using Bits = typename F::Bits;

  Bits biased;  // Its lowest bits hold n + Offset + bias.
  T fraction;

  SG_INLINE Exponential(T x, T near) {
    constexpr T rounder = (Bits(3) << (F::fraction_bits - 1)) + F::bias + Offset;
    const T rounded = multiply_add(near, T(1.4426950408889634), rounder), n = rounded - rounder;
    const T r = multiply_add(n, -F::ln2_low, multiply_add(n, -F::ln2_high, x));
    biased = __builtin_bit_cast(Bits, rounded);
    fraction = multiply_add(r * r, polynomial(r, F::exp), r);
  }

  static SG_INLINE T power(Bits exponent) {
    return __builtin_bit_cast(T, Bits(exponent << F::fraction_bits));
  }
  // 2^(n + Offset), which must be a normal number.
  SG_INLINE T scale() const { return power(biased); }
};

// The lesser of x and a positive bound, or either for NaN. Integers take one instruction for that.
SG_INLINE float at_most(float x, float bound) {
  const int32_t bits = __builtin_bit_cast(int32_t, x), most = __builtin_bit_cast(int32_t, bound);
  return __builtin_bit_cast(float, bits < most ? bits : most);
}
SG_INLINE double at_most(double x, double bound) { return x < bound ? x : bound; }

// A positive normal number as 2^n mantissa, with the mantissa between sqrt(1/2) and sqrt(2).
template <class T> struct Logarithm {
  using F = Format<T>;
  using Bits = typename F::Bits;
  static constexpr Bits one = Bits(F::bias) << F::fraction_bits;

  Bits exponent;  // The bits of 2^n.
  T n, mantissa;

  SG_INLINE explicit Logarithm(T x) {
    constexpr T counter = Bits(1) << F::fraction_bits;  // Its last place is worth 1.
    const Bits bits = __builtin_bit_cast(Bits, x), root = __builtin_bit_cast(Bits, T(0.70710678));
    const Bits biased = (bits + (one - root)) >> F::fraction_bits;
    exponent = biased << F::fraction_bits;
    n = __builtin_bit_cast(T, biased | __builtin_bit_cast(Bits, counter)) - (counter + F::bias);
    mantissa = __builtin_bit_cast(T, bits - exponent + one);
  }

  // 2^-n, for an n below the bias.
  SG_INLINE T inverse_scale() const { return __builtin_bit_cast(T, 2 * one - exponent); }

  // log(2^n (1 + f)). With s = f / (2 + f), log(1 + f) is 2 atanh(s), and 2 s is f - s f.
  static SG_INLINE T of(T n, T f) {
    const T s = f / (2 + f), rest = multiply_add(s * s, polynomial(s * s, F::log), -f);
    return multiply_add(n, F::ln2_high, multiply_add(s, rest, n * F::ln2_low) + f);
  }

  // `result` if `x` is positive and finite.
  static SG_INLINE T within_domain(T x, T result) {
    const T outside = x == 0 ? -infinity() : not_a_number();
    return x > 0 ? (x < infinity() ? result : x) : outside;
  }
};

// In two halves, the scale reaches subnormal results and infinity.
template <class T> SG_INLINE T exp(T x) {
  using F = Format<T>;
  const Exponential<T, F::bias> parts(x, at_most(x, F::overflow));
  const T half = parts.power(parts.biased >> 1),
          rest = parts.power(parts.biased - (parts.biased >> 1));
  const T result = multiply_add(parts.fraction, half, half) * rest;
  return x < F::underflow ? 0 : result;
}

// e^-|x|, which needs fewer steps.
template <class T> SG_INLINE T decay(T x) {
  const T exponent = -magnitude(x);
  const Exponential<T, 64> parts(exponent, exponent);
  const T result = multiply_add(parts.fraction, parts.scale(), parts.scale()) * T(0x1p-64);
  return exponent < Format<T>::underflow ? 0 : result;
}

// It takes half the scale, since the whole could overflow where the result does not.
template <class T> SG_INLINE T expm1(T x) {
  using F = Format<T>;
  const Exponential<T, -1> parts(x, at_most(x, F::overflow));
  const T result = 2 * multiply_add(parts.fraction, parts.scale(), parts.scale() - T(0.5));
  return x < -F::saturation ? -1 : x * x == 0 ? x : result;
}

template <class T> SG_INLINE T tanh(T x) {
  constexpr T largest = Format<T>::saturation + 1;
  const T twice = 2 * magnitude(x), bounded = twice > largest ? largest : twice;
  const Exponential<T, 0> parts(bounded, bounded);
  const T rise = multiply_add(parts.fraction, parts.scale(), parts.scale() - 1);
  if constexpr (sizeof(T) == 4) return __builtin_copysignf(rise / (rise + 2), x);
  else return __builtin_copysign(rise / (rise + 2), x);
}

template <class T> SG_INLINE T log(T x) {
  using F = Format<T>;
  const bool is_tiny = x < T(0x1p-100);  // Scaling these makes them normal.
  const Logarithm<T> parts(x * (is_tiny ? T(uint64_t(1) << F::fraction_bits) : 1));
  const T n = parts.n - (is_tiny ? T(F::fraction_bits) : 0);
  return parts.within_domain(x, parts.of(n, parts.mantissa - 1));
}

// For an x above -1 and below 2^100, or NaN. Unlike the mantissa of 1 + x, its `f` is not rounded.
template <class T> SG_INLINE T moderate_log1p(T x) {
  const Logarithm<T> parts(1 + x);
  return parts.of(parts.n, multiply_add(x, parts.inverse_scale(), parts.inverse_scale() - 1));
}

template <class T> SG_INLINE T log1p(T x) {
  const Logarithm<T> parts(1 + x);
  const T exact = multiply_add(x, parts.inverse_scale(), parts.inverse_scale() - 1);
  const T result = parts.of(parts.n, x > T(0x1p100) ? parts.mantissa - 1 : exact);
  return x == 0 ? x : parts.within_domain(1 + x, result);
}

}  // namespace series

SG_INLINE float exp(float x) { return series::exp(x); }
SG_INLINE double exp(double x) { return series::exp(x); }
SG_INLINE float expm1(float x) { return series::expm1(x); }
SG_INLINE double expm1(double x) { return series::expm1(x); }
SG_INLINE float log(float x) { return series::log(x); }
SG_INLINE double log(double x) { return series::log(x); }
SG_INLINE float log1p(float x) { return series::log1p(x); }
SG_INLINE double log1p(double x) { return series::log1p(x); }
SG_INLINE float tanh(float x) { return series::tanh(x); }
SG_INLINE double tanh(double x) { return series::tanh(x); }
using series::decay;
using series::moderate_log1p;

}  // namespace sg::scalar
