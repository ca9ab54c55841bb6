// What CTC shares between the devices: its sizes, its faults, and greedy decoding.
//
// A path through L labels passes 2L + 1 states, which both take as pairs: blank i, then label i.
#pragma once

#include "windows.h"
#ifndef __CUDACC_RTC__
#include "symgraph_op.h"
#endif

namespace sg::nn {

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

// The scale of an infinite loss is often inf or NaN, and its gradient must still be 0.
template <class T> SG_INLINE T scaled(T gradient, T scale) {
  return gradient == 0 ? 0 : gradient * scale;
}

// Greedy decoding of one sample: drops repeats, then blanks. `best` is frames x samples.
template <class Length> SG_INLINE void collapse_path(const CtcShape& shape, int64_t sample,
                                                     const int64_t* best,
                                                     const Length* input_lengths, int64_t* labels,
                                                     int64_t* label_lengths, Fault bad_length) {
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
