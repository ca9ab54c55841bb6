// Follows a convolution's own files, and replaces its plan by one variant of the rival if that
// suits.

#section init_code_plan

const sg::nn::Conv conv(INPUT_0, INPUT_1, OUTPUT_0, PARAMS, SIZES);
sg::nn::ConvMethod* const rival = PLAN->conv.rival;
if (rival->variant_count(conv) != PARAMS->variants) return sg::error(sg::ValueError, "wrong count");
if (rival->prepare(conv, PARAMS->variant) == sg::Preparation::ready) PLAN->conv.chosen = rival;
else if (PARAMS->must_suit)
  return sg::error(sg::ValueError, "variant %d does not suit", int(PARAMS->variant));
else if (PLAN->conv.init(conv)) FAIL;
