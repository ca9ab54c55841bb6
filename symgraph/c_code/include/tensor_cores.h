// The instructions that feed and run tensor cores in TF32. GPUs without them get plain equivalents.
#pragma once

#include "symgraph_common.h"

namespace sg {

// A warp holds a matrix in fragments. Lane 4 * g + t has these (row, column) entries:
struct LeftFragment {  // Of 16 x 8: (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4).
  float values[4];
};
struct RightFragment {  // Of 8 x 8: (t, g), (t + 4, g).
  float values[2];
};
struct SumFragment {  // Of 16 x 8: (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1).
  float values[4];
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800

// Tensor cores cut off the low bits, which would shrink every product.
SG_INLINE float rounded_to_tf32(float value) {
  unsigned bits;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#endif
  return __uint_as_float(bits);
}

SG_INLINE void multiply_add(const LeftFragment& left, const RightFragment& right,
                            SumFragment& sum) {
  const auto bits = [](float value) { return __float_as_uint(value); };
  const float *a = left.values, *b = right.values;
  float* c = sum.values;
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(bits(a[0])), "r"(bits(a[1])), "r"(bits(a[2])), "r"(bits(a[3])), "r"(bits(b[0])),
        "r"(bits(b[1])));
}

// Each lane points at four entries in shared memory: of row `lane % 16`, from `lane / 16 * 4` on.
SG_INLINE LeftFragment load_left(const float* entries) {
  LeftFragment left;
  float* a = left.values;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=f"(a[0]), "=f"(a[1]), "=f"(a[2]), "=f"(a[3])
               : "r"(unsigned(__cvta_generic_to_shared(entries))));
  return left;
}

// Starts to copy four floats to shared memory, or to write zeros there.
SG_INLINE void start_copy(float* to, const float* from, bool is_zero) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(unsigned(__cvta_generic_to_shared(to))), "l"(from), "r"(is_zero ? 0 : 16));
}

SG_INLINE void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

#else

SG_INLINE float rounded_to_tf32(float value) {
  return value != value ? value : bit_cast<float>((bit_cast<unsigned>(value) + 0x1000) & ~0x1fffu);
}

SG_INLINE void multiply_add(const LeftFragment& left, const RightFragment& right,
                            SumFragment& sum) {
  const auto from_lane = [](const float* pair, int lane) {
    return bit_cast<float2>(__shfl_sync(~0u, bit_cast<uint64_t>(float2{pair[0], pair[1]}), lane));
  };
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (int k = 0; k < 4; k++) {
    const float2 low = from_lane(left.values, 4 * g + k),
                 high = from_lane(left.values + 2, 4 * g + k);
    for (int column = 0; column < 2; column++) {
      const float2 b = from_lane(right.values, 4 * (2 * t + column) + k);
      sum.values[column] += low.x * b.x + high.x * b.y;
      sum.values[2 + column] += low.y * b.x + high.y * b.y;
    }
  }
}

SG_INLINE LeftFragment load_left(const float* entries) {
  LeftFragment left;
  for (int i = 0; i < 4; i++) {
    const uint64_t row = __shfl_sync(~0u, uint64_t(entries), 8 * i + threadIdx.x % 32 / 4);
    left.values[i] = reinterpret_cast<const float*>(row)[threadIdx.x % 4];
  }
  return left;
}

SG_INLINE void start_copy(float* to, const float* from, bool is_zero) {
  for (int i = 0; i < 4; i++) to[i] = is_zero ? 0 : from[i];
}

SG_INLINE void finish_copies() {}

#endif

}  // namespace sg
