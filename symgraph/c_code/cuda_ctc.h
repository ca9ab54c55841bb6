// The workspace that the CTC kernels share.
#pragma once

#include "ctc.h"

namespace sg::nn {

// A sample's lengths, after checking: bad ones are 0.
struct CtcSample {
  int64_t frames, count;
  int64_t first_label;   // In the labels as given.
  int64_t first_column;  // In the workspace, which has a column for each label.
  double log_likelihood;
  int is_alignable;  // Its labels are valid, and fit into its frames with blanks between repeats.
  int has_nan;
  int is_done;  // cuDNN has it. That is withdrawn if its answer cannot be trusted.
};

struct CtcLabel {
  int64_t symbol;
  int next_same;  // The next label of the sample with this symbol, or -1.
  int is_first;   // No earlier one has it.
};

struct CtcWork {
  // The recursion keeps three doubles for each pair of states, in shared memory up to this many.
  static constexpr int64_t most_shared_pairs = 2000;

  CtcShape shape;
  CtcSample* samples;
  CtcLabel* labels;
  CtcFrame* frames;
  double* lattices[2];  // For each direction, each sample's frames x labels.
  double* states[2];    // For each direction, the states that do not fit into shared memory.

  SG_INLINE int64_t shared_pairs() const {
    return shape.longest() < most_shared_pairs ? shape.longest() + 1 : most_shared_pairs;
  }
  SG_INLINE double* lattice(int direction, const CtcSample& sample) const {
    return (direction ? lattices[1] : lattices[0]) + sample.first_column * shape.frames;
  }
};

// The labels and lengths that cuDNN gets.
struct CudnnCtcInputs {
  int *labels, *label_lengths, *input_lengths;
  int64_t* starts;
  int longest;
};

}  // namespace sg::nn
