// What the host and the kernels around cuDNN's CTC share.
#pragma once

#include "symgraph_common.h"

namespace sg::nn {

// The labels and lengths that cuDNN gets.
struct CudnnCtcInputs {
  int *labels, *label_lengths, *input_lengths;
  int64_t* starts;
  int* is_done;  // cuDNN has the sample. That is withdrawn if its answer cannot be trusted.
  int longest;
};

}  // namespace sg::nn
