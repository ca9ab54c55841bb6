// What host code and device code share: element types, and reporting a fault in the data.
#pragma once

#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long uint64_t;
#define SG_INLINE __device__ __forceinline__
#else
#include <stddef.h>
#include <stdint.h>
#define SG_INLINE inline __attribute__((always_inline))
#endif

namespace sg {

template <class To, class From> SG_INLINE To bit_cast(From from) {
  union {
    From from;
    To to;
  } both = {from};
  return both.to;
}

#ifdef __CUDACC_RTC__
SG_INLINE float infinity() { return __int_as_float(0x7f800000); }
SG_INLINE float not_a_number() { return __int_as_float(0x7fc00000); }
#else
SG_INLINE float infinity() { return __builtin_inff(); }
SG_INLINE float not_a_number() { return __builtin_nanf(""); }
#endif

// IEEE half precision, for storage: arithmetic converts to float.
struct float16 {
  uint16_t bits;

  float16() = default;
#ifdef __CUDA_ARCH__
  SG_INLINE float16(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  SG_INLINE operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
#else
  SG_INLINE float16(float value) {
    const uint32_t word = bit_cast<uint32_t>(value), magnitude = word & 0x7fffffff;
    // Adding 0.5 makes the hardware round to a multiple of the least subnormal, 2^-24.
    const uint32_t small = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) - 0x3f000000;
    const uint32_t normal = (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
    const uint32_t large = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    bits = (word >> 16 & 0x8000) | (magnitude >= 0x47800000  ? large
                                    : magnitude < 0x38800000 ? small
                                                             : normal);
  }
  SG_INLINE operator float() const {
    const uint32_t magnitude = bits & 0x7fff, shifted = magnitude << 13;
    const uint32_t small = bit_cast<uint32_t>(int32_t(magnitude) * 0x1p-24f);
    const uint32_t rest = magnitude >= 0x7c00 ? shifted | 0x7f800000 : shifted + 0x38000000;
    return bit_cast<float>(uint32_t(bits & 0x8000) << 16 | (magnitude < 0x400 ? small : rest));
  }
#endif
};

// The upper half of a float, for storage too.
struct bfloat16 {
  uint16_t bits;

  bfloat16() = default;
  SG_INLINE bfloat16(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const uint32_t word = bit_cast<uint32_t>(value);
    bits = (value != value ? word | 0x400000 : word + 0x7fff + (word >> 16 & 1)) >> 16;
#endif
  }
  SG_INLINE operator float() const { return bit_cast<float>(uint32_t(bits) << 16); }
};

// The first fault since the record was cleared. While `id` is set, no update is committed.
struct FaultRecord {
  unsigned long long id;
  int64_t a, b;
};

// The remainder of an id by this is the `ErrorKind` of the fault.
constexpr int fault_kinds = 8;

// Reports bad data from inside a kernel or a parallel loop. Get one from `sg::fault`.
struct Fault {
  FaultRecord* record;
  unsigned long long id;

  // Fails the call. `a` and `b` fill the message. The caller must go on without doing harm.
  SG_INLINE void raise(int64_t a = 0, int64_t b = 0) const {
#ifdef __CUDACC_RTC__
    const bool is_first = atomicCAS(&record->id, 0ull, id) == 0;
#else
    const bool is_first = __sync_bool_compare_and_swap(&record->id, 0ull, id);
#endif
    if (is_first) record->a = a, record->b = b;
  }
};

}  // namespace sg
