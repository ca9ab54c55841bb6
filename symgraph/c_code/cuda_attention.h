// Attention for the sizes that cuDNN has no engine for. A warp takes one query or one key, and goes
// through those of the other kind.
#pragma once

#include "attention.h"
#include "cuda_loops.h"

namespace sg::nn {

// A row of one head, spread over the lanes of a warp.
struct HeadRow {
  static constexpr int count = widest_head / warp_lanes;
  float part[count] = {};

  HeadRow() = default;
  template <class T>
  SG_INLINE HeadRow(const Heads<T>& array, int64_t sample, int64_t head, int64_t position) {
    const T* const row = array.row(sample, head, position);
    for (int i = 0; i < count; i++)
      if (column(i) < array.width) part[i] = row[column(i)];
  }

  template <class T> SG_INLINE void store(float factor, const Heads<T>& array, int64_t sample,
                                          int64_t head, int64_t position) const {
    T* const row = array.row(sample, head, position);
    for (int i = 0; i < count; i++)
      if (column(i) < array.width) row[column(i)] = factor * part[i];
  }

  SG_INLINE float dot(const HeadRow& other) const {
    float total = 0;
    for (int i = 0; i < count; i++) total += part[i] * other.part[i];
    return warp_sum(total);
  }

  SG_INLINE void add(float factor, const HeadRow& other, float own_factor = 1) {
    for (int i = 0; i < count; i++) part[i] = own_factor * part[i] + factor * other.part[i];
  }

  static SG_INLINE int column(int i) { return i * warp_lanes + lane_index(); }
};

// Calls `work(row, sample, head, position)` for this warp's rows of (samples, heads, length).
template <class T, class Work>
SG_INLINE void for_own_rows(const Attention<T>& a, int64_t length, Work work) {
  for (int64_t row = warp_index(); row < a.samples * a.heads * length; row += warp_count())
    work(row, row / length / a.heads, row / length % a.heads, row % length);
}

template <class T> SG_INLINE int64_t keys_seen(const Attention<T>& a, int64_t query) {
  return a.is_causal && query < a.keys() ? query + 1 : a.keys();
}

template <class T> SG_INLINE float score(const Attention<T>& a, float product, int64_t sample,
                                         int64_t head, int64_t query, int64_t key) {
  if (!a.bias.exists()) return a.scale * product;
  const int64_t matrix = sample % a.bias.samples * a.bias.heads + head % a.bias.heads;
  return a.scale * product + a.bias.data[(matrix * a.queries() + query) * a.keys() + key];
}

template <class T> SG_INLINE void attend(const Attention<T>& a) {
  for_own_rows(a, a.queries(), [&](int64_t row, int64_t sample, int64_t head, int64_t query) {
    const HeadRow q(a.q, sample, head, query);
    HeadRow sum;
    float peak = -0x1.fffffep127f, total = 0;  // Finite, so that a hidden key weighs 0.
    for (int64_t key = 0; key < keys_seen(a, query); key++) {
      const float s = score(a, q.dot({a.k, sample, head, key}), sample, head, query, key);
      const float higher = s > peak ? s : peak;
      const float decay = expf(peak - higher), weight = expf(s - higher);
      sum.add(weight, {a.v, sample, head, key}, decay);
      total = decay * total + weight;
      peak = higher;
    }
    sum.store(total == 0 ? 0 : 1 / total, a.output, sample, head, query);
    if (lane_index() == 0) a.log_totals[row] = total == 0 ? 0 : peak + logf(total);
  });
}

// It leaves in `means` each query's weighted mean of the gradients by its weights.
template <class T>
SG_INLINE void query_gradient(const Attention<T>& a, const AttentionGradient<T>& g, float* means) {
  for_own_rows(a, a.queries(), [&](int64_t row, int64_t sample, int64_t head, int64_t query) {
    const HeadRow q(a.q, sample, head, query), seed(g.seed, sample, head, query);
    const float mean = seed.dot({a.output, sample, head, query});
    HeadRow by_q;
    for (int64_t key = 0; key < keys_seen(a, query); key++) {
      const HeadRow k(a.k, sample, head, key);
      const float weight = expf(score(a, q.dot(k), sample, head, query, key) - a.log_totals[row]);
      by_q.add(weight * (seed.dot({a.v, sample, head, key}) - mean), k);
    }
    by_q.store(a.scale, g.by.q, sample, head, query);
    if (lane_index() == 0) means[row] = mean;
  });
}

template <class T> SG_INLINE void key_gradients(const Attention<T>& a,
                                                const AttentionGradient<T>& g, const float* means) {
  for_own_rows(a, a.keys(), [&](int64_t, int64_t sample, int64_t head, int64_t key) {
    const HeadRow k(a.k, sample, head, key), v(a.v, sample, head, key);
    HeadRow by_k, by_v;
    for (int64_t query = a.is_causal ? key : 0; query < a.queries(); query++) {
      const int64_t row = (sample * a.heads + head) * a.queries() + query;
      const HeadRow q(a.q, sample, head, query), seed(g.seed, sample, head, query);
      const float weight = expf(score(a, q.dot(k), sample, head, query, key) - a.log_totals[row]);
      by_v.add(weight, seed);
      by_k.add(weight * (seed.dot(v) - means[row]), q);
    }
    by_k.store(a.scale, g.by.k, sample, head, key);
    by_v.store(1, g.by.v, sample, head, key);
  });
}

}  // namespace sg::nn
