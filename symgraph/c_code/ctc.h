// The arithmetic of CTC, on both devices.
//
// A path through L labels passes 2L + 1 states, taken here as pairs: blank i, then label i. Log
// probabilities are summed in double, since they grow with the frames while the gradient depends on
// their differences. The exponentials and logarithms see only differences, so they stay in T.
#pragma once

#include "windows.h"
#ifndef __CUDACC_RTC__
#include "symgraph_op.h"
#endif

namespace sg::nn {

#ifdef __CUDACC_RTC__
SG_INLINE float exponential(float x) { return expf(x); }
SG_INLINE double exponential(double x) { return ::exp(x); }
SG_INLINE double logarithm(double x) { return ::log(x); }
#else
SG_INLINE float exponential(float x) { return __builtin_expf(x); }
SG_INLINE double exponential(double x) { return __builtin_exp(x); }
SG_INLINE double logarithm(double x) { return __builtin_log(x); }
#endif

// For x in [1, 2]. In float, the series of 2 atanh((x - 1) / (x + 1)) is much faster than logf.
SG_INLINE double log_near_one(double x) { return logarithm(x); }
SG_INLINE float log_near_one(float x) {
  const float u = (x - 1) / (x + 1), u2 = u * u, u4 = u2 * u2;
  const float tail = 2.f / 11 + 2.f / 13 * u2 + 2.f / 15 * u4;
  return u * (2 + u2 * (2.f / 3 + 2.f / 5 * u2 + u4 * (2.f / 7 + 2.f / 9 * u2 + u4 * tail)));
}

SG_INLINE double impossible() { return -double(infinity()); }

// The smaller less the larger. Bounding it also replaces the NaN of two impossible terms.
template <class T> SG_INLINE T log_gap(double a, double b) {
  return greatest<T>(least(a, b) - greatest(a, b), -60);
}

// log(exp(a) + exp(b))
template <class T> SG_INLINE double log_add(double a, double b) {
  return greatest(a, b) + log_near_one(1 + exponential(log_gap<T>(a, b)));
}

// What turns the logits of a frame into log probabilities. `log_sum` is NaN if they have none.
struct CtcFrame {
  double top, log_sum;

  SG_INLINE double log_probability(double logit) const { return logit - top - log_sum; }
};

struct CtcShape {
  int64_t frames, samples, classes, blank;
  int64_t label_room;  // The most labels that a sample can have.
  bool is_padded;      // Otherwise the labels are concatenated.

  // More labels than frames have no alignment, and need no room.
  SG_INLINE int64_t longest() const { return least(label_room, frames); }
  SG_INLINE int64_t row(int64_t frame, int64_t sample) const { return frame * samples + sample; }
  SG_INLINE bool is_label(int64_t value) const {
    return value >= 0 && value < classes && value != blank;
  }
};

struct CtcFaults {
  Fault input_length, label_length, label_total, label_range, label_blank;

  SG_INLINE void reject_label(const CtcShape& shape, int64_t value, int64_t sample) const {
    if (value == shape.blank) label_blank.raise(value, sample);
    else label_range.raise(value, shape.classes);
  }
};

// Greedy decoding of one sample: drops repeats, then blanks. `best` is frames x samples.
template <class Length>
SG_INLINE void collapse_path(const CtcShape& shape, int64_t sample, const int64_t* best,
                             const Length* input_lengths, int64_t* labels, int64_t* label_lengths,
                             Fault bad_length) {
  int64_t frames = input_lengths[sample], count = 0, previous = shape.blank;
  if (frames < 0 || frames > shape.frames) {
    bad_length.raise(frames, shape.frames);
    frames = 0;
  }
  int64_t* row = labels + sample * shape.frames;
  for (int64_t frame = 0; frame < frames; frame++) {
    const int64_t current = best[shape.row(frame, sample)];
    if (current != previous && current != shape.blank) row[count++] = current;
    previous = current;
  }
  label_lengths[sample] = count;
  while (count < shape.frames) row[count++] = -1;
}

#ifndef __CUDACC_RTC__

inline CtcShape ctc_shape(const Array& logits, const Array& labels, int64_t blank) {
  return {logits.shape[0], logits.shape[1], logits.shape[2], blank, labels.shape[labels.rank - 1],
          labels.rank == 2};
}

inline Fault input_length_fault() {
  return fault(ValueError, "an input length is %lld, but must be from 0 to the %lld frames");
}

inline CtcFaults ctc_faults() {
  return {input_length_fault(),
          fault(ValueError, "a label length is %lld, but must be from 0 to the %lld labels given"),
          fault(ValueError, "the label lengths add up to %lld, but there are %lld labels"),
          fault(IndexError, "label %lld is outside the %lld classes"),
          fault(IndexError, "label %lld of sample %lld is the blank")};
}

#endif

}  // namespace sg::nn
