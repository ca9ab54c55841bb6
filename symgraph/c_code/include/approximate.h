// Functions of a float by the GPU's approximate instructions, at a third of the exact ones' cost.
// Their relative error is below 2e-5, and results below the least normal number are 0.
#pragma once

#include "arithmetic.h"

namespace sg::scalar::approximate {

SG_INLINE float exp(float x) {
  float power = multiply(x, 1.44269504f);
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
  return power;
#else
  return exp2(power);
#endif
}

SG_INLINE float reciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1 / x;
#endif
}

SG_INLINE float sigmoid(float x) { return reciprocal(1 + exp(-x)); }

// The polynomial is a minimax fit of erfc(x) * exp(x * x) / t, to 9e-7. A gradient in the same
// kernel shares the exponential.
SG_INLINE float erfc(float x) {
  const float t = reciprocal(fma(fabs(x), 0.51f, 1.0f));
  float sum = fma(0.094351383f, t, -0.358628727f);
  sum = fma(sum, t, 0.357760597f);
  sum = fma(sum, t, 0.0555215973f);
  sum = fma(sum, t, 0.278896212f);
  sum = fma(sum, t, 0.284183064f);
  sum = fma(sum, t, 0.287915343f);
  const float tail = multiply(multiply(sum, t), exp(-multiply(x, x)));
  return x < 0 ? 2 - tail : tail;
}

}  // namespace sg::scalar::approximate
