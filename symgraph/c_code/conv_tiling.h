// Chooses the tiles for the kernels of cuda_tiled_conv.c, and launches them.
#pragma once

#include "conv_method.h"
#include "conv_tiles.h"
#include "symgraph_cuda.h"

namespace sg::nn {

struct TiledKernels {
  Launcher<void(ConvTiles, bool, const float*, float*)> arrange;
  Launcher<void(ConvTiles, const float*, const float*, float*)> slide, correlate;
  Launcher<void(int, int, const float*, float*)> add_partials;
};

inline Box box_of(const Place& sizes) {
  Box box{sizes, {}, 1};
  for (int axis = 0; axis < tile_axes; axis++) {
    box.reciprocals[axis] = ceil_ratio(int64_t(1) << 31, sizes[axis]);
    box.volume *= sizes[axis];
  }
  return box;
}

// How many boxes of `sizes` it takes to cover `whole`.
inline Box cover(const Box& whole, const Place& sizes) {
  Place counts;
  for (int axis = 0; axis < tile_axes; axis++)
    counts[axis] = ceil_ratio(whole.sizes[axis], sizes[axis]);
  return box_of(counts);
}

// Calls `visit` with the sizes of boxes of at most `room` places that cut `whole` evenly.
template <class Visit> void for_each_cut(const Box& whole, int room, const Visit& visit,
                                         Place sizes = {}, int axis = tile_axes - 1) {
  const int length = whole.sizes[axis];
  for (int most = least(length, room); most > 0; most = sizes[axis] - 1) {
    sizes[axis] = ceil_ratio(length, ceil_ratio(length, most));
    if (axis == 0) return visit(sizes);
    for_each_cut(whole, room / sizes[axis], visit, sizes, axis - 1);
  }
}

// One way to lay out a block.
struct BlockStyle {
  int row_warps, column_warps, term_warps;
  int outputs;  // The most in a tile.
};

// Few filters want few column warps, and few outputs want the terms shared out.
constexpr BlockStyle sliding_styles[] = {{2, 2, 1, 128}, {2, 1, 2, 128}, {4, 1, 1, 256},
                                         {1, 4, 1, 64},  {1, 4, 2, 64},  {1, 2, 2, 64},
                                         {2, 1, 4, 128}, {1, 1, 4, 64}};
// The number of taps decides how many column warps have work.
constexpr BlockStyle gradient_styles[] = {{2, 3, 2, 128}, {2, 3, 1, 128}, {2, 4, 1, 128},
                                          {2, 4, 1, 64},  {2, 2, 3, 192}, {2, 1, 4, 256}};

class TiledConv : public ConvMethod {
 public:
  TiledKernels kernels;

  int variant_count(const Conv& conv) const override {
    if (!options().allow_tf32 || options().kernels == Kernels::library) return 0;
    return (conv.computed == ConvOperand::filter ? sizeof gradient_styles : sizeof sliding_styles) /
           sizeof(BlockStyle);
  }

  Preparation prepare(const Conv& conv, int style_number) override {
    if (ask_device()) return Preparation::failed;
    computed_ = conv.computed;
    const bool is_gradient = computed_ == ConvOperand::filter;
    const BlockStyle& style = (is_gradient ? gradient_styles : sliding_styles)[style_number];
    if (!describe(conv, style) || !choose_tile(style.outputs)) return Preparation::unsuited;
    const bool has_idle_warps =
        is_gradient ? (style.column_warps - 1) * GradientWarp::taps >= tiles_.taps.volume
                    : style.term_warps > tiles_.taps.volume ||
                          style.column_warps / 2 * SlidingWarp::columns >= tiles_.filters;
    const size_t workspace_bytes =
        is_gradient ? lay_out_gradient(conv.filter.size()) : lay_out_sliding();
    if (has_idle_warps || workspace_bytes > options().workspace_limit ||
        grid_.shared_bytes > size_t(most_shared_bytes_))
      return Preparation::unsuited;
    request_workspace(workspace_bytes);
    return Preparation::ready;
  }

  Preparation run(const Conv& conv) const override { return failed_if(launch(conv)); }

 private:
  int launch(const Conv& conv) const {
    float *image = conv.image.as<float>(), *filter = conv.filter.as<float>();
    float *output = conv.output.as<float>(), *scratch = static_cast<float*>(workspace());
    if (computed_ != ConvOperand::filter) {
      const bool is_transposed = computed_ == ConvOperand::image;
      return kernels.arrange(arranging(), tiles_, is_transposed, filter, scratch) ||
             kernels.slide(grid_, tiles_, is_transposed ? output : image, scratch,
                           is_transposed ? image : output);
    }
    const int partials = grid_.blocks.y, size = conv.filter.size() / 4;
    if (partials == 1) return kernels.correlate(grid_, tiles_, image, output, filter);
    const int rows = partials > 64 ? 16 : partials > 8 ? 8 : 1, columns = 256 / rows;
    return kernels.correlate(grid_, tiles_, image, output, scratch) ||
           kernels.add_partials({ceil_ratio(size, columns), {columns, rows}}, partials, size,
                                scratch, filter);
  }

  int ask_device() {
    int device;
    SG_CHECK(cudaGetDevice(&device));
    SG_CHECK(cudaDeviceGetAttribute(&processors_, cudaDevAttrMultiProcessorCount, device));
    SG_CHECK(cudaDeviceGetAttribute(&most_shared_bytes_, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                                    device));
    return 0;
  }

  // The image's gradient is a convolution of the output, if the windows take single steps.
  bool describe(const Conv& conv, const BlockStyle& style) {
    const ConvShape& shape = conv.shape;
    const bool is_transposed = computed_ == ConvOperand::image;
    if (shape.channels % 4 || shape.filters % 4 || !shape.geometry.fits_int(shape.samples) ||
        greatest(shape.image().planes, shape.output().planes) >= 1 << 16 ||
        conv.filter.size() >= 1 << 28 || shape.geometry.taps().volume() >= 1 << 12)
      return false;
    ConvTiles& t = tiles_;
    t.row_warps = style.row_warps, t.column_warps = style.column_warps;
    t.term_warps = style.term_warps;
    t.groups = shape.groups;
    t.channels = is_transposed ? shape.filters : shape.channels;
    t.filters = is_transposed ? shape.channels : shape.filters;
    Place image{int(shape.samples)}, window{1}, output = image;
    t.stride = t.dilation = {1}, t.padding = {};
    for (int axis = 1; axis < tile_axes; axis++) {
      const WindowAxis<int64_t>& along = shape.geometry.axes[axis - 1];
      if (is_transposed && along.stride > 1) return false;
      image[axis] = is_transposed ? along.out : along.in;
      output[axis] = is_transposed ? along.in : along.out;
      window[axis] = along.window, t.stride[axis] = along.stride, t.dilation[axis] = along.dilation;
      t.padding[axis] = is_transposed ? along.reach() - 1 - along.padding : along.padding;
    }
    t.image = box_of(image), t.window = box_of(window), t.output = box_of(output);
    return true;
  }

  // Takes the tile with the least work in all: products, also for outputs past the edge, and
  // copies.
  bool choose_tile(int outputs) {
    ConvTiles t = tiles_;
    double least_cost = 1e300;
    for_each_cut(t.output, outputs, [&](const Place& tile) {
      Place taps = t.window.sizes, patch;
      double cells = 1;
      for (int axis = 0; axis < tile_axes; axis++) {
        if (computed_ == ConvOperand::image)  // No more taps than these meet real cells.
          taps[axis] =
              least(taps[axis], (t.image.sizes[axis] + tile[axis] - 2) / t.dilation[axis] + 1);
        patch[axis] = (tile[axis] - 1) * t.stride[axis] + (taps[axis] - 1) * t.dilation[axis] + 1;
        cells *= patch[axis];
      }
      if (cells > most_shared_bytes_) return;
      t.tile = box_of(tile), t.taps = box_of(taps), t.patch = box_of(patch);
      t.tiles = cover(t.output, tile);
      const int rows = computed_ == ConvOperand::filter ? t.tile.padded_volume() : outputs;
      // Rows that are not adjacent in the patch can meet in a bank of shared memory.
      const double conflicts = 1 + 0.5 * (tile[3] % 8 != 0) / ceil_ratio(tile[3], 8);
      const double cost = t.tiles.volume * (rows * (1 + conflicts * t.taps.volume) + 2 * cells);
      const int64_t longest =
          greatest(t.tiles.sizes[1], greatest(t.tiles.sizes[2], t.tiles.sizes[3]));
      if (cost < least_cost && staging_bytes(t) <= size_t(most_shared_bytes_) &&
          longest * t.tiles.volume < INT32_MAX)
        least_cost = cost, tiles_ = t;
    });
    return least_cost < 1e300;
  }

  // The shared memory that the kernels fill, tables included.
  size_t staging_bytes(const ConvTiles& t) const {
    const size_t cells = t.patch.padded_volume();
    if (computed_ != ConvOperand::filter)
      return 4 * (t.patch_stages() * cells * SlidingWarp::pitch + 2 * t.taps.volume);
    const size_t terms = t.tile.padded_volume();
    return 4 * 2 * (cells * GradientWarp::patch_pitch + terms * GradientWarp::tile_pitch + terms);
  }

  // These two set the grid, and return the bytes of workspace needed.
  size_t lay_out_sliding() {
    using Warp = SlidingWarp;
    const int64_t strips = ceil_ratio(tiles_.filters, tiles_.column_warps * Warp::columns);
    set_grid({tiles_.tiles.volume, strips, tiles_.groups}, Warp::rows * Warp::columns);
    const Dim3 blocks = arranging().blocks;
    return sizeof(float) * Warp::weights * blocks.x * blocks.y * blocks.z;
  }

  // There are just enough partial gradients to give each multiprocessor a block.
  size_t lay_out_gradient(int64_t weights) {
    using Warp = GradientWarp;
    const ConvTiles& t = tiles_;
    const int64_t blocks = ceil_ratio(t.filters, Warp::filters) *
                           ceil_ratio(t.channels, Warp::channels) *
                           ceil_ratio(t.window.volume, t.column_warps * Warp::taps);
    const int64_t most = greatest<int64_t>(processors_ / (blocks * t.groups), 1);
    const int64_t partials = ceil_ratio(t.tiles.volume, ceil_ratio(t.tiles.volume, most));
    set_grid({blocks, partials, t.groups}, Warp::filters * Warp::channels / 2 * Warp::taps);
    return partials > 1 ? partials * weights * sizeof(float) : 0;
  }

  // The warps add their sums up in the shared memory that held the patches.
  void set_grid(Dim3 blocks, int sums_per_warp) {
    const int warps = tiles_.row_warps * tiles_.column_warps;
    const size_t sum_bytes = (tiles_.term_warps - 1) * warps * sums_per_warp * sizeof(float);
    grid_ = {blocks, warps * tiles_.term_warps * 32, greatest(staging_bytes(tiles_), sum_bytes)};
  }

  // A block for each tap of each warp's filters and a patch's channels.
  Grid arranging() const {
    const int64_t chunks = ceil_ratio(tiles_.channels, SlidingWarp::channels);
    return {{chunks * tiles_.window.volume, grid_.blocks.y * tiles_.column_warps, tiles_.groups},
            SlidingWarp::weights / 4};
  }

  int processors_, most_shared_bytes_;
  ConvOperand computed_;
  ConvTiles tiles_;
  Grid grid_;
};

}  // namespace sg::nn
