// Convolution and its two gradients through cuDNN, unless cuda_tiled_conv.c is faster. What neither
// takes goes to cuda_conv.c.

#section support_code

#include <stdio.h>

#include "conv_tiling.h"
#include "dnn_tensor.h"

namespace sg::nn {
struct ConvDescriptors {
  cudnnTensorDescriptor_t image;
  cudnnFilterDescriptor_t filter;
  cudnnTensorDescriptor_t output;
  cudnnConvolutionDescriptor_t conv;
};

struct ConvAlgorithm {
  int number;  // In the enumeration of its pass.
  size_t workspace_bytes;
};

struct CudnnConv {
  Geometry geometry;    // As cuDNN sees it.
  size_t framed_bytes;  // If not 0, cuDNN works on an image in the workspace, padding included.
  size_t total_bytes;   // For adding up the filter's gradient, if it takes several calls.
  int64_t samples;      // In one call.
  ConvAlgorithm algorithms[2];  // For such a call, and for a shorter last one.
};

// The type of sums, and of the factors that cuDNN takes.
template <class T> using Widened = decltype(T() + 0.0f);

struct ConvPlan {
  enum { direct, by_cudnn, in_tiles } method;
  CudnnConv cudnn;
  TiledConv tiled;
};

// cuDNN pads both ends alike. Other padding has to become part of the image.
inline Geometry with_padding_in_image(Geometry geometry) {
  for (auto& axis : geometry.axes) {
    axis.in = (axis.out - 1) * axis.stride + axis.reach();
    axis.padding = 0;
  }
  return geometry;
}

// What `conv_reframe` needs to put the padding around an image, or to cut it off.
inline Geometry frames_between(const Geometry& plain, const Geometry& framed, bool is_padding) {
  Geometry frames;
  for (int axis = 0; axis < 3; axis++) {
    frames.axes[axis].in = (is_padding ? plain : framed).axes[axis].in;
    frames.axes[axis].out = (is_padding ? framed : plain).axes[axis].in;
    frames.axes[axis].padding = (is_padding ? 1 : -1) * plain.axes[axis].padding;
  }
  return frames;
}

inline int describe(const ConvDescriptors& descriptors, cudnnDataType_t type, const Conv& conv,
                    const Geometry& geometry, int64_t samples) {
  using Axis = WindowAxis<int64_t>;
  const ConvShape& shape = conv.shape;
  const auto along = [&](int64_t Axis::* member) {
    return AxisValues(geometry, conv.rank(), member);
  };
  const CudnnShape image(samples, shape.image().planes, along(&Axis::in), shape.channels_last);
  const CudnnShape output(samples, shape.output().planes, along(&Axis::out), shape.channels_last);
  if (describe(descriptors.image, type, image) || describe(descriptors.output, type, output))
    return 1;
  const auto format = shape.channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW;
  const CudnnShape filter(conv.filter.shape[0], shape.channels, along(&Axis::window));
  SG_CHECK(cudnnSetFilterNdDescriptor(descriptors.filter, type, format, filter.rank, filter.sizes));
  const AxisValues padding = along(&Axis::padding), stride = along(&Axis::stride);
  const AxisValues dilation = along(&Axis::dilation);
  SG_CHECK(cudnnSetConvolutionNdDescriptor(descriptors.conv, padding.rank, padding.values,
                                           stride.values, dilation.values, CUDNN_CROSS_CORRELATION,
                                           type == CUDNN_DATA_DOUBLE ? type : CUDNN_DATA_FLOAT));
  SG_CHECK(cudnnSetConvolutionGroupCount(descriptors.conv, shape.groups));
  const bool forbids_tf32 = type == CUDNN_DATA_FLOAT && !options().allow_tf32;
  const auto math = type == CUDNN_DATA_BFLOAT16 ? CUDNN_TENSOR_OP_MATH : CUDNN_DEFAULT_MATH;
  SG_CHECK(cudnnSetConvolutionMathType(descriptors.conv, forbids_tf32 ? CUDNN_FMA_MATH : math));
  return 0;
}

// The three passes, behind one interface. Each permits only algorithms that add up the products
// themselves: FFT and Winograd lose digits, and spread a NaN to windows that do not hold it.
struct OutputPass {
  using Algorithm = cudnnConvolutionFwdAlgo_t;
  using Estimate = cudnnConvolutionFwdAlgoPerf_t;
  static constexpr int algorithm_count = CUDNN_CONVOLUTION_FWD_ALGO_COUNT;

  static bool permits(Algorithm algorithm) {
    return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM ||
           algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM ||
           algorithm == CUDNN_CONVOLUTION_FWD_ALGO_GEMM;
  }
  template <class... Rest> static auto rank(cudnnHandle_t handle, ConvDescriptors d, Rest... rest) {
    return cudnnGetConvolutionForwardAlgorithm_v7(handle, d.image, d.filter, d.conv, d.output,
                                                  rest...);
  }
  template <class... Rest> static auto need(cudnnHandle_t handle, ConvDescriptors d, Rest... rest) {
    return cudnnGetConvolutionForwardWorkspaceSize(handle, d.image, d.filter, d.conv, d.output,
                                                   rest...);
  }
};

struct ImagePass {
  using Algorithm = cudnnConvolutionBwdDataAlgo_t;
  using Estimate = cudnnConvolutionBwdDataAlgoPerf_t;
  static constexpr int algorithm_count = CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT;

  static bool permits(Algorithm algorithm) {
    return algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_1 ||
           (algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_0 && !options().deterministic);
  }
  template <class... Rest> static auto rank(cudnnHandle_t handle, ConvDescriptors d, Rest... rest) {
    return cudnnGetConvolutionBackwardDataAlgorithm_v7(handle, d.filter, d.output, d.conv, d.image,
                                                       rest...);
  }
  template <class... Rest> static auto need(cudnnHandle_t handle, ConvDescriptors d, Rest... rest) {
    return cudnnGetConvolutionBackwardDataWorkspaceSize(handle, d.filter, d.output, d.conv, d.image,
                                                        rest...);
  }
};

struct FilterPass {
  using Algorithm = cudnnConvolutionBwdFilterAlgo_t;
  using Estimate = cudnnConvolutionBwdFilterAlgoPerf_t;
  static constexpr int algorithm_count = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT;

  static bool permits(Algorithm algorithm) {
    const bool uses_atomics = algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0 ||
                              algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3;
    return algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1 ||
           (uses_atomics && !options().deterministic);
  }
  template <class... Rest> static auto rank(cudnnHandle_t handle, ConvDescriptors d, Rest... rest) {
    return cudnnGetConvolutionBackwardFilterAlgorithm_v7(handle, d.image, d.output, d.conv,
                                                         d.filter, rest...);
  }
  template <class... Rest> static auto need(cudnnHandle_t handle, ConvDescriptors d, Rest... rest) {
    return cudnnGetConvolutionBackwardFilterWorkspaceSize(handle, d.image, d.output, d.conv,
                                                          d.filter, rest...);
  }
};

// Takes an algorithm that fits `limit`, after passing over `place` such. They come in the order of
// the heuristics, and then those that it leaves out.
template <class Pass> bool choose_algorithm(cudnnHandle_t handle,
                                            const ConvDescriptors& descriptors, size_t limit,
                                            int place, ConvAlgorithm& chosen) {
  bool is_seen[Pass::algorithm_count] = {};
  const auto accept = [&](typename Pass::Algorithm algorithm) {
    if (!Pass::permits(algorithm) || is_seen[algorithm]) return false;
    is_seen[algorithm] = true;
    chosen = {algorithm, 0};
    return Pass::need(handle, descriptors, algorithm, &chosen.workspace_bytes) ==
               CUDNN_STATUS_SUCCESS &&
           chosen.workspace_bytes <= limit && place-- == 0;
  };
  constexpr int most = 2 * Pass::algorithm_count;  // With and without tensor cores.
  typename Pass::Estimate estimates[most];
  int count = 0;
  if (Pass::rank(handle, descriptors, most, &count, estimates) != CUDNN_STATUS_SUCCESS) count = 0;
  for (int i = 0; i < count; i++)
    if (estimates[i].status == CUDNN_STATUS_SUCCESS && accept(estimates[i].algo)) return true;
  for (int number = 0; number < Pass::algorithm_count; number++)
    if (accept(typename Pass::Algorithm(number))) return true;
  return false;
}

template <class T> Preparation plan_for_cudnn(const Conv& conv, const ConvDescriptors& descriptors,
                                              int place, CudnnConv& plan) {
  const int64_t channels = conv.shape.image().planes, filters = conv.shape.output().planes;
  const int64_t planes = greatest(channels, filters);
  plan = {conv.shape.geometry};
  if (planes > cudnn_most_planes || conv.filter.size() >= 1 << 30 || !plan.geometry.fits_int(1))
    return Preparation::unsuited;
  bool is_framed = false;
  for (const auto& axis : plan.geometry.axes) is_framed = is_framed || !axis.is_symmetric();
  if (is_framed) plan.geometry = with_padding_in_image(plan.geometry);

  const int64_t image_size = channels * plan.geometry.in().volume();
  const int64_t output_size = filters * plan.geometry.out().volume();
  plan.samples = least(conv.shape.samples, items_per_call(greatest(image_size, output_size)));
  if (is_framed) plan.framed_bytes = ceil_ratio(plan.samples * image_size * sizeof(T), 256) * 256;
  if (conv.computed == ConvOperand::filter && plan.samples < conv.shape.samples)
    plan.total_bytes = ceil_ratio(conv.filter.size() * sizeof(Widened<T>), 256) * 256;
  const size_t own_bytes = plan.framed_bytes + plan.total_bytes;
  if (plan.samples == 0 || own_bytes > options().workspace_limit) return Preparation::unsuited;

  const cudnnHandle_t handle = cudnn();
  if (!handle) return Preparation::failed;
  const auto choose = conv.computed == ConvOperand::output  ? choose_algorithm<OutputPass>
                      : conv.computed == ConvOperand::image ? choose_algorithm<ImagePass>
                                                            : choose_algorithm<FilterPass>;
  const size_t limit = options().workspace_limit - own_bytes;
  const int64_t samples[] = {plan.samples, conv.shape.samples % plan.samples};
  for (int call = 0; call < 2 && samples[call]; call++) {
    if (describe(descriptors, cudnn_type<T>, conv, plan.geometry, samples[call]))
      return Preparation::failed;
    if (!choose(handle, descriptors, limit, place, plan.algorithms[call]))
      return Preparation::unsuited;
  }
  request_workspace(
      own_bytes + greatest(plan.algorithms[0].workspace_bytes, plan.algorithms[1].workspace_bytes));
  return Preparation::ready;
}

// The candidates are cuDNN's best algorithms, and then the styles of our tiles.
template <class T>
int plan_conv(const Conv& conv, const ConvDescriptors& descriptors, ConvPlan& plan) {
  if (conv.is_empty()) return 0;
  const ConvShape& shape = conv.shape;
  // With the channels last, all but the best go without tensor cores.
  const int algorithms = !may_use_cudnn() ? 0 : shape.channels_last ? 1 : 2;
  const int styles = plan.tiled.style_count(conv);
  if (algorithms + styles == 0) return 0;

  const auto& [z, y, x] = shape.geometry.axes;
  char problem[256];
  snprintf(
      problem, sizeof problem,
      "conv: cuDNN %zu, operand %d, channels last %d, stride %ld %ld %ld, dilation %ld %ld %ld",
      cudnnGetVersion(), int(conv.computed), shape.channels_last, z.stride, y.stride, x.stride,
      z.dilation, y.dilation, x.dilation);
  const Preparation result =
      prepare_fastest(problem, algorithms + styles, /*carries_over=*/true, [&](int candidate) {
        plan.method = candidate < algorithms ? plan.by_cudnn : plan.in_tiles;
        return candidate < algorithms ? plan_for_cudnn<T>(conv, descriptors, candidate, plan.cudnn)
                                      : plan.tiled.prepare(conv, candidate - algorithms);
      });
  if (result == Preparation::unsuited) plan.method = plan.direct;
  return result == Preparation::failed;
}

template <class T> cudnnStatus_t call_conv(cudnnHandle_t handle, ConvOperand computed,
                                           const ConvDescriptors& d, ConvAlgorithm algorithm,
                                           void* scratch, T* image, T* filter, T* output) {
  const Widened<T> one = 1, zero = 0;
  const size_t bytes = algorithm.workspace_bytes;
  if (bytes == 0) scratch = nullptr;
  if (computed == ConvOperand::output)
    return cudnnConvolutionForward(handle, &one, d.image, image, d.filter, filter, d.conv,
                                   OutputPass::Algorithm(algorithm.number), scratch, bytes, &zero,
                                   d.output, output);
  if (computed == ConvOperand::image)
    return cudnnConvolutionBackwardData(handle, &one, d.filter, filter, d.output, output, d.conv,
                                        ImagePass::Algorithm(algorithm.number), scratch, bytes,
                                        &zero, d.image, image);
  return cudnnConvolutionBackwardFilter(handle, &one, d.image, image, d.output, output, d.conv,
                                        FilterPass::Algorithm(algorithm.number), scratch, bytes,
                                        &zero, d.filter, filter);
}

template <class T> int convolve_by_cudnn(const Conv& conv, const ConvDescriptors& descriptors,
                                         const CudnnConv& plan, const ConvKernels<T>& kernels) {
  const cudnnHandle_t handle = cudnn();
  if (!handle) return 1;
  const bool writes_image = conv.computed == ConvOperand::image;
  const Geometry frames = frames_between(conv.shape.geometry, plan.geometry, !writes_image);
  T* const framed = plan.framed_bytes ? static_cast<T*>(workspace()) : nullptr;
  char* const totals = static_cast<char*>(workspace()) + plan.framed_bytes;
  void* const scratch = totals + plan.total_bytes;
  const int64_t weights = conv.filter.size();

  for (int64_t first = 0; first < conv.shape.samples; first += plan.samples) {
    const int64_t samples = least(plan.samples, conv.shape.samples - first);
    T* image = conv.image.as<T>() + first * (conv.image.size() / conv.shape.samples);
    T* output = conv.output.as<T>() + first * (conv.output.size() / conv.shape.samples);
    const auto reframe = [&](const T* from, T* to) {
      const ConvLayout layout = conv.shape.image();
      const Grid grid = grid_for(samples * layout.planes * frames.out().volume());
      return kernels.reframe(grid, frames, samples, layout.planes, layout.channels_last, from, to);
    };
    if (describe(descriptors, cudnn_type<T>, conv, plan.geometry, samples)) return 1;
    if (framed && !writes_image && reframe(image, framed)) return 1;
    const cudnnStatus_t status =
        call_conv(handle, conv.computed, descriptors, plan.algorithms[samples < plan.samples],
                  scratch, framed ? framed : image, conv.filter.as<T>(), output);
    // Support also depends on the alignment of the arrays, which a plan does not know.
    if (is_unsupported(status)) return convolve_directly(conv, kernels);
    if (check(status, "cuDNN's convolution")) return 1;
    if (framed && writes_image && reframe(framed, image)) return 1;
    if (plan.total_bytes &&
        kernels.accumulate(grid_for(weights), weights, first == 0, conv.filter.as<T>(), totals))
      return 1;
  }
  return 0;
}

template <class T> int convolve(const Conv& conv, const ConvDescriptors& descriptors,
                                const ConvPlan& plan, const ConvKernels<T>& kernels) {
  if (conv.is_empty()) {
    if (const int64_t count = conv.result().size())
      SG_CHECK(cudaMemsetAsync(conv.result().data, 0, count * sizeof(T), stream()));
    return 0;
  }
  switch (plan.method) {
    case ConvPlan::by_cudnn: return convolve_by_cudnn(conv, descriptors, plan.cudnn, kernels);
    case ConvPlan::in_tiles: return plan.tiled.run(conv);
    default: return convolve_directly(conv, kernels);
  }
}

}  // namespace sg::nn

#section support_code_struct

cudnnTensorDescriptor_t APPLY_SPECIFIC(image_descriptor);
cudnnFilterDescriptor_t APPLY_SPECIFIC(filter_descriptor);
cudnnTensorDescriptor_t APPLY_SPECIFIC(output_descriptor);
cudnnConvolutionDescriptor_t APPLY_SPECIFIC(conv_descriptor);

sg::nn::ConvDescriptors APPLY_SPECIFIC(descriptors)() const {
  return {APPLY_SPECIFIC(image_descriptor), APPLY_SPECIFIC(filter_descriptor),
          APPLY_SPECIFIC(output_descriptor), APPLY_SPECIFIC(conv_descriptor)};
}

int APPLY_SPECIFIC(conv)(const sg::Array& first, const sg::Array& second, const sg::Array& result,
                         const PARAMS_TYPE* params) {
  return sg::nn::convolve<DTYPE_OUTPUT_0>(
      {first, second, result, params, SIZES}, APPLY_SPECIFIC(descriptors)(), PLAN->conv,
      {KERNEL(conv_output), KERNEL(conv_image), KERNEL(conv_filter), KERNEL(conv_reframe),
       KERNEL(conv_accumulate)});
}

#section init_code_struct

SG_CHECK(cudnnCreateTensorDescriptor(&APPLY_SPECIFIC(image_descriptor)));
SG_CHECK(cudnnCreateFilterDescriptor(&APPLY_SPECIFIC(filter_descriptor)));
SG_CHECK(cudnnCreateTensorDescriptor(&APPLY_SPECIFIC(output_descriptor)));
SG_CHECK(cudnnCreateConvolutionDescriptor(&APPLY_SPECIFIC(conv_descriptor)));

#section cleanup_code_struct

if (auto made = APPLY_SPECIFIC(image_descriptor)) cudnnDestroyTensorDescriptor(made);
if (auto made = APPLY_SPECIFIC(filter_descriptor)) cudnnDestroyFilterDescriptor(made);
if (auto made = APPLY_SPECIFIC(output_descriptor)) cudnnDestroyTensorDescriptor(made);
if (auto made = APPLY_SPECIFIC(conv_descriptor)) cudnnDestroyConvolutionDescriptor(made);

#section support_code_plan

sg::nn::ConvPlan conv;

#section init_code_plan

if (sg::nn::plan_conv<DTYPE_OUTPUT_0>({INPUT_0, INPUT_1, OUTPUT_0, PARAMS, SIZES},
                                      APPLY_SPECIFIC(descriptors)(), PLAN->conv))
  FAIL;
