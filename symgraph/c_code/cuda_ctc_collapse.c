// Greedy CTC decoding on a GPU, from the best class of each frame.

#section kernels

#include "ctc.h"
#include "cuda_loops.h"

__global__ void ctc_collapse(sg::nn::CtcShape shape, const int64_t* best,
                             const DTYPE_INPUT_1* input_lengths, int64_t* labels,
                             int64_t* label_lengths, sg::Fault bad_length) {
  using namespace sg::nn;
  for (int64_t sample = thread_index(); sample < shape.samples; sample += thread_count())
    collapse_path(shape, sample, best, input_lengths, labels, label_lengths, bad_length);
}

#section support_code

#include "ctc.h"

#section code

const sg::nn::CtcShape shape = {INPUT_0.shape[0], INPUT_0.shape[1], SIZES[0], PARAMS->blank};
if (KERNEL(ctc_collapse)(sg::grid_for(shape.samples, 32), shape, INPUT_0.as<int64_t>(),
                         INPUT_1.as<DTYPE_INPUT_1>(), OUTPUT_0.as<int64_t>(),
                         OUTPUT_1.as<int64_t>(), sg::nn::input_length_fault()))
  FAIL;
