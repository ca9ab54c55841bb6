// Convolution by its definition, a term at a time, for images that are empty or cannot be padded.
#pragma once

#include "cpu_conv_sizes.h"

namespace sg::products {

// Whether the padded image would be huge, and hardly any of it under a tap.
SG_DIRECTING inline bool is_mostly_padding(const ConvShape& shape) {
  double padded = 1, used = 1;
  for (const auto& axis : shape.geometry.axes) {
    padded *= ConvSizes::padded_size(axis);
    used *= greatest<double>(axis.in, double(axis.out) * axis.window);
  }
  return padded > 8 * used && padded * shape.samples * shape.groups * shape.channels > 1 << 28;
}

template <class T> SG_DIRECTING void add_term_by_term(const Conv& conv) {
  clear(conv.result().as<T>(), conv.result().size());
  if (conv.is_empty()) return;
  const ConvShape& shape = conv.shape;
  const auto& [z, y, x] = shape.geometry.axes;
  const nn::ConvLayout image = shape.image(), filter = shape.filter(), output = shape.output();
  for (int64_t i = 0, count = conv.output.size(); i < count; i++) {
    const int64_t sample = i / output.item_size();
    const nn::Point<int64_t> window = output.locate(i);
    T& sum = conv.output.as<T>()[i];
    for (int64_t k = 0; k < filter.item_size(); k++) {
      const nn::Point<int64_t> tap = filter.locate(k);
      const nn::Point<int64_t> at{window.plane / shape.filters * shape.channels + tap.plane,
                                  z.cell(window.z, tap.z), y.cell(window.y, tap.y),
                                  x.cell(window.x, tap.x)};
      T padding = 0, *cell = &padding;
      if (image.cells.holds(at.z, at.y, at.x))
        cell = conv.image.as<T>() + image.offset(sample, at.plane, at.z, at.y, at.x);
      T& weight = conv.filter.as<T>()[window.plane * filter.item_size() + k];
      if (conv.computed == ConvOperand::image) *cell += weight * sum;
      else if (conv.computed == ConvOperand::filter) weight += *cell * sum;
      else sum += *cell * weight;
    }
  }
}

}  // namespace sg::products
