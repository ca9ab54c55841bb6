// The gradients of fused attention by q, k and v: through cuDNN, or with two kernels of ours for
// the sizes that it has no engine for.

#section kernels

#include "cuda_attention.h"

__global__ void attention_query_gradient(sg::nn::Attention<DTYPE_OUTPUT_0> attention,
                                         sg::nn::AttentionGradient<DTYPE_OUTPUT_0> gradient,
                                         float* means) {
  sg::nn::query_gradient(attention, gradient, means);
}

__global__ void attention_key_gradients(sg::nn::Attention<DTYPE_OUTPUT_0> attention,
                                        sg::nn::AttentionGradient<DTYPE_OUTPUT_0> gradient,
                                        const float* means) {
  sg::nn::key_gradients(attention, gradient, means);
}

#section support_code

#include "dnn_attention.h"

namespace sg::nn {

template <class T>
AttentionGradient<T> gradient_of(const Array& seed, const Array* outputs, bool is_packed) {
  return {heads_of<T>(seed), operands_of<T>(outputs, is_packed)};
}

// The workspace holds a mean for each query, the sums for the gradient by q, and cuDNN's own.
struct AttentionGradientPlan {
  CudnnAttention cudnn;
  size_t means_bytes, sums_bytes;

  template <class T> int prepare(const Attention<T>& a, const AttentionGradient<T>& g) {
    means_bytes = bytes_for(a.query_rows());
    // NVIDIA's own wrapper keeps these from the engines, or guards them with a further mask.
    const bool is_unsafe =
        (a.queries() == 1 && a.keys() == 1) || (cudnnGetVersion() <= 91500 && a.keys() % 128);
    const bool has_few_keys = a.keys() <= 4 * a.q.width;  // Storing the scores' gradient then pays.
    for (const bool sums_in_memory : {!has_few_keys, has_few_keys}) {
      sums_bytes = sums_in_memory ? bytes_for(a.query_rows() * a.q.width) : 0;
      const size_t limit = options().workspace_limit;
      if (is_unsafe || sums_bytes > limit || (sums_in_memory && options().deterministic)) continue;
      const auto graph = [&] { return AttentionGraph(a, g, sums_in_memory); };
      if (cudnn.prepare(a, sums_in_memory ? "sums" : "gradient", limit - sums_bytes, graph))
        return 1;
      if (cudnn) break;
    }
    request_workspace(means_bytes + (cudnn ? sums_bytes + cudnn.workspace_bytes() : 0));
    return 0;
  }

  static size_t bytes_for(int64_t floats) { return ceil_ratio(floats * sizeof(float), 256) * 256; }

  template <class T> int run_cudnn(const Attention<T>& a, const AttentionGradient<T>& g) const {
    using Name = AttentionArray;
    const float one = 1;
    char* const means = static_cast<char*>(workspace());
    std::vector<dnn::Address> addresses = {
        {id(Name::seed), g.seed.data}, {id(Name::by_q), g.by.q.data}, {id(Name::by_k), g.by.k.data},
        {id(Name::by_v), g.by.v.data}, {id(Name::one), &one},         {id(Name::means), means}};
    if (sums_bytes) addresses.push_back({id(Name::sums_by_q), means + means_bytes});
    return cudnn.run(a, addresses, means + means_bytes + sums_bytes);
  }
};

}  // namespace sg::nn

#section support_code_plan

sg::nn::AttentionGradientPlan gradient;

#section init_code_plan

using namespace sg::nn;
if (PLAN->gradient.prepare(attention_of<DTYPE_OUTPUT_0>(&INPUT_3, &INPUT_1, PARAMS),
                           gradient_of<DTYPE_OUTPUT_0>(INPUT_0, &OUTPUT_0, PARAMS->packed)))
  FAIL;

#section code

using namespace sg::nn;
const auto attention = attention_of<DTYPE_OUTPUT_0>(&INPUT_3, &INPUT_1, PARAMS);
const auto gradient = gradient_of<DTYPE_OUTPUT_0>(INPUT_0, &OUTPUT_0, PARAMS->packed);
float* const means = static_cast<float*>(sg::workspace());
if (PLAN->gradient.cudnn) {
  if (PLAN->gradient.run_cudnn(attention, gradient)) FAIL;
} else if (KERNEL(attention_query_gradient)(grid_for_rows(attention.query_rows()), attention,
                                            gradient, means) ||
           KERNEL(attention_key_gradients)(grid_for_rows(attention.key_rows()), attention, gradient,
                                           means)) {
  FAIL;
}
