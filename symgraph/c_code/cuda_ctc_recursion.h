// CTC's recursion over the frames, for one sample and direction.
//
// The frames must be taken one after the other, so that chain is kept free of everything else.
// A thread holds a pair of states in registers, and gets the label before its own by a shuffle.
// Each such warp has a second one that feeds it probabilities through shared memory, a round of
// steps at a time, and it runs one round behind the warp with the labels before its own.
//
// Backward is the same recursion over reversed labels and frames. Both lattices include each
// frame's own probability.
#pragma once

#include "cuda_ctc.h"
#include "cuda_loops.h"

namespace sg::nn {

// A sample's labels. Bad ones read as the blank, which keeps all accesses within a frame.
template <class Label> struct CtcLabels {
  const CtcShape& shape;
  const Label* given;

  SG_INLINE int64_t operator[](int64_t position) const {
    const int64_t symbol = given[position];
    return shape.is_label(symbol) ? symbol : shape.blank;
  }
};

// Loads and converts the probabilities of one pair. Steps past the last frame are certain to be
// blanks, so that all paths gather in the last blank.
template <class T> class PairFeeder {
  using P = Probability<T>;
  static constexpr int steps = CtcRound<T>::steps;

 public:
  // `border` is the lattice's column before this warp's labels, if no running warp has that label.
  SG_INLINE PairFeeder(const CtcWork<T>& work, const CtcSample& sample, int64_t n, bool is_backward,
                       const T* logits, int64_t symbol, const P* border)
      : frames_(sample.frames),
        columns_(sample.columns()),
        direction_(is_backward ? -1 : 1),
        border_column_(border) {
    const int64_t first_frame = is_backward ? frames_ - 1 : 0;
    next_logit_ = logits + work.shape.row(first_frame, n) * work.shape.classes + symbol;
    logit_stride_ = direction_ * work.shape.samples * work.shape.classes;
    normalizers_ = work.normalizers_of(n) + first_frame;
  }

  // Starts the loads of each round in turn. Lane i also loads what all pairs share in step i.
  SG_INLINE void fetch(int round) {
#pragma unroll
    for (int i = 0; i < steps; i++, next_logit_ += logit_stride_)
      logits_[i] = round * steps + i < frames_ ? *next_logit_ : -infinity();
    const int step = round * steps + lane_index() % steps;
    normalizer_ =
        step < frames_ ? normalizers_[step * direction_] : CtcNormalizer<T>{0, 0, P::one()};
    border_ =
        border_column_ && step < frames_ ? border_column_[int64_t(step) * columns_] : P::zero();
  }

  SG_INLINE void publish(CtcRound<T>& round, bool with_borders) const {
#pragma unroll
    for (int i = 0; i < steps; i++) {
      const CtcNormalizer<T> normalizer = {__shfl_sync(~0u, normalizer_.top, i),
                                           __shfl_sync(~0u, normalizer_.log2_sum, i)};
      round.labels[i][lane_index()] = normalizer.probability(logits_[i]);
    }
    if (lane_index() >= steps) return;
    round.blanks[lane_index()] = normalizer_.blank;
    if (with_borders) round.borders[lane_index()] = border_;
  }

 private:
  const int frames_, columns_, direction_;
  const P* const border_column_;
  const CtcNormalizer<T>* normalizers_;  // At the first step.
  const T* next_logit_;
  int64_t logit_stride_;

  T logits_[steps];
  CtcNormalizer<T> normalizer_;
  P border_;
};

// The paths that have reached one blank, the label after it, and the label before it.
template <class T> struct StatePair {
  using P = Probability<T>;
  static constexpr int steps = CtcRound<T>::steps;

  P blank, label, before;
  bool repeats;  // The two labels are equal, so a path must pass the blank.

  // Takes a round's steps, and gives the label's value after each.
  SG_INLINE void advance(const CtcRound<T>& round, P (&history)[steps]) {
    P blanks[steps], labels[steps], borders[steps];
#pragma unroll
    for (int i = 0; i < steps; i++) {
      blanks[i] = round.blanks[i], borders[i] = round.borders[i];
      labels[i] = round.labels[i][lane_index()];
    }
#pragma unroll
    for (int i = 0; i < steps; i++) {
      const P either = blank + before;
      history[i] = label = (label + (repeats ? blank : either)) * labels[i];
      blank = either * blanks[i];
      before.exponent = __shfl_up_sync(~0u, label.exponent, 1);
      before.mantissa = __shfl_up_sync(~0u, label.mantissa, 1);
      if (lane_index() == 0) before = borders[i];
    }
    blank = blank.normalized(), label = label.normalized(), before = before.normalized();
  }
};

// All threads of a block call this, and one of them calls `finish` with the likelihood. The block's
// x axis runs over pairs, and its second row feeds the first. Pairs that outnumber the threads are
// taken in strips, one after the other. `buffers` has two rounds for each warp of a row.
template <class T, class Label, class Finish>
SG_INLINE void recurse(const CtcWork<T>& work, const CtcSample& sample, int64_t n, bool is_backward,
                       const T* logits, CtcLabels<Label> labels, CtcRound<T>* buffers,
                       Finish finish) {
  using P = Probability<T>;
  constexpr int steps = CtcRound<T>::steps;
  const int count = sample.columns(), rounds = int(sample.frames) / steps + 1;
  // The shuffles show the compiler that a warp's lanes branch together.
  const int warp = __shfl_sync(~0u, threadIdx.x / warp_lanes, 0);
  const bool is_feeder = __shfl_sync(~0u, threadIdx.y, 0);
  const auto buffer = [&](int owner, int round) -> auto& {
    return buffers[2 * owner + (round & 1)];
  };
  const auto symbol_of = [&](int pair) {
    return pair >= 0 && pair < count ? labels[is_backward ? count - 1 - pair : pair]
                                     : work.shape.blank;
  };
  for (int first = 0; first <= count; first += blockDim.x) {
    const int pair = first + threadIdx.x;
    const int last_warp = least<int>(count - first, blockDim.x - 1) / warp_lanes;
    const int64_t symbol = symbol_of(pair);
    P* const lattice = work.lattice(sample, is_backward);
    PairFeeder<T> feeder(work, sample, n, is_backward, logits, symbol,
                         warp == 0 && first > 0 ? lattice + first - 1 : nullptr);
    StatePair<T> states = {pair == 0 ? P::one() : P::zero(), P::zero(), P::zero(),
                           symbol == symbol_of(pair - 1)};
    P* cell = lattice + pair;
    for (int tick = -2; tick < rounds + last_warp; tick++) {
      const auto exists = [&](int round) {
        return warp <= last_warp && round >= 0 && round < rounds;
      };
      const int round = tick - warp;
      if (is_feeder) {
        if (exists(round + 1)) feeder.publish(buffer(warp, round + 1), warp == 0);
        if (exists(round + 2)) feeder.fetch(round + 2);
      } else if (exists(round)) {
        P history[steps];
        states.advance(buffer(warp, round), history);
        const bool is_border = lane_index() == warp_lanes - 1 && warp < last_warp;
#pragma unroll
        for (int i = 0; i < steps; i++, cell += count) {
          if (pair < count) *cell = history[i];
          if (is_border) buffer(warp + 1, round).borders[i] = history[i];
        }
      }
      __syncthreads();
    }
    if (pair == count && !is_feeder) finish(states.blank);
  }
}

}  // namespace sg::nn
