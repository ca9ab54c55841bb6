// cuDNN's legacy convolution and pooling by their definitions.
#include <cudnn.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "emulator.h"
#include "symgraph_common.h"

using Axes = std::array<int64_t, 3>;  // Images of two axes get a third in front.

struct cudnnContext {
  cudaStream_t stream;
};

struct cudnnTensorStruct {
  cudnnDataType_t type;
  int64_t items, channels, item_stride, channel_stride;
  Axes sizes, strides;

  int64_t cells() const { return sizes[0] * sizes[1] * sizes[2]; }
  int64_t count() const { return items * channels * cells(); }
};
struct cudnnFilterStruct : cudnnTensorStruct {};

struct Windows {
  Axes padding, stride, dilation;
};
struct cudnnConvolutionStruct : Windows {
  int groups = 1;
};
struct cudnnPoolingStruct : Windows {
  cudnnPoolingMode_t mode;
  Axes sizes;
};
struct cudnnCTCLossStruct {};

namespace {

using Tensor = cudnnTensorStruct;
using Values = std::vector<double>;  // A tensor's elements, dense and channels first.
constexpr auto success = CUDNN_STATUS_SUCCESS;
constexpr size_t workspace_bytes = 4096;

Axes axes(int rank, const int* values, int otherwise) {
  Axes result = {otherwise, otherwise, otherwise};
  return std::copy(values, values + rank, result.end() - rank), result;
}

double number_at(const Tensor& tensor, const void* data, int64_t offset = 0) {
  if (tensor.type == CUDNN_DATA_BFLOAT16) return ((sg::bfloat16*)data)[offset];
  return tensor.type == CUDNN_DATA_DOUBLE ? ((double*)data)[offset] : ((float*)data)[offset];
}

template <class Visit> void for_each_cell(Axes sizes, Visit visit) {
  for (int64_t z = 0, number = 0; z < sizes[0]; z++)
    for (int64_t y = 0; y < sizes[1]; y++)
      for (int64_t x = 0; x < sizes[2]; x++) visit(number++, Axes{z, y, x});
}

template <class Visit> void for_each_offset(const Tensor& tensor, Visit visit) {
  for (int64_t item = 0; item < tensor.items; item++)
    for (int64_t channel = 0; channel < tensor.channels; channel++)
      for_each_cell(tensor.sizes, [&](int64_t, Axes at) {
        visit(item * tensor.item_stride + channel * tensor.channel_stride +
              at[0] * tensor.strides[0] + at[1] * tensor.strides[1] + at[2] * tensor.strides[2]);
      });
}

Values load(const Tensor& tensor, const void* data) {
  Values values;
  for_each_offset(tensor, [&](int64_t at) { values.push_back(number_at(tensor, data, at)); });
  return values;
}

// Queues `data = alpha * compute() + beta * data`.
cudnnStatus_t blend(cudnnHandle_t handle, const void* alpha, const void* beta, Tensor tensor,
                    void* data, std::function<Values()> compute) {
  const Tensor factor = {tensor.type == CUDNN_DATA_DOUBLE ? tensor.type : CUDNN_DATA_FLOAT};
  const double of_new = number_at(factor, alpha), of_old = number_at(factor, beta);
  emulator::enqueue(handle->stream, [=] {
    const Values values = compute();
    auto next = values.begin();
    for_each_offset(tensor, [&](int64_t at) {
      const double value = of_new * *next++ + (of_old ? of_old * number_at(tensor, data, at) : 0);
      if (tensor.type == CUDNN_DATA_DOUBLE) ((double*)data)[at] = value;
      else if (tensor.type == CUDNN_DATA_BFLOAT16) ((sg::bfloat16*)data)[at] = value;
      else ((float*)data)[at] = value;
    });
    return cudaSuccess;
  });
  return success;
}

// The taps of each window that fall inside the image, as numbers of cells.
struct Tap {
  int64_t in, tap, out;
};
std::vector<Tap> taps_of(const Windows& windows, Axes in, Axes taps, Axes out) {
  std::vector<Tap> found;
  for_each_cell(out, [&](int64_t out_number, Axes place) {
    for_each_cell(taps, [&](int64_t tap_number, Axes tap) {
      int64_t in_number = 0;
      for (int axis = 0; axis < 3; axis++) {
        const int64_t at = place[axis] * windows.stride[axis] + tap[axis] * windows.dilation[axis] -
                           windows.padding[axis];
        if (at < 0 || at >= in[axis]) return;
        in_number = in_number * in[axis] + at;
      }
      found.push_back({in_number, tap_number, out_number});
    });
  });
  return found;
}

bool fits(const Windows& windows, const Tensor& image, Axes taps, const Tensor& output) {
  for (int axis = 0; axis < 3; axis++) {
    const int64_t reach = (taps[axis] - 1) * windows.dilation[axis] + 1;
    const int64_t room = image.sizes[axis] + 2 * windows.padding[axis] - reach;
    if (room < 0 || output.sizes[axis] != room / windows.stride[axis] + 1) return false;
  }
  return image.items == output.items;
}

// Poisons it, which shows if anything else lives there.
bool use_workspace(cudnnHandle_t handle, int algorithm, void* workspace, size_t bytes) {
  return bytes >= algorithm * workspace_bytes &&
         !cudaMemsetAsync(workspace, emulator::poison, bytes, handle->stream);
}

enum Operand { image, filter, output };

// Computes one operand from the two others.
template <Operand computed> cudnnStatus_t convolve(cudnnHandle_t handle,
                                                   cudnnConvolutionStruct conv, const void* alpha,
                                                   const void* beta, std::array<Tensor, 3> tensors,
                                                   std::array<const void*, 3> data) {
  const Tensor x = tensors[image], w = tensors[filter], y = tensors[output];
  if (!fits(conv, x, w.sizes, y) || x.channels != w.channels * conv.groups ||
      y.channels != w.items || w.items % conv.groups)
    return CUDNN_STATUS_BAD_PARAM;
  return blend(handle, alpha, beta, tensors[computed], (void*)data[computed], [=] {
    Values values[3];
    for (int i = 0; i < 3; i++)
      values[i] = i == computed ? Values(tensors[i].count()) : load(tensors[i], data[i]);
    const std::vector<Tap> taps = taps_of(conv, x.sizes, w.sizes, y.sizes);
    for (int64_t item = 0; item < x.items; item++)
      for (int64_t k = 0; k < w.items; k++)
        for (int64_t c = 0; c < w.channels; c++) {
          const int64_t channel = k / (w.items / conv.groups) * w.channels + c;
          double* in = &values[image][(item * x.channels + channel) * x.cells()];
          double* weights = &values[filter][(k * w.channels + c) * w.cells()];
          double* out = &values[output][(item * y.channels + k) * y.cells()];
          for (const Tap& at : taps)
            if (computed == output) out[at.out] += in[at.in] * weights[at.tap];
            else if (computed == image) in[at.in] += out[at.out] * weights[at.tap];
            else weights[at.tap] += in[at.in] * out[at.out];
        }
    return values[computed];
  });
}

// The gradient of the images: each window's goes to its first maximum.
Values to_maxima(const Values& images, const Values& seeds, const std::vector<Tap>& taps,
                 const Tensor& x, const Tensor& y) {
  Values gradient(x.count());
  for (int64_t plane = 0; plane < x.items * x.channels; plane++) {
    std::vector<int64_t> winners(y.cells(), -1);
    for (const Tap& at : taps) {
      const int64_t cell = plane * x.cells() + at.in;
      if (winners[at.out] < 0 || images[cell] > images[winners[at.out]]) winners[at.out] = cell;
    }
    for (int64_t out = 0; out < y.cells(); out++)
      if (winners[out] >= 0) gradient[winners[out]] += seeds[plane * y.cells() + out];
  }
  return gradient;
}

template <Operand computed>
cudnnStatus_t pool(cudnnHandle_t handle, cudnnPoolingStruct pool, const void* alpha,
                   const void* beta, Tensor x, const void* x_data, Tensor y, const void* y_data,
                   Tensor images = {}, const void* images_data = nullptr) {
  if (!fits(pool, x, pool.sizes, y) || x.channels != y.channels) return CUDNN_STATUS_BAD_PARAM;
  const bool is_max =
      pool.mode == CUDNN_POOLING_MAX || pool.mode == CUDNN_POOLING_MAX_DETERMINISTIC;
  const bool is_forward = computed == output;
  return blend(handle, alpha, beta, is_forward ? y : x, (void*)(is_forward ? y_data : x_data), [=] {
    Values in = is_forward ? load(x, x_data) : Values(x.count());
    Values out = is_forward ? Values(y.count(), is_max ? -INFINITY : 0) : load(y, y_data);
    const std::vector<Tap> taps = taps_of(pool, x.sizes, pool.sizes, y.sizes);
    Values divisors(y.cells());
    for (const Tap& at : taps) divisors[at.out]++;
    if (pool.mode == CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING)
      divisors.assign(y.cells(), pool.sizes[0] * pool.sizes[1] * pool.sizes[2]);
    if (is_max && !is_forward) return to_maxima(load(images, images_data), out, taps, x, y);
    for (int64_t plane = 0; plane < x.items * x.channels; plane++)
      for (const Tap& at : taps) {
        double &cell = in[plane * x.cells() + at.in], &pooled = out[plane * y.cells() + at.out];
        if (is_max) pooled = cell > pooled || cell != cell ? cell : pooled;
        else if (is_forward) pooled += cell / divisors[at.out];
        else cell += pooled / divisors[at.out];
      }
    return is_forward ? out : in;
  });
}

}  // namespace

// These take any arguments, and look at none.
#define ANSWER(status, name)                \
  cudnnStatus_t answer_##name() asm(#name); \
  cudnnStatus_t answer_##name() { return CUDNN_STATUS_##status; }
ANSWER(SUCCESS, cudnnSetConvolutionMathType)
ANSWER(SUCCESS, cudnnSetCTCLossDescriptor_v9)
ANSWER(NOT_SUPPORTED, cudnnGetCTCLossWorkspaceSize_v8)
ANSWER(NOT_SUPPORTED, cudnnCTCLoss_v8)

#define DESCRIPTOR(Kind)                                                               \
  cudnnStatus_t cudnnCreate##Kind##Descriptor(cudnn##Kind##Descriptor_t* made) {       \
    return *made = new cudnn##Kind##Struct{}, success;                                 \
  }                                                                                    \
  cudnnStatus_t cudnnDestroy##Kind##Descriptor(cudnn##Kind##Descriptor_t descriptor) { \
    return delete descriptor, success;                                                 \
  }
DESCRIPTOR(Tensor)
DESCRIPTOR(Filter)
DESCRIPTOR(Convolution)
DESCRIPTOR(Pooling)
DESCRIPTOR(CTCLoss)

// Each pass offers its algorithm 1, which needs a workspace, and then 0, which needs none.
#define ALGORITHMS(Pass, Short, First, Second, Result)                                   \
  cudnnStatus_t cudnnGetConvolution##Pass##Algorithm_v7(                                 \
      cudnnHandle_t, cudnn##First##Descriptor_t, cudnn##Second##Descriptor_t,            \
      cudnnConvolutionDescriptor_t, cudnn##Result##Descriptor_t, int wanted, int* found, \
      cudnnConvolution##Short##AlgoPerf_t* results) {                                    \
    for (*found = 0; *found < std::min(wanted, 2); ++*found)                             \
      results[*found] = {cudnnConvolution##Short##Algo_t(1 - *found)};                   \
    return success;                                                                      \
  }                                                                                      \
  cudnnStatus_t cudnnGetConvolution##Pass##WorkspaceSize(                                \
      cudnnHandle_t, cudnn##First##Descriptor_t, cudnn##Second##Descriptor_t,            \
      cudnnConvolutionDescriptor_t, cudnn##Result##Descriptor_t,                         \
      cudnnConvolution##Short##Algo_t algorithm, size_t* bytes) {                        \
    return *bytes = algorithm * workspace_bytes,                                         \
           algorithm < 2 ? success : CUDNN_STATUS_NOT_SUPPORTED;                         \
  }
ALGORITHMS(Forward, Fwd, Tensor, Filter, Tensor)
ALGORITHMS(BackwardData, BwdData, Filter, Tensor, Tensor)
ALGORITHMS(BackwardFilter, BwdFilter, Tensor, Tensor, Filter)

size_t cudnnGetVersion() { return CUDNN_VERSION; }
const char* cudnnGetErrorString(cudnnStatus_t) { return "the emulated cuDNN refuses this"; }
void cudnnGetLastErrorString(char* message, size_t) { *message = 0; }
cudnnStatus_t cudnnCreate(cudnnHandle_t* made) { return *made = new cudnnContext{}, success; }
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return handle->stream = stream, success;
}

cudnnStatus_t cudnnSetTensorNdDescriptor(Tensor* tensor, cudnnDataType_t type, int rank,
                                         const int* sizes, const int* strides) {
  if (*std::min_element(sizes, sizes + rank) < 1) return CUDNN_STATUS_BAD_PARAM;
  if (rank < 3 || rank > 5 || (type > CUDNN_DATA_DOUBLE && type != CUDNN_DATA_BFLOAT16))
    return CUDNN_STATUS_NOT_SUPPORTED;
  *tensor = {type,
             sizes[0],
             sizes[1],
             strides[0],
             strides[1],
             axes(rank - 2, sizes + 2, 1),
             axes(rank - 2, strides + 2, 0)};
  return success;
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int rank, const int* sizes) {
  const bool has_channels_last = format == CUDNN_TENSOR_NHWC;
  int strides[CUDNN_DIM_MAX], stride = has_channels_last ? sizes[1] : 1;
  for (int axis = rank - 1; axis > 1; axis--) strides[axis] = stride, stride *= sizes[axis];
  strides[1] = has_channels_last ? 1 : stride;
  strides[0] = has_channels_last ? stride : stride * sizes[1];
  return cudnnSetTensorNdDescriptor(filter, type, rank, sizes, strides);
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t conv, int rank,
                                              const int* padding, const int* stride,
                                              const int* dilation, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t) {
  *conv = {{axes(rank, padding, 0), axes(rank, stride, 1), axes(rank, dilation, 1)}, conv->groups};
  return mode == CUDNN_CROSS_CORRELATION ? success : CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t conv, int groups) {
  return conv->groups = groups, success;
}

cudnnStatus_t cudnnSetPoolingNdDescriptor(cudnnPoolingDescriptor_t pool, cudnnPoolingMode_t mode,
                                          cudnnNanPropagation_t, int rank, const int* window,
                                          const int* padding, const int* stride) {
  *pool = {{axes(rank, padding, 0), axes(rank, stride, 1), {1, 1, 1}}, mode, axes(rank, window, 1)};
  return success;
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, Tensor* x,
                                      const void* x_data, cudnnFilterStruct* w, const void* w_data,
                                      cudnnConvolutionStruct* conv,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace,
                                      size_t bytes, const void* beta, Tensor* y, void* y_data) {
  if (!use_workspace(handle, algorithm, workspace, bytes)) return CUDNN_STATUS_BAD_PARAM;
  return convolve<output>(handle, *conv, alpha, beta, {*x, *w, *y}, {x_data, w_data, y_data});
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha,
                                           cudnnFilterStruct* w, const void* w_data, Tensor* y,
                                           const void* y_data, cudnnConvolutionStruct* conv,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace,
                                           size_t bytes, const void* beta, Tensor* x,
                                           void* x_data) {
  if (!use_workspace(handle, algorithm, workspace, bytes)) return CUDNN_STATUS_BAD_PARAM;
  return convolve<image>(handle, *conv, alpha, beta, {*x, *w, *y}, {x_data, w_data, y_data});
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha, Tensor* x,
                                             const void* x_data, Tensor* y, const void* y_data,
                                             cudnnConvolutionStruct* conv,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm,
                                             void* workspace, size_t bytes, const void* beta,
                                             cudnnFilterStruct* w, void* w_data) {
  if (!use_workspace(handle, algorithm, workspace, bytes)) return CUDNN_STATUS_BAD_PARAM;
  return convolve<filter>(handle, *conv, alpha, beta, {*x, *w, *y}, {x_data, w_data, y_data});
}

cudnnStatus_t cudnnPoolingForward(cudnnHandle_t handle, cudnnPoolingStruct* windows,
                                  const void* alpha, Tensor* x, const void* x_data,
                                  const void* beta, Tensor* y, void* y_data) {
  return pool<output>(handle, *windows, alpha, beta, *x, x_data, *y, y_data);
}

cudnnStatus_t cudnnPoolingBackward(cudnnHandle_t handle, cudnnPoolingStruct* windows,
                                   const void* alpha, Tensor*, const void*, Tensor* y,
                                   const void* y_data, Tensor* images, const void* images_data,
                                   const void* beta, Tensor* x, void* x_data) {
  return pool<image>(handle, *windows, alpha, beta, *x, x_data, *y, y_data, *images, images_data);
}
