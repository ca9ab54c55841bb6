// Counter-based random numbers. ops/random_bits.py and ops/binomial.py do the same in NumPy.
#pragma once

#include "arithmetic.h"

namespace sg::scalar {

// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
// `lane` selects one of a block's four uint32_t or two uint64_t. Calls that differ only in it share
// their rounds once they are inlined.
template <class Word>
SG_INLINE Word philox(uint64_t key, uint64_t call, uint64_t block, uint32_t lane) {
  uint32_t a = block, b = block >> 32, c = call, d = call >> 32, low = key, high = key >> 32;
#ifdef __CUDA_ARCH__
#pragma unroll
#else
#pragma GCC unroll 10
#endif
  for (int round = 0; round < 10; ++round, low += 0x9E3779B9u, high += 0xBB67AE85u) {
    const uint64_t first = uint64_t(a) * 0xD2511F53u, second = uint64_t(c) * 0xCD9E8D57u;
    a = uint32_t(second >> 32) ^ b ^ low, b = second;
    c = uint32_t(first >> 32) ^ d ^ high, d = first;
  }
  if constexpr (sizeof(Word) == 8) return uint64_t(lane ? d : b) << 32 | (lane ? c : a);
  else return lane & 2 ? (lane & 1 ? d : c) : (lane & 1 ? b : a);
}

SG_INLINE double random_fraction(uint64_t key, uint64_t call, uint64_t block, uint32_t lane) {
  return (philox<uint64_t>(key, call, block, lane) >> 11) * 0x1p-53;
}

// The key with a number among those derived from `key`, which SplitMix64's finalizer scatters.
SG_INLINE uint64_t subkey(uint64_t key, uint64_t number) {
  key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9u;
  key = (key ^ key >> 27) * 0x94D049BB133111EBu;
  return (key ^ key >> 31) + number;
}

// Uniform below `span`, where 0 stands for 2^64. Words in the last, incomplete span are rejected.
SG_INLINE uint64_t random_below(uint64_t key, uint64_t call, uint64_t element, uint64_t span) {
  for (uint64_t attempt = 0;; ++attempt) {
    const uint64_t word = philox<uint64_t>(subkey(key, attempt), call, element, 0);
    const uint64_t rest = span ? word % span : word;
    if (word - rest <= 0 - span) return rest;
  }
}

// What Stirling's formula lacks of log(gamma(x)).
SG_INLINE double stirling_error(double x) {
  double sum = 0;
  for (; x < 12; ++x) sum += (x + 0.5) * log1p(1 / x) - 1;
  const double r = 1 / (x * x);
  return sum + (1.0 / 12 - (1.0 / 360 - (1.0 / 1260 - r / 1680) * r) * r) / x;
}

// log(gamma(x + d) / gamma(x)) - d * (log(x) - 1), which keeps its digits for a huge x.
SG_INLINE double gamma_growth(double x, double d) {
  return (x + d - 0.5) * log1p(d / x) + stirling_error(x + d) - stirling_error(x);
}

// For a mean below 10, at which 64 successes are less likely than 1e-29.
SG_INLINE int64_t binomial_by_inversion(double u, double n, double p) {
  double mass = exp(n * log1p(-p));
  int64_t k = 0;
  for (; u >= mass && k < n && k < 64; ++k) {
    u -= mass;
    mass *= (n - k) / (k + 1) * p / (1 - p);
  }
  return k;
}

// BTRS, from Hoermann, "The generation of binomial random variates" (1993), with his names.
// It works on the distance `d` from the mode, which a double holds exactly for any `n`.
SG_INLINE int64_t binomial_by_rejection(uint64_t key, uint64_t call, uint64_t element, int64_t n,
                                        double p) {
  const double mean = multiply(double(n), p), spread = sqrt(mean * (1 - p));
  const double b = 1.15 + multiply(2.53, spread), alpha = (2.83 + 5.1 / b) * spread;
  const double a = -0.0873 + multiply(0.0248, b) + multiply(0.01, p);
  const double mode = floor(mean + p), rest = double(n) - mode;
  const double slope = log(p * (rest + 1) / ((1 - p) * (mode + 1)));
  for (uint64_t attempt = 0;; ++attempt) {
    const double u = random_fraction(subkey(key, attempt), call, element, 0) - 0.5;
    const double v = random_fraction(subkey(key, attempt), call, element, 1), us = 0.5 - fabs(u);
    const double d = floor(multiply(2 * a / us + b, u) + (mean - mode + 0.5));
    if (d < -mode || d > rest) continue;
    if ((us >= 0.07 && v <= 0.92 - 4.2 / b) ||
        log(v * alpha / (a / (us * us) + b)) <=
            d * slope - gamma_growth(mode + 1, d) - gamma_growth(rest + 1, -d))
      return int64_t(mode) + int64_t(d);
  }
}

SG_LARGE int64_t random_binomial(uint64_t key, uint64_t call, uint64_t element, int64_t n,
                                 double p) {
  const double rarer = p > 0.5 ? 1 - p : p;
  const int64_t count =
      n * rarer >= 10
          ? binomial_by_rejection(key, call, element, n, rarer)
          : binomial_by_inversion(random_fraction(subkey(key, 0), call, element, 0), n, rarer);
  return p > 0.5 ? n - count : count;
}

}  // namespace sg::scalar
