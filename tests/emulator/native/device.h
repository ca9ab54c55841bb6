// What NVRTC has built in. It includes no system header, which keeps compiling fast.
#pragma once

#include "kernel_interface.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition) ((condition) ? void() : ::emulator::fail("false: " #condition))
#define threadIdx (::emulator::thread_index)
#define blockIdx (::emulator::block_index)
#define blockDim (::emulator::block_size)
#define gridDim (::emulator::grid_size)

using size_t = unsigned long;
using ptrdiff_t = long;
constexpr int warpSize = 32;

namespace emulator {

template <class T> struct Same {
  using Type = T;
};
template <class T> using Like = typename Same<T>::Type;  // Takes no part in deduction.

template <auto kernel, class = decltype(kernel)> struct Caller;
template <auto kernel, class... Parameters> struct Caller<kernel, void (*)(Parameters...)> {
  static_assert((0 + ... + sizeof(Parameters)) <= 4096, "more than 4 KB of parameters");
  static constexpr unsigned bytes[] = {sizeof(Parameters)..., 0};

  static void run(void** arguments) {
    struct InOrder {  // Only braces evaluate from left to right.
      InOrder(const Parameters&... values) { kernel(values...); }
    };
    InOrder{*static_cast<Parameters*>(*arguments++)...};
  }
};

template <auto kernel> constexpr Entry entry_for(unsigned most_threads = 1024, unsigned = 0) {
  return {Caller<kernel>::run, Caller<kernel>::bytes, most_threads};
}

template <class To, class From> __forceinline__ To bits_as(From from) {
  To to{};
  __builtin_memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
  return to;
}

template <class T> T shuffle(const char* name, unsigned mask, T value, int source, int width) {
  static_assert(sizeof(T) <= 8, "a shuffle moves at most 8 bytes");
  if (width < 1 || width > 32 || (width & (width - 1))) fail("%s has a width of %d", name, width);
  return bits_as<T>(meet_lanes(name, mask, bits_as<unsigned long long>(value))[source]);
}

template <class T, class Combine>
T fold(const char* name, unsigned mask, T value, T total, Combine combine) {
  const auto* values = meet_lanes(name, mask, value);
  for (int other = 0; other < 32; other++)
    if (mask >> other & 1) total = combine(total, T(values[other]));
  return total;
}

inline unsigned lanes_with(const char* name, unsigned mask, unsigned long long value,
                           unsigned long long wanted) {
  const auto* values = meet_lanes(name, mask, value);
  unsigned found = 0;
  for (int other = 0; other < 32; other++) found |= unsigned(values[other] == wanted) << other;
  return found & mask;
}

}  // namespace emulator

// clang-format off

#define VECTORS_(T, name)                                                                          \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                              \
  struct name##3 { T x, y, z; };                                                                  \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };                   \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                                      \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS_(float, float) VECTORS_(double, double) VECTORS_(int, int) VECTORS_(unsigned, uint)
VECTORS_(short, short) VECTORS_(unsigned short, ushort) VECTORS_(signed char, char)
VECTORS_(unsigned char, uchar) VECTORS_(long long, longlong) VECTORS_(unsigned long long, ulonglong)

// Mathematics. The fast intrinsics are as exact as the others here.
#define LIBM_(name, parameters, arguments)                                                         \
  extern "C" float name##f(parameters(float)) noexcept;                                           \
  extern "C" double name(parameters(double)) noexcept;                                            \
  inline float name(parameters(float)) { return name##f arguments; }
#define ONE_(T) T a
#define TWO_(T) T a, T b
#define THREE_(T) T a, T b, T c
#define SCALED_(T) T a, int b
#define UNARY_(name) LIBM_(name, ONE_, (a))
#define BINARY_(name) LIBM_(name, TWO_, (a, b))
UNARY_(fabs) UNARY_(floor) UNARY_(ceil) UNARY_(trunc) UNARY_(rint) UNARY_(round) UNARY_(sqrt) UNARY_(cbrt)
UNARY_(exp) UNARY_(exp2) UNARY_(expm1) UNARY_(log) UNARY_(log2) UNARY_(log10) UNARY_(log1p) UNARY_(erf)
UNARY_(erfc) UNARY_(sin) UNARY_(cos) UNARY_(tan) UNARY_(asin) UNARY_(acos) UNARY_(atan) UNARY_(sinh)
UNARY_(cosh) UNARY_(tanh) UNARY_(asinh) UNARY_(acosh) UNARY_(atanh) UNARY_(lgamma) UNARY_(tgamma) UNARY_(logb)
BINARY_(pow) BINARY_(fmod) BINARY_(atan2) BINARY_(hypot) BINARY_(copysign) BINARY_(fmin) BINARY_(fmax)
LIBM_(fma, THREE_, (a, b, c)) LIBM_(ldexp, SCALED_, (a, b)) LIBM_(scalbn, SCALED_, (a, b))
#define ROUNDED_(T, letter)                                                                        \
  inline T __##letter##add_rn(T a, T b) { return a + b; }                                         \
  inline T __##letter##sub_rn(T a, T b) { return a - b; }                                         \
  inline T __##letter##mul_rn(T a, T b) { return a * b; }                                         \
  inline T __##letter##div_rn(T a, T b) { return a / b; }                                         \
  inline T __##letter##rcp_rn(T a) { return 1 / a; }                                              \
  inline T __##letter##sqrt_rn(T a) { return sqrt(a); }                                           \
  inline T rsqrt(T a) { return 1 / sqrt(a); }                                                     \
  inline bool isnan(T a) { return a != a; }                                                       \
  inline bool isinf(T a) { return __builtin_isinf(a); }                                           \
  inline bool isfinite(T a) { return __builtin_isfinite(a); }                                     \
  inline T min(T a, T b) { return fmin(a, b); }                                                   \
  inline T max(T a, T b) { return fmax(a, b); }
ROUNDED_(float, f) ROUNDED_(double, d)
constexpr auto __expf = expf, __exp2f = exp2f, __logf = logf, __log2f = log2f, __tanhf = tanhf;
constexpr auto __sinf = sinf, __cosf = cosf;
constexpr auto __fmaf_rn = fmaf;
constexpr auto __fdividef = __fdiv_rn;
inline float rsqrtf(float a) { return rsqrt(a); }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }
template <class A, class B> auto min(A a, B b) { return a < b ? +a : +b; }
template <class A, class B> auto max(A a, B b) { return a > b ? +a : +b; }
template <class T> T abs(T a) { return a < 0 ? -a : a; }

// Bits.
#define BITS_AS_(name, To, From) inline To name(From a) { return emulator::bits_as<To>(a); }
BITS_AS_(__int_as_float, float, int) BITS_AS_(__uint_as_float, float, unsigned)
BITS_AS_(__float_as_int, int, float) BITS_AS_(__float_as_uint, unsigned, float)
BITS_AS_(__longlong_as_double, double, long long) BITS_AS_(__double_as_longlong, long long, double)
inline int __double2hiint(double a) { return __double_as_longlong(a) >> 32; }
inline int __double2loint(double a) { return __double_as_longlong(a); }
inline double __hiloint2double(unsigned high, unsigned low) { return __longlong_as_double(1ull * high << 32 | low); }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t(a) * b >> 64; }
inline int __popc(unsigned a) { return __builtin_popcount(a); }
inline int __popcll(unsigned long long a) { return __builtin_popcountll(a); }
inline int __ffs(int a) { return __builtin_ffs(a); }
inline int __clz(int a) { return a ? __builtin_clz(a) : 32; }
inline int __clzll(long long a) { return a ? __builtin_clzll(a) : 64; }

// Memory. One thread runs at a time, so every access is atomic and needs no fence.
#define LOAD_(name) template <class T> T name(const T* place) { return *place; }
#define STORE_(name) template <class T> void name(T* place, emulator::Like<T> value) { *place = value; }
#define ATOMIC_(name, result)                                                                      \
  template <class T> T name(T* place, emulator::Like<T> value) {                                  \
    const T old = *place;                                                                         \
    return *place = result, old;                                                                  \
  }
LOAD_(__ldg) LOAD_(__ldca) LOAD_(__ldcg) LOAD_(__ldcs) LOAD_(__ldcv) STORE_(__stcg) STORE_(__stcs) STORE_(__stwt)
ATOMIC_(atomicAdd, old + value) ATOMIC_(atomicSub, old - value) ATOMIC_(atomicExch, value)
ATOMIC_(atomicMin, min(old, value)) ATOMIC_(atomicMax, max(old, value)) ATOMIC_(atomicAnd, old & value)
ATOMIC_(atomicOr, old | value) ATOMIC_(atomicXor, old ^ value) ATOMIC_(atomicInc, old >= value ? 0 : old + 1)
template <class T> T atomicCAS(T* place, emulator::Like<T> expected, emulator::Like<T> value) {
  return *place == expected ? atomicExch(place, value) : *place;
}
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __trap() { emulator::fail("__trap was called"); }
extern "C" int printf(const char*, ...);
extern "C" void* memcpy(void*, const void*, size_t) noexcept;
extern "C" void* memset(void*, int, size_t) noexcept;

// Threads together.
#define BARRIER_(name, result)                                                                     \
  inline int name(int vote, int line = __builtin_LINE()) { return result; }
BARRIER_(__syncthreads_count, emulator::meet_block(line, vote))
BARRIER_(__syncthreads_or, emulator::meet_block(line, vote) > 0)
BARRIER_(__syncthreads_and, emulator::meet_block(line, !vote) == 0)
inline void __syncthreads(int line = __builtin_LINE()) { emulator::meet_block(line, false); }
inline void __syncwarp(unsigned mask = ~0u) { emulator::meet_lanes("__syncwarp", mask, 0); }
#define SHUFFLE_(name, source)                                                                     \
  template <class T> auto name(unsigned mask, T value, int by, int width = 32) {                  \
    const int lane = emulator::lane, first = lane & -width, last = first + width - 1;             \
    return by &= 31, emulator::shuffle(#name, mask, +value, source, width);                       \
  }
SHUFFLE_(__shfl_sync, first + (by & (width - 1)))
SHUFFLE_(__shfl_up_sync, lane - by < first ? lane : lane - by)
SHUFFLE_(__shfl_down_sync, lane + by > last ? lane : lane + by)
SHUFFLE_(__shfl_xor_sync, (lane ^ by) > last ? lane : lane ^ by)
inline unsigned __ballot_sync(unsigned mask, int vote) { return emulator::lanes_with("a vote", mask, !!vote, 1); }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) == mask; }
template <class T> unsigned __match_any_sync(unsigned mask, T value) {
  const auto bits = emulator::bits_as<unsigned long long>(value);
  return emulator::lanes_with("a match", mask, bits, bits);
}
template <class T> unsigned __match_all_sync(unsigned mask, T value, int* are_same) {
  return (*are_same = __match_any_sync(mask, value) == mask) ? mask : 0;
}
#define REDUCE_(name, start, result)                                                               \
  template <class T> T name(unsigned mask, T value) {                                             \
    static_assert(sizeof(T) == 4 && T(0.5) == 0, #name " takes 32-bit integers");                 \
    return emulator::fold<T>(#name, mask, value, start, [](T a, T b) { return result; });         \
  }
REDUCE_(__reduce_add_sync, 0, a + b) REDUCE_(__reduce_min_sync, value, min(a, b))
REDUCE_(__reduce_max_sync, value, max(a, b)) REDUCE_(__reduce_and_sync, value, a & b)
REDUCE_(__reduce_or_sync, 0, a | b) REDUCE_(__reduce_xor_sync, 0, a ^ b)

