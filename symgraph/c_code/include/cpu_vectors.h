// The processor's vectors, in the compilers' portable form. immintrin.h takes too long to include.
#pragma once

#include "symgraph_common.h"

namespace sg {

// Tests define SG_VECTOR_BYTES, to run the code of other processors.
#if defined(SG_VECTOR_BYTES)
constexpr int vector_bytes = SG_VECTOR_BYTES;
#elif defined(__AVX512F__)
constexpr int vector_bytes = 64;
#elif defined(__AVX__)
constexpr int vector_bytes = 32;
#else
constexpr int vector_bytes = 16;
#endif

template <class T, int Bytes> struct VectorOf {
  typedef T Type __attribute__((vector_size(Bytes)));
};
template <class T, int Bytes = vector_bytes> using Vector = typename VectorOf<T, Bytes>::Type;
template <class T> constexpr int vector_lanes = vector_bytes / sizeof(T);

// Neither needs an aligned address.
template <class T> SG_INLINE Vector<T> load_vector(const T* from) {
  Vector<T> vector;
  __builtin_memcpy(&vector, from, sizeof vector);
  return vector;
}
template <class T> SG_INLINE void store_vector(T* to, Vector<T> vector) {
  __builtin_memcpy(to, &vector, sizeof vector);
}

}  // namespace sg
