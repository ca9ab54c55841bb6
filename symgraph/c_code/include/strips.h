// Folds a strip of a row on the CPU. The order of its terms depends only on their number.
#pragma once

#include "reduce.h"

namespace sg::scalar {

// A strip is short, so its float32 sum needs no more precision than the terms have.
struct ShortSum {
  using Total = float;
  static SG_INLINE float combine(float a, float b) { return a + b; }
};
template <class Combiner> struct WithinStrip : Combiner {};
template <> struct WithinStrip<Sum<float>> : ShortSum {};

// Adds the upper half of the first `Count` lanes to the lower, until `Left` are left.
template <class Within, int Count, int Left, class Total> SG_INLINE void halve(Total* lanes) {
  if constexpr (Count > Left) {
#pragma omp simd
    for (int lane = 0; lane < Count / 2; lane++)
      lanes[lane] = Within::combine(lanes[lane], lanes[lane + Count / 2]);
    halve<Within, Count / 2, Left>(lanes);
  }
}

// For a `count` that is a positive multiple of `Lanes`.
template <class Combiner, int Lanes, class T>
__attribute__((noinline)) auto fold_in_lanes(const T* terms, int64_t count) {
  using Within = WithinStrip<Combiner>;
  typename Within::Total lanes[Lanes];
#pragma omp simd
  for (int lane = 0; lane < Lanes; lane++) lanes[lane] = terms[lane];
  for (int64_t start = Lanes; start < count; start += Lanes)
#pragma omp simd
    for (int lane = 0; lane < Lanes; lane++)
      lanes[lane] = Within::combine(lanes[lane], terms[start + lane]);
  halve<Within, Lanes, 1>(lanes);
  return lanes[0];
}

template <class Combiner, class T>
SG_INLINE void fold_strip(typename Combiner::Total& total, const T* terms, int64_t count) {
  constexpr int many = 32, few = 8;  // Many lanes are several vectors, which hides their latency.
  const int64_t in_many = count & -many, in_few = count & -few;
  if (in_many) total = Combiner::combine(total, fold_in_lanes<Combiner, many>(terms, in_many));
  if (in_few > in_many)
    total =
        Combiner::combine(total, fold_in_lanes<Combiner, few>(terms + in_many, in_few - in_many));
  for (int64_t i = 0; i < (count & (few - 1)); i++)
    total = Combiner::combine(total, terms[in_few + i]);
}

}  // namespace sg::scalar
