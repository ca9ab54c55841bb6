// Vectors of probabilities with an exponent of their own, for long products on the CPU.
//
// They have the range of logarithms, but a sum takes no logarithm or exponential, and the rounding
// error stays relative however small they become, as long as the exponent is exact.
#pragma once

#include "arithmetic.h"
#include "cpu_vectors.h"
#include "probability.h"
#include "windows.h"

namespace sg::nn {

constexpr double log_of_four = 1.3862943611198906;

template <class T> SG_INLINE Vector<T> broadcast(T value) { return value - Vector<T>(); }

template <class T> SG_INLINE Vector<T> exp_of_lanes(Vector<T> exponents) {
  constexpr int count = vector_lanes<T>;
  T lanes[count];
  store_vector(lanes, exponents);
#pragma omp simd simdlen(count)
  for (int lane = 0; lane < count; lane++) lanes[lane] = scalar::exp(lanes[lane]);
  return load_vector(lanes);
}

// mantissa * 4^exponent. In base 2, the exponent of the least logarithms would overflow.
template <class R> struct Probabilities {
  using Format = FloatFormat<R>;
  using Bits = Vector<typename Format::Bits>;

  // Positive. It drifts from 1 by a few bits with each operation until it is normalized.
  Vector<R> mantissa;
  Vector<R> exponent;  // A multiple of 1/2, or -inf for 0.

  // The last place of this number is worth 1/2, and exponents below it are exact.
  static constexpr R exact_range = typename Format::Bits(1) << (Format::fraction_bits - 1);
  // An exponent far beyond a mantissa's drift, but short of the subnormal numbers, which are slow.
  static constexpr R negligible = sizeof(R) == 4 ? -40 : -400;

  static SG_INLINE Probabilities all(R mantissa, R exponent) {
    return {broadcast(mantissa), broadcast(exponent)};
  }

  // exp(values[lane] - top). The difference is reduced in double, so that a large one loses
  // nothing.
  template <class T> static SG_INLINE Probabilities from_logarithms(const T* values, double top) {
    constexpr int count = vector_lanes<R>;
    R wholes[count], rests[count];
#pragma omp simd simdlen(count)
    for (int lane = 0; lane < count; lane++) {
      const double gap = values[lane] - top, whole = scalar::rint(gap * (1 / log_of_four));
      wholes[lane] = whole, rests[lane] = gap - whole * log_of_four;
    }
    const Vector<R> rest = load_vector(rests);  // It has no digits left if the gap is huge.
    return {exp_of_lanes<R>(rest * rest < 1 ? rest : 0), load_vector(wholes)};
  }

  // For shares of a whole, which rounding must not take beyond 1.
  SG_INLINE Vector<R> fractions() const {
    const Vector<R> bounded = least(exponent, broadcast(-negligible));
    const Vector<R> power = exponent > negligible ? power_of_four(bounded) : 0;
    return least(mantissa * power, broadcast<R>(1));
  }

  SG_INLINE Probabilities normalized() const {
    const Bits biased = Bits(mantissa) >> Format::fraction_bits | Bits(broadcast(exact_range));
    const Vector<R> excess = Vector<R>(biased) - offset;
    return {mantissa * power_of_four(-excess), exponent + excess};
  }

  SG_INLINE Probabilities operator*(const Probabilities& other) const {
    return {mantissa * other.mantissa, exponent + other.exponent};
  }

  // The bound on the gap also replaces the NaN between two zeros.
  SG_INLINE Probabilities operator+(const Probabilities& other) const {
    const Vector<R> gap = exponent - other.exponent;
    const Vector<R> drop = Vector<R>(Bits(gap) | Bits(broadcast<R>(-0.)));
    const Vector<R> weight = power_of_four(greatest(drop, broadcast(negligible)));
    const auto is_less = gap < 0;
    return {(is_less ? other.mantissa : mantissa) + (is_less ? mantissa : other.mantissa) * weight,
            greatest(exponent, other.exponent)};
  }

 private:
  static constexpr R offset = exact_range + Format::bias / R(2);

  // The addition leaves the result's biased exponent in the lowest bits.
  static SG_INLINE Vector<R> power_of_four(Vector<R> exponent) {
    return Vector<R>(Bits(exponent + offset) << Format::fraction_bits);
  }
};

// The mantissas and the exponents in arrays of their own, so that a vector can start anywhere.
template <class R> struct ProbabilityRow {
  R *mantissas, *exponents;

  SG_INLINE Probabilities<R> load(int64_t first) const {
    return {load_vector(mantissas + first), load_vector(exponents + first)};
  }
  SG_INLINE void store(int64_t first, const Probabilities<R>& values) const {
    store_vector(mantissas + first, values.mantissa);
    store_vector(exponents + first, values.exponent);
  }
  SG_INLINE Probabilities<R> repeated(int64_t index) const {
    return Probabilities<R>::all(mantissas[index], exponents[index]);
  }
};

}  // namespace sg::nn
