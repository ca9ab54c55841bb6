// A convolution, as the code of both devices sees it.
#pragma once

#include "windows.h"
#ifndef __CUDACC_RTC__
#include "symgraph_op.h"
#endif

namespace sg::nn {

// The array that a node computes from the other two. The values are those of ops/conv.py.
enum class ConvOperand { image, filter, output };

struct ConvShape {
  int64_t samples, groups;
  int64_t channels, filters;  // In one group.
  Geometry geometry;
};

#ifndef __CUDACC_RTC__

// The arrays of a node by their part in the forward convolution. One of them is the result.
struct Conv {
  ConvOperand computed;
  Array image, filter, output;
  ConvShape shape;

  template <class Params>
  Conv(const Array& first, const Array& second, const Array& result, const Params* params,
       const int64_t* padding)
      : computed(ConvOperand(params->computed)),
        image(computed == ConvOperand::image ? result : first),
        filter(computed == ConvOperand::filter ? result : second),
        output(computed == ConvOperand::image    ? first
               : computed == ConvOperand::filter ? second
                                                 : result),
        shape{
            image.shape[0], params->groups, filter.shape[1], filter.shape[0] / params->groups, {}} {
    for (int axis = 0; axis < rank(); axis++)
      shape.geometry.axes[3 - rank() + axis] = {image.shape[2 + axis],  output.shape[2 + axis],
                                                filter.shape[2 + axis], params->stride[axis],
                                                padding[axis],          params->dilation[axis]};
  }

  int rank() const { return image.rank - 2; }
  const Array& result() const {
    return computed == ConvOperand::image    ? image
           : computed == ConvOperand::filter ? filter
                                             : output;
  }
  // Whether there is nothing to add up, so that the result is all zeros.
  bool is_empty() const { return !image.size() || !filter.size() || !output.size(); }
};

#endif

}  // namespace sg::nn
