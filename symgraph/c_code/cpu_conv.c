// Convolution and its two gradients on the CPU. A plan takes the method that should be fastest.
//
// The method, and the order of each sum in it, depend only on shapes. So the number of threads
// changes no bit.

#section support_code

#include "cpu_conv_patches.h"
#include "cpu_conv_rows.h"
#include "cpu_conv_terms.h"
#include "cpu_conv_winograd.h"
#include "cpu_matmul.h"

namespace sg::products {
// With one tap that meets every cell, a sample is the filter's matrix times a matrix of planes.
template <class T> SG_INLINE bool is_one_product(const ConvSizes& sizes, ConvOperand computed) {
  const bool meets_every_cell =
      sizes.area == sizes.geometry.in().volume() && sizes.area == sizes.padded.volume();
  return computed != ConvOperand::filter && sizes.groups == 1 && sizes.taps == 1 &&
         meets_every_cell && sizes.area >= 2 * vector_lanes<T>;
}

template <class T> SG_DIRECTING MatMul<T> as_product(const Conv& conv) {
  const int64_t samples = conv.shape.samples, area = conv.shape.geometry.out().volume();
  const int64_t channels = conv.shape.channels, filters = conv.shape.filters;
  const Stack<T> filter{{conv.filter.as<T>(), channels, 1}, 0};
  const Stack<T> image{{conv.image.as<T>(), area, 1}, channels * area};
  const Stack<T> output{{conv.output.as<T>(), area, 1}, filters * area};
  if (conv.computed == ConvOperand::output)
    return MatMul<T>{samples, filters, area, channels, filter, image, output}.oriented();
  return MatMul<T>{samples, channels, area, filters, filter.transposed(), output, image}.oriented();
}

// Winograd's method gives up on a value that is not finite, so another is always planned too.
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
  bool goes_by_terms, is_pointwise;
  MatMulPlan<T> pointwise;
  ConvMethods<T, ConvOperand::image> image;
  ConvMethods<T, ConvOperand::filter> filter;
  ConvMethods<T, ConvOperand::output> output;

  SG_DIRECTING void choose(const Conv& conv) {
    goes_by_terms = conv.is_empty() || is_mostly_padding(conv.shape);
    if (goes_by_terms) return;
    const ConvSizes sizes = ConvSizes::of(conv.shape);
    is_pointwise = is_one_product<T>(sizes, conv.computed);
    if (is_pointwise) pointwise.choose(as_product<T>(conv));
    else if (conv.computed == ConvOperand::image) image.choose(sizes);
    else if (conv.computed == ConvOperand::filter) filter.choose(sizes);
    else output.choose(sizes);
  }

  SG_DIRECTING void run(const Conv& conv) const {
    if (goes_by_terms) add_term_by_term<T>(conv);
    else if (is_pointwise) pointwise.run(as_product<T>(conv));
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
