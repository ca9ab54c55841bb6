// Greedy CTC decoding on the CPU, from the best class of each frame.

#section support_code

#include "ctc.h"

#section code

const sg::nn::CtcShape shape = {INPUT_0.shape[0], INPUT_0.shape[1], SIZES[0], PARAMS->blank};
const sg::Fault bad_length = sg::nn::input_length_fault();
for (int64_t sample = 0; sample < shape.samples; sample++)
  sg::nn::collapse_path(shape, sample, INPUT_0.as<int64_t>(), INPUT_1.as<DTYPE_INPUT_1>(),
                        OUTPUT_0.as<int64_t>(), OUTPUT_1.as<int64_t>(), bad_length);
