// Convolution and its gradients on tensor cores, in TF32, with the channels last. conv_tiles.h has
// the idea, and conv_tiling.h launches these kernels. They add in a fixed order.

#section kernels

#include "conv_tiles.h"
#include "cuda_loops.h"
#include "tensor_cores.h"

using namespace sg;
using namespace sg::nn;

SG_INLINE Place operator+(Place a, const Place& b) {
  for (int axis = 0; axis < tile_axes; axis++) a[axis] += b[axis];
  return a;
}
SG_INLINE Place operator-(Place a, const Place& b) {
  for (int axis = 0; axis < tile_axes; axis++) a[axis] -= b[axis];
  return a;
}
SG_INLINE Place operator*(Place a, const Place& b) {
  for (int axis = 0; axis < tile_axes; axis++) a[axis] *= b[axis];
  return a;
}

// The shuffle tells the compiler that all lanes agree, so it need not prepare for them to part.
SG_INLINE int warp_in_block() { return __shfl_sync(~0u, threadIdx.x / warp_lanes, 0); }

// The inner loops count in bytes, which saves them a shift for every address.
SG_INLINE const float* bytes_after(const float* start, int bytes) {
  return reinterpret_cast<const float*>(reinterpret_cast<const char*>(start) + bytes);
}

struct WarpRole {
  int row, column, term;

  SG_INLINE explicit WarpRole(const ConvTiles& conv) {
    const int warp = warp_in_block();
    row = warp % conv.row_warps;
    column = warp / conv.row_warps % conv.column_warps;
    term = warp / (conv.row_warps * conv.column_warps);
  }
};

// The index in `whole` of a place in `box`, whose first is at `corner`; -1 if either lacks it.
SG_INLINE int find_in(const Box& whole, const Box& box, const Place& corner, int index) {
  return index < box.volume ? whole.find(corner + box.locate(index)) : -1;
}

// Some planes of an array: `count` of its `all`, starting at `first`.
struct Planes {
  const float* first;
  int count, all;
};

// Starts to copy `width` planes of the cells in `box`, whose first is at `corner` of `whole`.
// Zeros stand for the cells and planes that do not exist.
template <int width, int pitch> SG_INLINE void start_box_copy(float* to, const Box& box,
                                                              const Place& corner, const Box& whole,
                                                              const Planes& planes) {
  constexpr int lanes_per_cell = width / 4;
  const int lane = lane_index(), plane = lane % lanes_per_cell * 4;
#pragma unroll 1
  for (int first = warp_in_block() * warp_lanes; first < box.volume; first += blockDim.x) {
    const int found = find_in(whole, box, corner, first + lane);
#pragma unroll
    for (int round = 0; round < lanes_per_cell; round++) {
      const int cell = round * (warp_lanes / lanes_per_cell) + lane / lanes_per_cell;
      const int source = __shfl_sync(~0u, found, cell);
      start_copy(to + (first + cell) * pitch + plane,
                 planes.first + plane + int64_t(source) * planes.all,
                 source < 0 || plane >= planes.count);
    }
  }
}

// Leaves the totals with the warps of term 0, and returns whether this is one of them.
template <int rows, int columns>
SG_INLINE bool add_across_warps(const ConvTiles& conv, const WarpRole& warp,
                                SumFragment (&sums)[rows][columns], float4* shared) {
  if (conv.term_warps == 1) return true;
  const int threads = conv.row_warps * conv.column_warps * warp_lanes;
  const auto slot = [&](int term, int i, int j) -> float4& {
    return shared[(((term - 1) * rows + i) * columns + j) * threads + threadIdx.x -
                  warp.term * threads];
  };
  __syncthreads();
  if (warp.term > 0) {
#pragma unroll
    for (int i = 0; i < rows; i++)
#pragma unroll
      for (int j = 0; j < columns; j++) {
        const float* sum = sums[i][j].values;
        slot(warp.term, i, j) = {sum[0], sum[1], sum[2], sum[3]};
      }
  }
  __syncthreads();
  if (warp.term > 0) return false;
#pragma unroll 1
  for (int term = 1; term < conv.term_warps; term++)
#pragma unroll
    for (int i = 0; i < rows; i++)
#pragma unroll
      for (int j = 0; j < columns; j++) {
        const float4 part = slot(term, i, j);
        float* sum = sums[i][j].values;
        sum[0] += part.x, sum[1] += part.y, sum[2] += part.z, sum[3] += part.w;
      }
  return true;
}

// Puts the weights in the order in which the lanes of `conv_slide` read them, two fragments at a
// time. For the image's gradient it also flips the taps, and swaps channels and filters.
__global__ void conv_arrange(sg::nn::ConvTiles conv, bool is_transposed, const float* filter,
                             float* arranged) {
  using Warp = SlidingWarp;
  constexpr int pairs = Warp::columns / 16;
  const int taps = conv.window.volume, tap = blockIdx.x % taps, group = blockIdx.z;
  const int lane = lane_index(), pair = threadIdx.x / warp_lanes % pairs;
  const int channel =
      blockIdx.x / taps * Warp::channels + threadIdx.x / warp_lanes / pairs * 8 + lane % 4;
  // The two fragments take turns, so that a lane ends up with the sums of four adjacent filters.
  const int column = blockIdx.y * Warp::columns + 16 * pair + lane / 8 * 4 + lane / 4 % 2;
  const auto weight = [&](int f, int c) {
    if (f >= conv.filters || c >= conv.channels) return 0.f;
    return rounded_to_tf32(
        is_transposed
            ? filter[((group * conv.channels + c) * taps + taps - 1 - tap) * conv.filters + f]
            : filter[((group * conv.filters + f) * taps + tap) * conv.channels + c]);
  };
  const int64_t block = (group * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  reinterpret_cast<float4*>(arranged)[block * blockDim.x + threadIdx.x] = {
      weight(column, channel), weight(column, channel + 4), weight(column + 2, channel),
      weight(column + 2, channel + 4)};
}

// If `conv.taps` is less than the window, a tile leaves out taps that meet only the padding.
SG_INLINE Place first_useful_tap(const ConvTiles& conv, const Place& origin) {
  Place tap = {};
  for (int axis = 0; axis < tile_axes; axis++) {
    const int spare = conv.window.sizes[axis] - conv.taps.sizes[axis];
    const int last_cell =
        (origin[axis] + conv.tile.sizes[axis] - 1) * conv.stride[axis] - conv.padding[axis];
    if (spare && last_cell < 0)
      tap[axis] = least((-last_cell - 1) / conv.dilation[axis] + 1, spare);
  }
  return tap;
}

// Writes a warp's sums, for the tile at `origin`. Each lane finds the cell of one row in 32.
template <int rows, int columns>
SG_INLINE void store_outputs(const ConvTiles& conv, const Place& origin, int first_row,
                             int first_filter, const SumFragment (&sums)[rows][columns],
                             float* output) {
  const int lane = lane_index(), filter = first_filter + lane % 4 * 4;
  int cells[rows / 2];
#pragma unroll
  for (int i = 0; i < rows / 2; i++)
    cells[i] = find_in(conv.output, conv.tile, origin, first_row + i * warp_lanes + lane);
#pragma unroll
  for (int i = 0; i < 2 * rows; i++) {
    const int cell = __shfl_sync(~0u, cells[i / 4], i % 4 * 8 + lane / 4);
    float* const to = output + int64_t(cell) * (conv.groups * conv.filters) +
                      (blockIdx.z * conv.filters + filter);
#pragma unroll
    for (int j = 0; j < columns; j += 2) {
      const float* const a = sums[i / 2][j].values + i % 2 * 2;
      const float* const b = sums[i / 2][j + 1].values + i % 2 * 2;
      if (cell >= 0 && filter + 8 * j < conv.filters)
        *reinterpret_cast<float4*>(to + 8 * j) = {a[0], a[1], b[0], b[1]};
    }
  }
}

// A block computes one tile of the output for some filters, while the next channels arrive.
__global__ void __launch_bounds__(256, 2)
    conv_slide(sg::nn::ConvTiles conv, const float* image, const float* arranged, float* output) {
  using Warp = SlidingWarp;
  constexpr int rows = Warp::rows / 16, pairs = Warp::columns / 16, steps = Warp::channels / 8;
  extern __shared__ float4 shared[];
  const int patch_size = conv.patch.padded_volume() * Warp::pitch;
  float* const patches = reinterpret_cast<float*>(shared);
  int2* const tap_offsets = reinterpret_cast<int2*>(patches + conv.patch_stages() * patch_size);

  const WarpRole warp(conv);
  const int lane = lane_index(), group = blockIdx.z;
  const int strip = blockIdx.y * conv.column_warps + warp.column;
  const Place origin = conv.tiles.locate(blockIdx.x) * conv.tile.sizes;
  const Place first_tap = first_useful_tap(conv, origin);
  const Place corner = origin * conv.stride - conv.padding + first_tap * conv.dilation;

  const auto start_patch = [&](int chunk) {
    const int first = chunk * Warp::channels;
    start_box_copy<Warp::channels, Warp::pitch>(
        patches + chunk % 2 * patch_size, conv.patch, corner, conv.image,
        {image + group * conv.channels + first, conv.channels - first,
         conv.groups * conv.channels});
  };
  start_patch(0);

  // Where each tap is in the patch, in bytes, and among the weights.
#pragma unroll 1
  for (int i = threadIdx.x; i < conv.taps.volume; i += blockDim.x) {
    const Place tap = conv.taps.locate(i);
    tap_offsets[i] = {conv.patch.index_of(tap * conv.dilation) * Warp::pitch * 4,
                      conv.window.index_of(first_tap + tap) * (Warp::weights / 4)};
  }
  int row_offsets[rows];
#pragma unroll
  for (int i = 0; i < rows; i++) {
    const int row = least(warp.row * Warp::rows + 16 * i + lane % 16, conv.tile.volume - 1);
    row_offsets[i] = 4 * (conv.patch.index_of(conv.tile.locate(row) * conv.stride) * Warp::pitch +
                          lane / 16 * 4);
  }
  __syncthreads();

  // The weights come straight from the cache, one tap ahead of their use.
  const int chunks = (conv.channels + Warp::channels - 1) / Warp::channels;
  const int chunk_weights = conv.window.volume * (Warp::weights / 4);
  const float4* const weights =
      reinterpret_cast<const float4*>(arranged) + lane +
      int64_t(group * gridDim.y * conv.column_warps + strip) * chunks * chunk_weights;
  float4 right[steps][pairs];
  int2 offsets = tap_offsets[warp.term];
#pragma unroll
  for (int step = 0; step < steps; step++)
#pragma unroll
    for (int j = 0; j < pairs; j++)
      right[step][j] = __ldg(weights + offsets.y + (step * pairs + j) * warp_lanes);

  SumFragment sums[rows][2 * pairs] = {};
#pragma unroll 1
  for (int chunk = 0; chunk < chunks; chunk++) {
    finish_copies();
    __syncthreads();
    if (chunk + 1 < chunks) start_patch(chunk + 1);
#pragma unroll 1
    for (int tap = warp.term; tap < conv.taps.volume; tap += conv.term_warps) {
      const float* const cells = bytes_after(patches + chunk % 2 * patch_size, offsets.x);
      const bool is_last = tap + conv.term_warps >= conv.taps.volume;
      offsets = tap_offsets[is_last ? warp.term : tap + conv.term_warps];
      const float4* const next =
          weights + (least(chunk + is_last, chunks - 1) * chunk_weights + offsets.y);
#pragma unroll
      for (int step = 0; step < steps; step++) {
        // Besides skipping zeros, the branch keeps the first half's loads from moving to the end.
        if (step == steps / 2 && chunk * Warp::channels + 8 * step >= conv.channels) break;
#pragma unroll
        for (int i = 0; i < rows; i++) {
          LeftFragment left = load_left(bytes_after(cells, row_offsets[i]) + 8 * step);
          for (float& value : left.values) value = rounded_to_tf32(value);
#pragma unroll
          for (int j = 0; j < pairs; j++) {
            multiply_add(left, {right[step][j].x, right[step][j].y}, sums[i][2 * j]);
            multiply_add(left, {right[step][j].z, right[step][j].w}, sums[i][2 * j + 1]);
          }
        }
#pragma unroll
        for (int j = 0; j < pairs; j++)
          right[step][j] = __ldg(next + (step * pairs + j) * warp_lanes);
      }
    }
  }
  if (add_across_warps(conv, warp, sums, shared))
    store_outputs(conv, origin, warp.row * Warp::rows, strip * Warp::columns, sums, output);
}

// A block adds up some tiles' share of the gradient of some filters, channels and taps, while the
// next tile arrives. There is one such partial gradient for each `blockIdx.y`.
__global__ void __launch_bounds__(384, 1) conv_correlate(sg::nn::ConvTiles conv, const float* image,
                                                         const float* output, float* partials) {
  using Warp = GradientWarp;
  constexpr int rows = Warp::filters / 16;
  extern __shared__ float4 shared[];
  // A stage holds a patch, a tile, and for each output where its window starts.
  const int terms = conv.tile.padded_volume();
  const int patch_size = conv.patch.padded_volume() * Warp::patch_pitch;
  const int tile_size = terms * Warp::tile_pitch;
  const auto patch_in = [&](int stage) {
    return reinterpret_cast<float*>(shared) + stage * (patch_size + tile_size + terms);
  };

  const WarpRole warp(conv);
  const int g = lane_index() / 4, t = lane_index() % 4, group = blockIdx.z;
  const int channel_blocks = (conv.channels + Warp::channels - 1) / Warp::channels;
  const int tap_blocks =
      (conv.window.volume + Warp::taps * conv.column_warps - 1) / (Warp::taps * conv.column_warps);
  const int block = blockIdx.x / tap_blocks;
  const int first_channel = block % channel_blocks * Warp::channels;
  const int first_filter = block / channel_blocks * Warp::filters;
  const int first_tap = (blockIdx.x % tap_blocks * conv.column_warps + warp.column) * Warp::taps;

  const auto start_tile = [&](int tile, int stage) {
    const Place origin = conv.tiles.locate(tile) * conv.tile.sizes;
    float* const patch = patch_in(stage);
    start_box_copy<Warp::channels, Warp::patch_pitch>(
        patch, conv.patch, origin * conv.stride - conv.padding, conv.image,
        {image + group * conv.channels + first_channel, conv.channels - first_channel,
         conv.groups * conv.channels});
    start_box_copy<Warp::filters, Warp::tile_pitch>(
        patch + patch_size, conv.tile, origin, conv.output,
        {output + group * conv.filters + first_filter, conv.filters - first_filter,
         conv.groups * conv.filters});
    // An output that does not exist must not meet the image, which may hold NaN. All its taps
    // read its own zeros in the tile.
    int* const starts = reinterpret_cast<int*>(patch + patch_size + tile_size);
#pragma unroll 1
    for (int i = blockDim.x - 1 - threadIdx.x; i < terms; i += blockDim.x) {
      const Place place = conv.tile.locate(i);
      const bool exists = find_in(conv.output, conv.tile, origin, i) >= 0;
      starts[i] = 4 * (exists ? conv.patch.index_of(place * conv.stride) * Warp::patch_pitch
                              : patch_size + i * Warp::tile_pitch);
    }
  };
  start_tile(blockIdx.y, 0);

  int tap_offsets[Warp::taps];
#pragma unroll
  for (int j = 0; j < Warp::taps; j++) {
    const Place tap = conv.window.locate(least(first_tap + j, conv.window.volume - 1));
    tap_offsets[j] = 4 * conv.patch.index_of(tap * conv.dilation) * Warp::patch_pitch;
  }

  SumFragment sums[rows][2 * Warp::taps] = {};
#pragma unroll 1
  for (int tile = blockIdx.y, stage = 0; tile < conv.tiles.volume; tile += gridDim.y, stage ^= 1) {
    finish_copies();
    __syncthreads();
    if (tile + gridDim.y < conv.tiles.volume) start_tile(tile + gridDim.y, stage ^ 1);
    const float* const cells = patch_in(stage) + 16 * warp.row + g;
    const float* const seeds = patch_in(stage) + patch_size + t * Warp::tile_pitch + 2 * g;
    const int* const starts = reinterpret_cast<int*>(patch_in(stage) + patch_size + tile_size) + t;
#pragma unroll 1
    for (int term = 8 * warp.term; term < terms; term += 8 * conv.term_warps) {
      // Rows g and g + 8 of a fragment are adjacent filters.
      LeftFragment left[rows];
      RightFragment right[2 * Warp::taps];
#pragma unroll
      for (int k = 0; k < 2; k++) {
#pragma unroll
        for (int i = 0; i < rows; i++) {
          const float2 pair =
              *reinterpret_cast<const float2*>(seeds + (term + 4 * k) * Warp::tile_pitch + 16 * i);
          left[i].values[2 * k] = rounded_to_tf32(pair.x);
          left[i].values[2 * k + 1] = rounded_to_tf32(pair.y);
        }
        const int start = starts[term + 4 * k];
#pragma unroll
        for (int j = 0; j < 2 * Warp::taps; j++) {
          const int offset = start + (start < 4 * patch_size ? tap_offsets[j / 2] : 0);
          right[j].values[k] = rounded_to_tf32(bytes_after(cells, offset)[j % 2 * 8]);
        }
      }
#pragma unroll
      for (int j = 0; j < 2 * Warp::taps; j++)
#pragma unroll
        for (int i = 0; i < rows; i++) multiply_add(left[i], right[j], sums[i][j]);
    }
  }
  if (!add_across_warps(conv, warp, sums, shared)) return;

  const int channel = first_channel + 16 * warp.row + 2 * t, filter = first_filter + 2 * g;
  const int filter_size = conv.window.volume * conv.channels;
  float* const to =
      partials + (int64_t(blockIdx.y * conv.groups + group) * conv.filters + filter) * filter_size +
      first_tap * conv.channels + channel;
#pragma unroll
  for (int j = 0; j < 2 * Warp::taps; j++) {
    const bool exists =
        first_tap + j / 2 < conv.window.volume && channel + j % 2 * 8 < conv.channels;
#pragma unroll
    for (int i = 0; i < 2 * rows; i++) {
      const float* const sum = sums[i / 2][j].values + i % 2 * 2;
      const int row = i / 2 * 16 + i % 2;
      const int offset = row * filter_size + j / 2 * conv.channels + j % 2 * 8;
      if (exists & (filter + row < conv.filters))
        *reinterpret_cast<float2*>(to + offset) = {sum[0], sum[1]};
    }
  }
}

// Adds `count` arrays of `size` times four floats. The rows of a block share out the arrays.
__global__ void conv_add_partials(int count, int size, const float* partials, float* total) {
  __shared__ float4 subtotals[256];
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  float4 sum = {};
  const auto add = [&](float4 part) {
    sum.x += part.x, sum.y += part.y, sum.z += part.z, sum.w += part.w;
  };
  if (index < size) {
#pragma unroll 8
    for (int i = threadIdx.y; i < count; i += blockDim.y)
      add(reinterpret_cast<const float4*>(partials)[int64_t(i) * size + index]);
  }
  subtotals[threadIdx.y * blockDim.x + threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y > 0 || index >= size) return;
#pragma unroll 1
  for (unsigned row = 1; row < blockDim.y; row++) add(subtotals[row * blockDim.x + threadIdx.x]);
  reinterpret_cast<float4*>(total)[index] = sum;
}

#section support_code

#include "conv_tiling.h"

#section support_code_plan

sg::nn::TiledConv tiled;

#section init_code_plan

PLAN->tiled.kernels = {KERNEL(conv_arrange), KERNEL(conv_slide), KERNEL(conv_correlate),
                            KERNEL(conv_add_partials)};
PLAN->conv.rival = &PLAN->tiled;
