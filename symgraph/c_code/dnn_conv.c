// Convolution and its two gradients on a GPU, by the fastest method: cuDNN's legacy calls, or the
// rival that an earlier section file may have entered. What neither takes goes to cuda_conv.c.

#section support_code

#include <stdio.h>

#include "dnn_conv_legacy.h"

namespace sg::nn {
template <class T> struct ConvPlan {
  DirectConv<T> direct;
  LegacyConv<T> legacy;
  ConvMethod *rival, *chosen;  // Either may be null.

  int init(const Conv& conv) {
    if (conv.is_empty()) return 0;
    const int algorithms = legacy.variant_count(conv);
    const int count = algorithms + (rival ? rival->variant_count(conv) : 0);
    if (count == 0) return 0;

    const auto& [z, y, x] = conv.shape.geometry.axes;
    char problem[256];
    snprintf(
        problem, sizeof problem,
        "conv: cuDNN %zu, operand %d, channels last %d, stride %ld %ld %ld, dilation %ld %ld %ld",
        cudnnGetVersion(), int(conv.computed), conv.shape.channels_last, z.stride, y.stride,
        x.stride, z.dilation, y.dilation, x.dilation);
    const bool carries_over = !rival || rival->carries_over();
    const Preparation result = prepare_fastest(problem, count, carries_over, [&](int candidate) {
      chosen = candidate < algorithms ? &legacy : rival;
      return chosen->prepare(conv, candidate < algorithms ? candidate : candidate - algorithms);
    });
    if (result == Preparation::unsuited) chosen = nullptr;
    return result == Preparation::failed;
  }

  int run(const Conv& conv) const {
    if (conv.is_empty()) {
      if (const int64_t count = conv.result().size())
        SG_CHECK(cudaMemsetAsync(conv.result().data, 0, count * sizeof(T), stream()));
      return 0;
    }
    const Preparation result = chosen ? chosen->run(conv) : Preparation::unsuited;
    return result == Preparation::unsuited ? direct.run(conv) : result == Preparation::failed;
  }
};
}  // namespace sg::nn

#section support_code_plan

sg::nn::ConvPlan<DTYPE_OUTPUT_0> conv;

#section init_code_plan

PLAN->conv.direct = {KERNEL(conv_output), KERNEL(conv_image), KERNEL(conv_filter)};
PLAN->conv.legacy.reframe = KERNEL(conv_reframe);
PLAN->conv.legacy.accumulate = KERNEL(conv_accumulate);
if (PLAN->conv.init({INPUT_0, INPUT_1, OUTPUT_0, PARAMS, SIZES})) FAIL;

#section code

if (PLAN->conv.run({INPUT_0, INPUT_1, OUTPUT_0, PARAMS, SIZES})) FAIL;
