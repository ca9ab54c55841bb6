// What the ops that call cuDNN share: its data types, its limits, and dense tensor descriptors.
#pragma once

#include "symgraph_cudnn.h"
#include "windows.h"

namespace sg::nn {

template <class T> constexpr bool cudnn_takes = false;
template <> inline constexpr bool cudnn_takes<float> = true;
template <> inline constexpr bool cudnn_takes<double> = true;

template <class T> constexpr cudnnDataType_t cudnn_type =
    sizeof(T) == 8 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
template <> inline constexpr cudnnDataType_t cudnn_type<bfloat16> = CUDNN_DATA_BFLOAT16;

// Some of cuDNN's kernels put samples or channels on a grid axis that ends at 65,535.
constexpr int64_t cudnn_most_planes = 1 << 15;

inline bool may_use_cudnn() { return options().kernels != Kernels::own; }

inline bool is_unsupported(cudnnStatus_t status) {
  return CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED;
}

// How many items of `size` elements go into one call.
inline int64_t items_per_call(int64_t size) {
  return least(cudnn_most_planes, ((1 << 30) - 1) / size);
}

// One int per spatial axis, as cuDNN takes them. It has no images of one axis.
struct AxisValues {
  int values[3], rank;

  AxisValues(const Geometry& geometry, int image_rank, int64_t WindowAxis<int64_t>::* member)
      : values{}, rank(greatest(image_rank, 2)) {
    for (int axis = 0; axis < rank; axis++) values[axis] = geometry.axes[3 - rank + axis].*member;
  }
};

// The shape of a dense array with two axes before the spatial ones. In memory the second of them
// may come last.
struct CudnnShape {
  int sizes[5], strides[5], rank;

  CudnnShape(int64_t first, int64_t second, const AxisValues& spatial, bool channels_last = false)
      : sizes{int(first), int(second)}, strides{}, rank(2 + spatial.rank) {
    for (int axis = 2; axis < rank; axis++) sizes[axis] = spatial.values[axis - 2];
    int cells = 1;
    for (int axis = rank - 1; axis >= 2; cells *= sizes[axis--])
      strides[axis] = channels_last ? cells * sizes[1] : cells;
    strides[1] = channels_last ? 1 : cells;
    strides[0] = cells * sizes[1];
  }
};

inline int describe(cudnnTensorDescriptor_t tensor, cudnnDataType_t type, const CudnnShape& shape) {
  SG_CHECK(cudnnSetTensorNdDescriptor(tensor, type, shape.rank, shape.sizes, shape.strides));
  return 0;
}

}  // namespace sg::nn
