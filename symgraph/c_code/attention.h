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

// An array of (samples, heads, queries, keys) that is added to the scores. Any size may be 1.
template <class T> struct Bias {
  bool exists;
  const T* data;
  int64_t sizes[4];

  SG_INLINE float at(int64_t sample, int64_t head, int64_t query, int64_t key) const {
    const int64_t index[] = {sample, head, query, key};
    int64_t offset = 0;
    for (int axis = 0; axis < 4; axis++)
      offset = offset * sizes[axis] + (sizes[axis] == 1 ? 0 : index[axis]);
    return data[offset];
  }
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
