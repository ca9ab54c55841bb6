// CTC's recursion over the frames, for one sample and direction.
//
// The frames must be taken one after the other, so that chain is kept free of everything else.
// A thread holds a pair of states in registers, and gets the label before its own by a shuffle.
// Each such warp has a second one that feeds it probabilities through shared memory, a round of
// steps at a time. Both run one round behind the warps with the labels before theirs.
//
// Backward is the same recursion over reversed labels and frames. The forward lattice includes
// each frame's own probability, and the backward one does not.
#pragma once

#include "cuda_ctc.h"
#include "cuda_loops.h"

namespace sg::nn {

// The threads along the block's x axis call this.
template <class T> SG_INLINE void prefetch_to_l2(const T* values, int64_t count) {
#ifdef __CUDA_ARCH__
  constexpr int per_fetch = 64 / sizeof(T);
#pragma unroll 1
  for (int64_t i = threadIdx.x * per_fetch; i < count; i += blockDim.x * per_fetch)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(values + i));
#endif
}

// What a feeder's thread has loaded for a round: its own label's logits, and in lane i what all
// pairs share in step i.
template <class T> struct FetchedRound {
  static constexpr int steps = CtcRound<T>::steps;

  T logits[steps];
  CtcNormalizer<T> normalizer;
  Probability<T> border;

  SG_INLINE void publish(CtcRound<T>& round, bool with_borders) const {
#pragma unroll
    for (int i = 0; i < steps; i++) {
      const CtcNormalizer<T> shared = {__shfl_sync(~0u, normalizer.top, i),
                                       __shfl_sync(~0u, normalizer.log2_sum, i)};
      round.labels[i][lane_index()] = shared.probability(logits[i]);
    }
    if (lane_index() >= steps) return;
    round.blanks[lane_index()] = normalizer.blank;
    if (with_borders) round.borders[lane_index()] = border;
  }
};

// Where one pair's inputs lie, by step. Steps past the last frame are certain to be blanks, so
// that all paths gather in the last blank.
template <class T> struct PairInputs {
  using P = Probability<T>;
  static constexpr int steps = CtcRound<T>::steps;

  int frames, direction;
  int label_frames;  // 0 for the last pair, which has no label.
  const T* logits;
  int64_t logit_stride;
  const CtcNormalizer<T>* normalizers;
  const P* borders;  // Null unless the label before this warp's belongs to an earlier strip.

  SG_INLINE FetchedRound<T> fetch(int round) const {
    FetchedRound<T> fetched;
    const T* logit = logits + round * steps * logit_stride;
#pragma unroll
    for (int i = 0; i < steps; i++, logit += logit_stride)
      fetched.logits[i] = i < label_frames - round * steps ? *logit : -infinity();
    const int step = round * steps + lane_index() % steps;
    const CtcNormalizer<T> certain_blank = {0, 0, P::one()};
    fetched.normalizer = step < frames ? normalizers[step * direction] : certain_blank;
    fetched.border = borders && step < frames ? borders[step] : P::zero();
    return fetched;
  }
};

// The paths that have reached one blank, the label after it, and the label before it.
template <class T> struct StatePair {
  using P = Probability<T>;
  static constexpr int steps = CtcRound<T>::steps;

  P blank, label, before;
  bool repeats;  // The two labels are equal, so a path must pass the blank.

  // Takes a round's steps, and gives the label's value after each. It also calls `record` in each
  // with that value before and after the frame's own probability.
  template <class Record>
  SG_INLINE void advance(const CtcRound<T>& round, P (&history)[steps], Record record) {
    P blanks[steps], labels[steps], borders[steps];
#pragma unroll
    for (int i = 0; i < steps; i++) {
      blanks[i] = round.blanks[i], borders[i] = round.borders[i];
      labels[i] = round.labels[i][lane_index()];
    }
#pragma unroll
    for (int i = 0; i < steps; i++) {
      const P either = blank + before;
      const P arrival = label + (repeats ? blank : either);
      history[i] = label = arrival * labels[i];
      blank = either * blanks[i];
      before.exponent = __shfl_up_sync(~0u, label.exponent, 1);
      before.mantissa = __shfl_up_sync(~0u, label.mantissa, 1);
      if (lane_index() == 0) before = borders[i];
      record(arrival, label);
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
  const CtcShape& shape = work.shape;
  const int count = sample.columns(), rounds = int(sample.frames) / steps + 1;
  const int warp = same_in_warp(threadIdx.x / warp_lanes);
  const bool is_feeder = same_in_warp(threadIdx.y);
  const auto buffer = [&](int owner, int round) -> auto& {
    return buffers[2 * owner + (round & 1)];
  };
  const auto position_of = [&](int pair) { return is_backward ? count - 1 - pair : pair; };
  const auto symbol_of = [&](int pair) {
    return pair >= 0 && pair < count ? labels[position_of(pair)] : shape.blank;
  };
  const int first_frame = is_backward ? sample.frames - 1 : 0, direction = is_backward ? -1 : 1;
  P* const strip_borders = work.strip_borders_of(n, is_backward);

  for (int first = 0; first <= count; first += blockDim.x) {
    const int pair = first + threadIdx.x;
    const int last_warp = least<int>(count - first, blockDim.x - 1) / warp_lanes;
    const auto exists = [&](int round) {
      return warp <= last_warp && round >= 0 && round < rounds;
    };
    const int64_t symbol = symbol_of(pair);
    const PairInputs<T> inputs = {
        int(sample.frames),
        direction,
        pair < count ? int(sample.frames) : 0,
        work.label_logits ? work.label_logits_of(sample, first_frame) + position_of(pair)
                          : logits + shape.row(first_frame, n) * shape.classes + symbol,
        direction * (work.label_logits ? count : shape.samples * shape.classes),
        work.normalizers_of(n) + first_frame,
        warp == 0 && first > 0 ? strip_borders : nullptr};
    FetchedRound<T> fetched = {};
    StatePair<T> states = {pair == 0 ? P::one() : P::zero(), P::zero(), P::zero(),
                           symbol == symbol_of(pair - 1)};
    P* cell = work.lattice(sample, is_backward) + pair;

    for (int tick = -2; tick < rounds + last_warp; tick++) {
      const int round = tick - warp;
      if (is_feeder) {
        const FetchedRound<T> arrived = fetched;
        if (exists(round + 2)) fetched = inputs.fetch(round + 2);
        if (exists(round + 1)) arrived.publish(buffer(warp, round + 1), warp == 0);
      } else if (exists(round)) {
        P history[steps];
        states.advance(buffer(warp, round), history, [&](P arrival, P label) {
          const P kept = {is_backward ? arrival.mantissa : label.mantissa,
                          is_backward ? arrival.exponent : label.exponent};
          if (pair < count) *cell = kept;
          cell += count;
        });
        if (lane_index() == warp_lanes - 1 && pair < count) {
          P* borders =
              warp < last_warp ? buffer(warp + 1, round).borders : strip_borders + round * steps;
#pragma unroll
          for (int i = 0; i < steps; i++) borders[i] = history[i];
        }
      }
      __syncthreads();
    }
    if (pair == count && !is_feeder) finish(states.blank);
  }
}

}  // namespace sg::nn
