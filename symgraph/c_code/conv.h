// A convolution, as the code of both devices sees it.
#pragma once

#include "windows.h"
#ifndef __CUDACC_RTC__
#include "symgraph_op.h"
#endif

namespace sg::nn {

// The array that a node computes from the other two. The values are those of ops/conv.py.
enum class ConvOperand { image, filter, output };

// Where the elements of an array lie. Its items are samples or filters, each with some planes.
struct ConvLayout {
  int64_t planes;
  Extents<int64_t> cells;
  bool channels_last;

  SG_INLINE int64_t item_size() const { return planes * cells.volume(); }
  SG_INLINE int64_t offset(int64_t item, int64_t plane, int64_t z, int64_t y, int64_t x) const {
    const int64_t cell = cells.offset(z, y, x);
    return item * item_size() +
           (channels_last ? cell * planes + plane : plane * cells.volume() + cell);
  }
  // The place within its item of the element at `offset`.
  SG_INLINE Point<int64_t> locate(int64_t offset) const {
    offset %= item_size();
    Point<int64_t> at = cells.locate(channels_last ? offset / planes : offset);
    if (channels_last) at.plane = offset % planes;
    return at;
  }
};

struct ConvShape {
  int64_t samples, groups;
  int64_t channels, filters;  // In one group.
  bool channels_last;
  Geometry geometry;

  SG_INLINE ConvLayout image() const { return {groups * channels, geometry.in(), channels_last}; }
  SG_INLINE ConvLayout filter() const { return {channels, geometry.taps(), channels_last}; }
  SG_INLINE ConvLayout output() const { return {groups * filters, geometry.out(), channels_last}; }
};

#ifndef __CUDACC_RTC__

// The arrays of a node by their part in the forward convolution. One of them is the result.
struct Conv {
  ConvOperand computed;
  Array image, filter, output;
  ConvShape shape;

  template <class Params> Conv(const Array& first, const Array& second, const Array& result,
                               const Params* params, const int64_t* padding)
      : computed(ConvOperand(params->computed)),
        image(computed == ConvOperand::image ? result : first),
        filter(computed == ConvOperand::filter ? result : second),
        output(computed == ConvOperand::image    ? first
               : computed == ConvOperand::filter ? second
                                                 : result),
        shape{image.shape[0],
              params->groups,
              filter.shape[params->channels_last ? rank() + 1 : 1],
              filter.shape[0] / params->groups,
              params->channels_last,
              {}} {
    for (int axis = 0, at = shape.channels_last ? 1 : 2; axis < rank(); axis++, at++)
      shape.geometry.axes[3 - rank() + axis] = {image.shape[at],  output.shape[at],
                                                filter.shape[at], params->stride[axis],
                                                padding[axis],    params->dilation[axis]};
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
