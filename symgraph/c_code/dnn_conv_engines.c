// Convolution in bfloat16 through cuDNN's graph API, which lets us time several of its engines.

#section support_code

#include "conv_method.h"
#include "dnn_graph.h"
#include "dnn_tensor.h"

namespace sg::nn {
class EngineConv : public ConvMethod {
 public:
  int variant_count(const Conv&) const override { return may_use_cudnn() ? most_engines : 0; }
  bool carries_over() const override { return false; }  // A variant is a place in a ranking.

  Preparation prepare(const Conv& conv, int place) override {
    if (!fits_one_call(conv)) return Preparation::unsuited;
    const cudnnHandle_t handle = cudnn();
    if (!handle) return Preparation::failed;
    const std::string key = key_for(conv);
    if (!ranking_) ranking_ = dnn::shared<Ranking>(handle, key, [&] { return rank(handle, conv); });
    if (size_t(place) >= ranking_->engines.size()) return Preparation::unsuited;
    std::shared_ptr<dnn::Plan>& plan = plans_[place_ = place];
    plan = dnn::shared<dnn::Plan>(handle, key + " place " + std::to_string(place),
                                  [&] { return dnn::Plan(handle, ranking_->engines[place]); });
    if (!*plan || plan->workspace_bytes() > options().workspace_limit) return Preparation::unsuited;
    request_workspace(plan->workspace_bytes());
    return Preparation::ready;
  }

  Preparation run(const Conv& conv) const override {
    const std::vector<dnn::Address> addresses = {{id(ConvOperand::image), conv.image.data},
                                                 {id(ConvOperand::filter), conv.filter.data},
                                                 {id(ConvOperand::output), conv.output.data}};
    for (const dnn::Address& address : addresses)
      if (uintptr_t(address.data) % alignment) return Preparation::unsuited;
    const cudnnHandle_t handle = cudnn();
    return failed_if(!handle || check(plans_[place_]->run(handle, addresses, workspace()),
                                      "cuDNN's convolution engine"));
  }

 private:
  static constexpr int most_engines = 8, alignment = 16;

  struct Ranking {
    std::vector<dnn::Engine> engines;
  };

  // What the graph API calls one pass and its attributes.
  struct PassNames {
    cudnnBackendDescriptorType_t operation;
    dnn::Descriptor::Name image, filter, output, windows, alpha, beta;
  };

#define SG_NAMES(OPERATION, PREFIX, IMAGE, FILTER, OUTPUT)        \
  {                                                               \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##OPERATION##_DESCRIPTOR, \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##PREFIX##_##IMAGE,      \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##PREFIX##_##FILTER,     \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##PREFIX##_##OUTPUT,     \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##PREFIX##_CONV_DESC,    \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##PREFIX##_ALPHA,        \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##PREFIX##_BETA          \
  }
  static constexpr PassNames pass_names[] = {SG_NAMES(BACKWARD_DATA, BWD_DATA, DX, W, DY),
                                             SG_NAMES(BACKWARD_FILTER, BWD_FILTER, X, DW, DY),
                                             SG_NAMES(FORWARD, FORWARD, X, W, Y)};
#undef SG_NAMES

  static int64_t id(ConvOperand operand) { return 1 + int(operand); }

  // The legacy calls see to large batches and uneven padding.
  static bool fits_one_call(const Conv& conv) {
    const ConvShape& shape = conv.shape;
    const int64_t planes = greatest(shape.image().planes, shape.output().planes);
    bool fits = greatest(shape.samples, planes) <= cudnn_most_planes &&
                conv.filter.size() < 1 << 30 && shape.geometry.fits_int(shape.samples * planes);
    for (const auto& axis : shape.geometry.axes) fits = fits && axis.is_symmetric();
    return fits;
  }

  // Equal for nodes that can share a ranking and its plans.
  static std::string key_for(const Conv& conv) {
    const ConvShape& s = conv.shape;
    std::string key = "conv";
    const auto add = [&](auto... numbers) {
      ((key += " " + std::to_string(int64_t(numbers))), ...);
    };
    add(conv.computed, conv.rank(), s.samples, s.groups, s.channels, s.filters, s.channels_last);
    add(options().deterministic);
    for (const auto& a : s.geometry.axes) add(a.in, a.window, a.stride, a.padding, a.dilation);
    return key;
  }

  static dnn::Descriptor graph_for(cudnnHandle_t handle, const Conv& conv) {
    using Axis = WindowAxis<int64_t>;
    const ConvShape& shape = conv.shape;
    const auto along = [&](int64_t Axis::* member) {
      const AxisValues found(shape.geometry, conv.rank(), member);
      return dnn::Sizes(found.values, found.values + found.rank);
    };
    dnn::Graph graph;
    const auto array = [&](ConvOperand operand, int64_t items, int64_t planes,
                           int64_t Axis::* cells) {
      const CudnnShape s(items, planes, {shape.geometry, conv.rank(), cells}, shape.channels_last);
      return graph.array(id(operand), cudnn_type<bfloat16>, {s.sizes, s.sizes + s.rank},
                         {s.strides, s.strides + s.rank}, alignment);
    };
    const dnn::Sizes padding = along(&Axis::padding);
    dnn::Descriptor windows(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    windows.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_DATA_FLOAT)
        .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
        .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t(padding.size()))
        .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, padding)
        .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, padding)
        .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, along(&Axis::stride))
        .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, along(&Axis::dilation))
        .finalize();
    const PassNames& names = pass_names[int(conv.computed)];
    const int64_t channels = shape.image().planes, filters = shape.output().planes;
    graph.add(
        dnn::Descriptor(names.operation)
            .set(names.image, array(ConvOperand::image, shape.samples, channels, &Axis::in))
            .set(names.filter, array(ConvOperand::filter, filters, shape.channels, &Axis::window))
            .set(names.output, array(ConvOperand::output, shape.samples, filters, &Axis::out))
            .set(names.windows, windows)
            .set(names.alpha, CUDNN_TYPE_FLOAT, 1.0f)
            .set(names.beta, CUDNN_TYPE_FLOAT, 0.0f));
    return graph.finished(handle);
  }

  // Engines must add up the products themselves, in float32. Those that compile their kernels
  // would delay the start.
  static bool permits(const dnn::Engine& engine) {
    for (auto note : {CUDNN_NUMERICAL_NOTE_FFT, CUDNN_NUMERICAL_NOTE_WINOGRAD,
                      CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
                      CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION})
      if (engine.has(note)) return false;
    return !engine.has(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) &&
           !(options().deterministic && engine.has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC));
  }

  static Ranking rank(cudnnHandle_t handle, const Conv& conv) {
    Ranking ranking;
    for (const dnn::Engine& engine : dnn::engines(graph_for(handle, conv)))
      if (ranking.engines.size() < most_engines && permits(engine))
        ranking.engines.push_back(engine);
    return ranking;
  }

  std::shared_ptr<Ranking> ranking_;
  std::shared_ptr<dnn::Plan> plans_[most_engines];  // Those made so far.
  int place_;
};
}  // namespace sg::nn

#section support_code_plan

sg::nn::EngineConv engines;

#section init_code_plan

PLAN->conv.rival = &PLAN->engines;
