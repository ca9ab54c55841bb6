// The algorithms of cuDNN's legacy convolution: choosing one, and calling it.
#pragma once

#include "conv.h"
#include "dnn_tensor.h"

namespace sg::nn {

// The type of sums, and of the factors that cuDNN takes.
template <class T> using Widened = decltype(T() + 0.0f);

struct ConvDescriptors {
  cudnnTensorDescriptor_t image = nullptr, output = nullptr;
  cudnnFilterDescriptor_t filter = nullptr;
  cudnnConvolutionDescriptor_t conv = nullptr;

  ConvDescriptors() = default;
  ConvDescriptors(const ConvDescriptors&) = delete;
  ~ConvDescriptors() {
    if (image) cudnnDestroyTensorDescriptor(image);
    if (output) cudnnDestroyTensorDescriptor(output);
    if (filter) cudnnDestroyFilterDescriptor(filter);
    if (conv) cudnnDestroyConvolutionDescriptor(conv);
  }

  int create() {
    SG_CHECK(cudnnCreateTensorDescriptor(&image));
    SG_CHECK(cudnnCreateTensorDescriptor(&output));
    SG_CHECK(cudnnCreateFilterDescriptor(&filter));
    SG_CHECK(cudnnCreateConvolutionDescriptor(&conv));
    return 0;
  }
};

struct ConvAlgorithm {
  int number;  // In the enumeration of its pass.
  size_t workspace_bytes;
};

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
  template <class... Rest>
  static auto rank(cudnnHandle_t handle, const ConvDescriptors& d, Rest... rest) {
    return cudnnGetConvolutionForwardAlgorithm_v7(handle, d.image, d.filter, d.conv, d.output,
                                                  rest...);
  }
  template <class... Rest>
  static auto need(cudnnHandle_t handle, const ConvDescriptors& d, Rest... rest) {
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
  template <class... Rest>
  static auto rank(cudnnHandle_t handle, const ConvDescriptors& d, Rest... rest) {
    return cudnnGetConvolutionBackwardDataAlgorithm_v7(handle, d.filter, d.output, d.conv, d.image,
                                                       rest...);
  }
  template <class... Rest>
  static auto need(cudnnHandle_t handle, const ConvDescriptors& d, Rest... rest) {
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
  template <class... Rest>
  static auto rank(cudnnHandle_t handle, const ConvDescriptors& d, Rest... rest) {
    return cudnnGetConvolutionBackwardFilterAlgorithm_v7(handle, d.image, d.output, d.conv,
                                                         d.filter, rest...);
  }
  template <class... Rest>
  static auto need(cudnnHandle_t handle, const ConvDescriptors& d, Rest... rest) {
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

}  // namespace sg::nn
