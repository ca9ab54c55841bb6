// The logarithm of the gamma function and its derivatives. gamma.py explains the formulas.
#pragma once

#include "arithmetic.h"

#ifndef __CUDACC_RTC__
extern "C" double lgamma_r(double, int*) noexcept;  // Plain lgamma writes to a global variable.
extern "C" float lgammaf_r(float, int*) noexcept;
#endif

namespace sg::scalar {

#ifdef __CUDACC_RTC__
SG_LARGE double gammaln(double x) { return ::lgamma(x); }
// lgammaf loses digits near the negative roots.
SG_LARGE float gammaln(float x) { return x < 0 ? float(gammaln(double(x))) : ::lgammaf(x); }
#else
SG_INLINE double gammaln(double x) {
  int sign;
  return lgamma_r(x, &sign);
}
SG_INLINE float gammaln(float x) {
  int sign;
  return lgammaf_r(x, &sign);
}
#endif

constexpr int bernoulli_count = 8;

// B(2 j), for j from 1.
SG_INLINE double bernoulli_number(int j) {
  constexpr double numbers[bernoulli_count] = {1. / 6,  -1. / 30,     1. / 42, -1. / 30,
                                               5. / 66, -691. / 2730, 7. / 6,  -3617. / 510};
  return numbers[j - 1];
}

SG_INLINE double positive_digamma(double x) {
  constexpr double root = 1.4616321449683622, root_rest = 9.549995429965697e-17;
  constexpr int shift = 10;
  const double a = x + shift, b = root + shift, u = 1 / (a * a), v = 1 / (b * b);
  double series = 0, slope = 0;
  for (int j = bernoulli_count; j > 0; j--) {
    series = series * v + bernoulli_number(j) / (2 * j);
    slope = slope * u + series;
  }
  const double distance = x - root - root_rest;
  double sum = distance / a * (0.5 / b + slope * v * (1 + b / a));
  for (int k = shift - 1; k >= 0; k--) sum += distance / (x + k) * (1 / (root + k));
  return x == infinity() ? x : sum + log1p(distance / b);
}

SG_LARGE double digamma(double x) {
  constexpr double pi = 3.141592653589793;
  const double positive = positive_digamma(x < 0 ? 1 - x : x);
  if (!(x < 0)) return x == 0 ? -1 / x : positive;
  const double rest = x - rint(x), from_half = copysign(0.5, rest) - rest;
  if (rest == 0) return infinity() - infinity();
  return positive - pi * (fabs(rest) > 0.25 ? tan(pi * from_half) : 1 / tan(pi * rest));
}
SG_INLINE float digamma(float x) { return digamma(double(x)); }

SG_INLINE double inverse_power(double x, int exponent) {
  double result = 1;
  for (x = 1 / x; exponent > 0; exponent--) result *= x;
  return result;
}

SG_LARGE double hurwitz_zeta(int s, double x) {
  double sum = 0;
  for (; x < 10 + 2 * s; x++) sum += inverse_power(x, s);
  double tail = 1. / (s - 1) + 0.5 / x, factor = 1. / (s - 1);
  for (int j = 1; j <= bernoulli_count; j++) {
    factor *= (s + 2. * j - 3) * (s + 2 * j - 2) / ((2 * j - 1) * (2 * j)) * (1 / (x * x));
    tail += bernoulli_number(j) * factor;
  }
  return sum + tail * inverse_power(x, s - 1);
}

SG_LARGE double polygamma(double order, double x) {
  const int s = int(order) + 1;
  const double parity = s % 2 ? -1 : 1;
  double scale = parity;
  for (int k = 2; k < s; k++) scale *= k;
  if (x > 0) return scale * hurwitz_zeta(s, x);
  const double rest = x - rint(x);
  const double periodic = hurwitz_zeta(s, fabs(rest)) + parity * hurwitz_zeta(s, 1 - fabs(rest));
  return scale * ((rest < 0 ? parity : 1) * periodic - parity * hurwitz_zeta(s, 1 - x));
}
SG_INLINE float polygamma(float order, float x) { return polygamma(double(order), double(x)); }

}  // namespace sg::scalar
