// Plans and runs attention and its gradient through cuDNN.
#pragma once

#include "dnn_attention_graphs.h"
#include "dnn_tensor.h"

namespace sg::nn {

template <class T> Heads<T> heads_of(const Array& x) {
  return {x.as<T>(), x.shape[1], x.shape[2], x.shape[3]};
}

// From three arrays, or with `is_packed` from one in which each has a third of the heads.
template <class T> AttentionOperands<T> operands_of(const Array* arrays, bool is_packed) {
  if (!is_packed) return {heads_of<T>(arrays[0]), heads_of<T>(arrays[1]), heads_of<T>(arrays[2])};
  const auto third = [&](int number) {
    Heads<T> heads = heads_of<T>(arrays[0]);
    if (heads.data) heads.data += number * (heads.stored_heads / 3) * heads.width;
    return heads;
  };
  return {third(0), third(1), third(2)};
}

// `operands` are q, k, v and any bias, and `results` the two outputs of the forward op.
template <class T, class Params>
Attention<T> attention_of(const Array* operands, const Array* results, const Params* params) {
  Attention<T> a = {operands_of<T>(operands, params->packed)};
  a.samples = results[0].shape[0], a.heads = results[0].shape[2];
  a.is_causal = params->causal;
  a.scale = 1 / sqrt(double(a.q.width));
  if (params->has_bias) a.bias = {operands[3].as<T>(), operands[3].shape[0], operands[3].shape[1]};
  a.output = heads_of<T>(results[0]), a.log_totals = results[1].as<float>();
  return a;
}

// For kernels that give a warp to each row.
inline Grid grid_for_rows(int64_t rows) { return grid_for(32 * rows, 128); }

// What cuDNN made for one attention, or false.
class CudnnAttention {
 public:
  explicit operator bool() const { return plan_ && *plan_; }
  size_t workspace_bytes() const { return plan_->workspace_bytes(); }

  // `pass` names the graph that `make_graph` gives. Returns 0 or 1.
  template <class T, class MakeGraph>
  int prepare(const Attention<T>& a, const char* pass, size_t limit, MakeGraph make_graph) {
    plan_ = nullptr;
    if (a.query_rows() == 0 || a.key_rows() == 0) return 0;
    if (greatest(a.samples, a.heads) > cudnn_most_planes) return 0;
    const cudnnHandle_t handle = cudnn();
    if (!handle) return 1;
    const std::string key =
        pass + text({std::is_same_v<T, float16>, a.samples, a.heads, a.queries(), a.keys(),
                     a.q.width, a.v.width, a.q.stored_heads, a.is_causal, a.bias.samples,
                     a.bias.heads, options().deterministic, int64_t(limit)});
    // cuDNN's kernel cache would make plans for new sizes sooner, but in 9.19 their results are
    // wrong.
    plan_ = dnn::shared<dnn::Plan>(handle, key, [&] {
      for (const dnn::Engine& engine : dnn::engines(make_graph().finished(handle))) {
        if (options().deterministic && engine.has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)) continue;
        const dnn::Plan plan(handle, engine);
        if (plan && plan.workspace_bytes() <= limit) return plan;
      }
      return dnn::Plan();
    });
    return 0;
  }

  // `addresses` are those that the gradient needs besides. Returns 0 or 1.
  template <class T>
  int run(const Attention<T>& a, std::vector<dnn::Address> addresses, void* scratch) const {
    using Name = AttentionArray;
    const float hidden = -INFINITY;
    addresses.insert(addresses.end(), {{id(Name::q), a.q.data},
                                       {id(Name::k), a.k.data},
                                       {id(Name::v), a.v.data},
                                       {id(Name::output), a.output.data},
                                       {id(Name::log_totals), a.log_totals},
                                       {id(Name::scale), &a.scale}});
    if (a.bias.exists()) addresses.push_back({id(Name::bias), a.bias.data});
    if (a.is_causal) addresses.push_back({id(Name::hidden), &hidden});
    const cudnnHandle_t handle = cudnn();
    return !handle || check(plan_->run(handle, addresses, scratch), "cuDNN's attention");
  }

 private:
  std::shared_ptr<dnn::Plan> plan_;

  static std::string text(std::initializer_list<int64_t> numbers) {
    std::string joined;
    for (const int64_t number : numbers) joined += " " + std::to_string(number);
    return joined;
  }
};

}  // namespace sg::nn
