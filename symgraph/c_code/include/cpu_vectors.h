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

#ifdef __aarch64__
constexpr int vector_registers = 32;
#else
constexpr int vector_registers = vector_bytes == 64 ? 32 : 16;
#endif

template <class T, int Bytes> struct VectorOf {
  typedef T Type __attribute__((vector_size(Bytes)));
  typedef T Unaligned __attribute__((vector_size(Bytes), aligned(sizeof(T))));
};
template <class T, int Bytes = vector_bytes> using Vector = typename VectorOf<T, Bytes>::Type;
template <class T> constexpr int vector_lanes = vector_bytes / sizeof(T);

// Neither needs an aligned address. Unlike memcpy, they tell the compiler that only a `T` changes.
template <class T, int Bytes = vector_bytes> SG_INLINE Vector<T, Bytes> load_vector(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T, Bytes>::Unaligned*>(from);
}
template <class T, int Bytes = vector_bytes>
SG_INLINE void store_vector(T* to, Vector<T, Bytes> vector) {
  *reinterpret_cast<typename VectorOf<T, Bytes>::Unaligned*>(to) = vector;
}

}  // namespace sg
