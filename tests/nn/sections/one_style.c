// Follows a convolution's own files, and replaces its plan by one style of tiles if that suits.

#section init_code_plan

const sg::nn::Conv conv(INPUT_0, INPUT_1, OUTPUT_0, PARAMS, SIZES);
sg::nn::TiledConv tiled = PLAN->conv.tiled;
if (tiled.style_count(conv) != PARAMS->styles) return sg::error(sg::ValueError, "wrong count");
if (tiled.prepare(conv, PARAMS->style) == sg::Preparation::ready)
  PLAN->conv.method = PLAN->conv.in_tiles, PLAN->conv.tiled = tiled;
else if (PARAMS->must_suit)
  return sg::error(sg::ValueError, "style %d does not suit", int(PARAMS->style));
