// The operands of fused attention, for the host and for kernels.
#pragma once

#include "symgraph_common.h"

namespace sg::nn {

constexpr int widest_head = 256;

// An array of (samples, length, heads, width), which may be some of the heads of a larger one.
template <class T> struct Heads {
  T* data;
  int64_t length, stored_heads, width;

  SG_INLINE T* row(int64_t sample, int64_t head, int64_t position) const {
    return data + ((sample * length + position) * stored_heads + head) * width;
  }
};

template <class T> struct AttentionOperands {
  Heads<T> q, k, v;
};

// An array of (samples, heads, queries, keys) that is added to the scores. Either of the first two
// sizes may be 1, and both are 0 if there is none.
template <class T> struct Bias {
  const T* data;
  int64_t samples, heads;

  SG_INLINE bool exists() const { return samples > 0; }
};

template <class T> struct Attention : AttentionOperands<T> {
  int64_t samples, heads;
  bool is_causal;
  float scale;
  Bias<T> bias;
  Heads<T> output;
  float* log_totals;  // (samples, heads, queries): the logarithm of each softmax's denominator.

  SG_INLINE int64_t queries() const { return this->q.length; }
  SG_INLINE int64_t keys() const { return this->k.length; }
  SG_INLINE int64_t query_rows() const { return samples * heads * queries(); }
  SG_INLINE int64_t key_rows() const { return samples * heads * keys(); }
};

template <class T> struct AttentionGradient {
  Heads<T> seed;
  AttentionOperands<T> by;
};

}  // namespace sg::nn
