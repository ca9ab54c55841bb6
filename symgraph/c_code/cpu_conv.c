// Convolution and its two gradients on the CPU. A plan takes the method that should be fastest.
//
// The method, and the order of each sum in it, depend only on shapes. So the number of threads
// changes no bit.

#section support_code

#include "cpu_conv_patches.h"
#include "cpu_conv_rows.h"
#include "cpu_conv_winograd.h"
#include "cpu_matmul.h"

namespace sg::products {
// With one tap that meets every cell, each sample is the filter's matrix times a matrix of planes.
template <class T> struct Pointwise {
  SG_INLINE static bool suits(const ConvSizes& sizes, ConvOperand computed) {
    return computed != ConvOperand::filter && sizes.groups == 1 && sizes.taps == 1 &&
           sizes.area == sizes.padded.volume() && sizes.area == sizes.geometry.in().volume();
  }
  SG_DIRECTING static MatMul<T> product(const Conv& conv) {
    const ConvShape& shape = conv.shape;
    const bool is_forward = conv.computed == ConvOperand::output;
    const int64_t m = is_forward ? shape.filters : shape.channels,
                  k = is_forward ? shape.channels : shape.filters;
    const int64_t n = shape.geometry.out().volume();
    const Strided<T> filter{conv.filter.as<T>(), shape.channels, 1};
    const Strided<T> given{(is_forward ? conv.image : conv.output).as<T>(), n, 1};
    return MatMul<T>{shape.samples,
                     m,
                     n,
                     k,
                     is_forward ? filter : filter.transposed(),
                     given,
                     {conv.result().as<T>(), n, 1},
                     0,
                     k * n,
                     1}
        .oriented();
  }
};

// Whether the padded image would be huge, and hardly any of it under a tap.
SG_DIRECTING inline bool is_mostly_padding(const ConvShape& shape) {
  double padded = 1, used = 1;
  for (const auto& axis : shape.geometry.axes) {
    padded *= ConvSizes::padded_size(axis);
    used *= greatest<double>(axis.in, double(axis.out) * axis.window);
  }
  return padded > 8 * used && padded * shape.samples * shape.groups * shape.channels > 1 << 28;
}

// For such a geometry, and for empty arrays: the definition, a term at a time.
template <class T> SG_DIRECTING void add_term_by_term(const Conv& conv) {
  clear(conv.result().as<T>(), conv.result().size());
  if (conv.is_empty()) return;
  const ConvShape& shape = conv.shape;
  const auto& [depth, height, width] = shape.geometry.axes;
  const nn::ConvLayout image = shape.image(), filter = shape.filter(), output = shape.output();
  for (int64_t i = 0, count = conv.output.size(); i < count; i++) {
    const nn::Point<int64_t> at = output.locate(i);
    for (int64_t k = 0; k < filter.item_size(); k++) {
      const nn::Point<int64_t> tap = filter.locate(k);
      const int64_t z = depth.cell(at.z, tap.z), y = height.cell(at.y, tap.y),
                    x = width.cell(at.x, tap.x);
      const int64_t plane = at.plane / shape.filters * shape.channels + tap.plane;
      T padding = 0;
      T& cell = image.cells.holds(z, y, x)
                    ? conv.image.as<T>()[image.offset(i / output.item_size(), plane, z, y, x)]
                    : padding;
      T &weight = conv.filter.as<T>()[at.plane * filter.item_size() + k],
        &sum = conv.output.as<T>()[i];
      if (conv.computed == ConvOperand::image) cell += weight * sum;
      else if (conv.computed == ConvOperand::filter) weight += cell * sum;
      else sum += cell * weight;
    }
  }
}

template <class T, ConvOperand Computed> struct ConvMethods {
  static constexpr bool has_winograd = sizeof(T) == 4;

  ByPatches<T, Computed> by_patches;
  ByRows<T, Computed> by_rows;
  ByWinograd<Computed> by_winograd;
  bool uses_rows, tries_winograd;

  SG_DIRECTING void choose(const ConvSizes& sizes) {
    by_patches.sizes = by_rows.sizes = by_winograd.sizes = sizes;
    const double patches = patches_cost<T>(sizes, Computed), rows = by_rows.cost(Computed);
    uses_rows = rows < patches;
    Planner<T> planner(sizes.cycles);
    uses_rows ? by_rows.plan(planner) : by_patches.plan(planner);
    if constexpr (has_winograd) {
      tries_winograd = options().allow_tf32 && by_winograd.tile() &&
                       by_winograd.cost(Computed) < least(patches, rows);
      planner.start_over();
      if (tries_winograd) by_winograd.plan(planner);
    }
    planner.request();
  }

  SG_DIRECTING void run(const Conv& conv) const {
    T* const memory = static_cast<T*>(workspace());
    if constexpr (has_winograd)
      if (tries_winograd && by_winograd.run(conv, memory)) return;
    uses_rows ? by_rows.run(conv, memory) : by_patches.run(conv, memory);
  }
};

template <class T> struct ConvPlan {
  bool is_sparse, is_pointwise;
  MatMulPlan<T> pointwise;
  ConvMethods<T, ConvOperand::image> image;
  ConvMethods<T, ConvOperand::filter> filter;
  ConvMethods<T, ConvOperand::output> output;

  SG_DIRECTING void choose(const Conv& conv) {
    is_sparse = conv.is_empty() || is_mostly_padding(conv.shape);
    if (is_sparse) return;
    const ConvSizes sizes = ConvSizes::of(conv.shape);
    is_pointwise = Pointwise<T>::suits(sizes, conv.computed) && sizes.area >= 2 * vector_lanes<T>;
    if (is_pointwise) pointwise.choose(Pointwise<T>::product(conv));
    else if (conv.computed == ConvOperand::image) image.choose(sizes);
    else if (conv.computed == ConvOperand::filter) filter.choose(sizes);
    else output.choose(sizes);
  }

  SG_DIRECTING void run(const Conv& conv) const {
    if (is_sparse) add_term_by_term<T>(conv);
    else if (is_pointwise) pointwise.run(Pointwise<T>::product(conv));
    else if (conv.computed == ConvOperand::image) image.run(conv);
    else if (conv.computed == ConvOperand::filter) filter.run(conv);
    else output.run(conv);
  }
};

}  // namespace sg::products

#section support_code_plan

sg::products::ConvPlan<DTYPE_OUTPUT_0> conv;

#section init_code_plan

PLAN->conv.choose({INPUT_0, INPUT_1, OUTPUT_0, PARAMS, SIZES});

#section support_code_struct

int APPLY_SPECIFIC(conv)(const sg::Array& first, const sg::Array& second, const sg::Array& result,
                         const PARAMS_TYPE* params) {
  PLAN->conv.run({first, second, result, params, SIZES});
  return 0;
}
