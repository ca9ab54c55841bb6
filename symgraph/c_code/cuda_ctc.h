// The workspace that the CTC kernels share, and the sizes that they and their launches agree on.
#pragma once

#include "ctc.h"
#include "probability.h"

namespace sg::nn {

// A sample's lengths, after checking: bad ones are 0.
struct CtcSample {
  int64_t frames, count;
  int64_t first_label;   // In the labels as given.
  int64_t first_column;  // In the workspace, which has a column for each label.

  // The labels to align. More labels than frames have no alignment, and no columns.
  SG_INLINE int columns() const { return count <= frames ? count : 0; }
};

// What turns the logits of a frame into probabilities. If they have none, `blank` is NaN.
template <class T> struct alignas(16) CtcNormalizer {
  T top, log2_sum;
  Probability<T> blank;

#ifdef __CUDACC_RTC__
  static constexpr T log2_e = 1.4426950408889634;

  SG_INLINE Probability<T> probability(T logit) const {
    return Probability<T>::from_log2(fma(logit - top, log2_e, -log2_sum));
  }
#endif
};

// A sample's labels. Bad ones read as the blank, which keeps all accesses within a frame.
template <class Label> struct CtcLabels {
  const CtcShape& shape;
  const Label* given;

  SG_INLINE int64_t operator[](int64_t position) const {
    const int64_t symbol = given[position];
    return shape.is_label(symbol) ? symbol : shape.blank;
  }
};

// A label, and its links to the equal ones among the 32 that a warp takes together.
struct alignas(16) LinkedLabel {
  int64_t symbol;
  int next_lane;  // Or -1.
  int is_first;
};

// What a warp needs for one round of the recursion. `borders` is the label before its own ones.
template <class T> struct alignas(16) CtcRound {
  static constexpr int steps = 32 / sizeof(T);

  Probability<T> labels[steps][32], blanks[steps], borders[steps];
};

template <class T> struct CtcWork {
  CtcShape shape;
  bool has_one_scale;
  const int* is_done;  // Null, or for each sample whether to leave its results alone.

  int64_t* label_starts;  // Only for concatenated labels.
  CtcSample* samples;
  Probability<T>* likelihoods;
  LinkedLabel* linked_labels;
  T* label_logits;  // For each sample, frames x labels. Null unless they are gathered.
  CtcNormalizer<T>* normalizers;  // Samples x frames.
  Probability<T>* lattices;       // For each sample and direction, steps x labels in its order.
  Probability<T>* strip_borders;  // For each sample and direction, the last label of a strip.

  SG_INLINE bool skips(int64_t n) const { return is_done && is_done[n]; }
  SG_INLINE T scale(const T* scales, int64_t n) const { return scales[has_one_scale ? 0 : n]; }
  SG_INLINE CtcNormalizer<T>* normalizers_of(int64_t n) const {
    return normalizers + n * shape.frames;
  }
  SG_INLINE T* label_logits_of(const CtcSample& sample, int64_t frame) const {
    return label_logits + sample.first_column * shape.frames + frame * sample.columns();
  }
  // The last round runs past the frames.
  SG_INLINE int64_t lattice_rows() const { return shape.frames + CtcRound<T>::steps; }
  SG_INLINE Probability<T>* lattice(const CtcSample& sample, bool is_backward) const {
    return lattices + (2 * sample.first_column + is_backward * sample.columns()) * lattice_rows();
  }
  SG_INLINE Probability<T>* strip_borders_of(int64_t n, bool is_backward) const {
    return strip_borders + (2 * n + is_backward) * lattice_rows();
  }

  template <class Length>
  static SG_INLINE int64_t checked(Length given, int64_t most, const Fault& fault) {
    const int64_t length = given;
    if (length >= 0 && length <= most) return length;
    fault.raise(length, most);
    return 0;
  }

  template <class InputLength, class LabelLength>
  SG_INLINE CtcSample read_sample(int64_t n, const InputLength* input_lengths,
                                  const LabelLength* label_lengths, const CtcFaults& faults) const {
    const InputLength input_length = input_lengths[n];
    const LabelLength label_length = label_lengths[n];
    const int64_t frames = checked(input_length, shape.frames, faults.input_length);
    const int64_t count = checked(label_length, shape.label_room, faults.label_length);
    if (shape.is_padded) return {frames, count, n * shape.label_room, n * shape.longest()};
    const int64_t start = label_starts[n];
    if (start + count > shape.label_room) return {frames, 0, 0, 0};
    return {frames, count, start, start};
  }
};

// How the softmax holds a frame in registers: groups of `Lanes` threads, with `Held` logits each.
template <int Lanes, int Held> struct FrameTile {
  static constexpr int lanes = Lanes, held = Held, classes = Lanes * Held;
};
using NarrowTile = FrameTile<8, 16>;
template <class T> using WideTile = FrameTile<32, 128 / sizeof(T)>;

constexpr int most_softmax_threads = 1024, most_strip_pairs = 256;
constexpr int correction_warps = 4, frames_per_warp = 4;

// A scale that is not finite must wait until the shares have been subtracted.
template <class T> SG_INLINE bool scales_early(T scale) {
  return scale > -infinity() && scale < infinity();
}

}  // namespace sg::nn
