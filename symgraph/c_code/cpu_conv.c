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
// With one tap that meets every cell, a sample is the filter's matrix times a matrix of planes.
template <class T> SG_INLINE bool is_one_product(const ConvSizes& sizes, ConvOperand computed) {
  const bool meets_every_cell = !sizes.is_compact && sizes.area == sizes.geometry.in().volume() &&
                                sizes.area == sizes.padded.volume();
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

// The methods that pad the image. They take a block of samples at a time, so that the copy does not
// grow with the batch. The image's gradient is one block, since there each task pads its own part.
template <class T, ConvOperand Computed> struct PaddingMethods {
  // For the last block, and for those before it.
  ByPatches<T, Computed> by_patches[2];
  ByRows<T, Computed> by_rows[2];
  bool uses_rows;
  Blocks samples;
  int64_t partial_sum;  // A later block's share of the filter's gradient.

  // Returns the cost.
  SG_DIRECTING double plan(const ConvSizes& sizes, Planner<T>& planner) {
    const double patches = patches_cost<T>(sizes, Computed), rows = rows_cost<T>(sizes, Computed);
    uses_rows = rows < patches;
    samples = Computed == ConvOperand::image ? Blocks::into(sizes.samples, 1)
                                             : PaddedImage<T>::blocks_of_samples(sizes);
    const bool adds_blocks = Computed == ConvOperand::filter && samples.count > 1;
    for (int kind = 0; kind < least<int64_t>(samples.count, 2); kind++) {
      ConvShape block = sizes;
      block.samples = samples[kind ? 0 : samples.count - 1].size();
      by_patches[kind].sizes = by_rows[kind].sizes = ConvSizes::of(block);
      partial_sum = planner.add(adds_blocks ? sizes.groups * sizes.filters * sizes.patch : 0);
      uses_rows ? by_rows[kind].plan(planner) : by_patches[kind].plan(planner);
      planner.start_over();
    }
    return least(patches, rows);
  }

  SG_DIRECTING void run(const Conv& conv, T* memory) const {
    Conv part = conv;
    for (int64_t block = 0; block < samples.count; block++) {
      const int kind = block + 1 < samples.count;
      const ConvSizes& sizes = by_rows[kind].sizes;
      part.image.data = sizes.image_plane(conv.image.as<T>(), samples[block].begin, 0, 0);
      part.output.data = sizes.output_plane(conv.output.as<T>(), samples[block].begin, 0, 0);
      const bool adds = Computed == ConvOperand::filter && block > 0;
      if (adds) part.filter.data = memory + partial_sum;
      uses_rows ? by_rows[kind].run(part, memory) : by_patches[kind].run(part, memory);
      if (adds) add_partial_sums(conv.filter.as<T>(), memory + partial_sum, 1, conv.filter.size());
    }
  }
};

// Winograd's method gives up on a value that is not finite, so another is always planned too.
template <class T, ConvOperand Computed> struct ConvMethods {
  static constexpr bool has_winograd = sizeof(T) == 4;

  PaddingMethods<T, Computed> by_padding;
  ByWinograd<Computed> by_winograd;
  bool tries_winograd;

  SG_DIRECTING void choose(const ConvSizes& sizes) {
    Planner<T> planner(sizes.cycles);
    const double cost = by_padding.plan(sizes, planner);
    if constexpr (has_winograd) {
      by_winograd.sizes = sizes;
      // It takes more scratch memory than the others.
      const bool is_allowed = options().allow_tf32 && options().workspace_limit > 0;
      tries_winograd = is_allowed && by_winograd.tile() && by_winograd.cost(Computed) < cost;
      if (tries_winograd) by_winograd.plan(planner);
    }
    planner.request();
  }

  SG_DIRECTING void run(const Conv& conv) const {
    T* const memory = static_cast<T*>(workspace());
    if constexpr (has_winograd)
      if (tries_winograd && by_winograd.run(conv, memory)) return;
    by_padding.run(conv, memory);
  }
};

template <class T> struct ConvPlan {
  bool is_pointwise;
  MatMulPlan<T> pointwise;
  ConvMethods<T, ConvOperand::image> image;
  ConvMethods<T, ConvOperand::filter> filter;
  ConvMethods<T, ConvOperand::output> output;

  SG_DIRECTING void choose(const Conv& conv) {
    if (conv.is_empty()) return;
    const ConvSizes sizes = ConvSizes::of(conv.shape);
    is_pointwise = is_one_product<T>(sizes, conv.computed);
    if (is_pointwise) pointwise.choose(as_product<T>(conv));
    else if (conv.computed == ConvOperand::image) image.choose(sizes);
    else if (conv.computed == ConvOperand::filter) filter.choose(sizes);
    else output.choose(sizes);
  }

  SG_DIRECTING void run(const Conv& conv) const {
    if (conv.is_empty()) clear(conv.result().as<T>(), conv.result().size());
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

#section code

PLAN->conv.run({INPUT_0, INPUT_1, OUTPUT_0, PARAMS, SIZES});
