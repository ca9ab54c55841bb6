// One sample of a CTC loss on the CPU, and its scratch memory.
#pragma once

#include "cpu_vectors.h"
#include "ctc.h"

namespace sg::nn {

// Rows of scratch memory are padded to whole vectors.
template <class T> SG_INLINE int64_t padded(int64_t size) {
  return (size + vector_lanes<T> - 1) & -vector_lanes<T>;
}

// The greatest of such a row. It skips NaN, and is never -inf.
template <class T> SG_INLINE T maximum_of(const T* row, int64_t size) {
  T top = sizeof(T) == 4 ? -__FLT_MAX__ : -__DBL_MAX__;
  Vector<T> tops = Vector<T>() + top;
  for (int64_t i = 0; i < size; i += vector_lanes<T>) tops = greatest(load_vector(row + i), tops);
  for (int lane = 0; lane < vector_lanes<T>; lane++) top = greatest(tops[lane], top);
  return top;
}

template <class T> struct CtcSample {
  int64_t frames, count, classes;  // There are `count` labels, and no fewer frames.
  int64_t frame_step;
  const T* logits;  // These two start at the sample's first frame.
  T* gradient;
  T scale;

  int64_t* symbols;        // The labels, and then the blank.
  T *own_logits, *shares;  // For each symbol, in the present frame.
  T* powers;               // For each class.
  void* lattice;

  SG_INLINE const T* logits_of(int64_t frame) const { return logits + frame * frame_step; }
  SG_INLINE T* gradient_of(int64_t frame) const { return gradient + frame * frame_step; }
  SG_INLINE int64_t row_size() const { return padded<T>(count + 1); }

  // Places the arrays from `address` on, and returns that of the lattice, which comes last.
  uintptr_t lay_out(uintptr_t address) {
    const auto place = [&](auto*& array, int64_t size) {
      array = reinterpret_cast<decltype(+array)>(address);
      address += padded<T>(size) * sizeof *array;
    };
    place(symbols, count + 1), place(own_logits, count + 1), place(shares, count + 1);
    place(powers, classes);
    lattice = reinterpret_cast<void*>(address);
    return address;
  }
};

}  // namespace sg::nn
