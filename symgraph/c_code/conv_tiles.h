// How our tensor-core kernels cut up a convolution, as the host and the kernels both see it.
//
// A block takes a tile of outputs and copies the patch of the image under it to shared memory,
// once. Each tap is then a matrix product with that patch, read from another offset.
#pragma once

#include "windows.h"

namespace sg::nn {

// The samples count as one more axis, with windows of one cell, before the three spatial ones.
constexpr int tile_axes = 4;

struct Place {
  int along[tile_axes];

  SG_INLINE int& operator[](int axis) { return along[axis]; }
  SG_INLINE int operator[](int axis) const { return along[axis]; }
};

// Numbers the places in a box, in C order.
struct Box {
  Place sizes;
  unsigned reciprocals[tile_axes];  // 2^31 / size, rounded up.
  int volume;

  // Exact while `index` times any size is below 2^31. Past the volume, axis 0 overflows.
  SG_INLINE Place locate(unsigned index) const {
    Place place;
    for (int axis = tile_axes - 1; axis > 0; axis--) {
      const unsigned rest = uint64_t(2 * index) * reciprocals[axis] >> 32;
      place[axis] = index - rest * sizes[axis];
      index = rest;
    }
    place[0] = index;
    return place;
  }
  SG_INLINE int index_of(const Place& place) const {
    return ((place[0] * sizes[1] + place[1]) * sizes[2] + place[2]) * sizes[3] + place[3];
  }
  // The index of a place, or -1 if it lies outside.
  SG_INLINE int find(const Place& place) const {
    bool is_inside = true;
    for (int axis = 0; axis < tile_axes; axis++)
      is_inside &= unsigned(place[axis]) < unsigned(sizes[axis]);
    return is_inside ? index_of(place) : -1;
  }
  // Warps copy 32 places at a time.
  SG_INLINE int padded_volume() const { return (volume + 31) & ~31; }
};

// For the output and the image's gradient, rows are outputs and columns are filters.
struct SlidingWarp {
  static constexpr int rows = 64, columns = 32;
  static constexpr int channels = 32;         // In a patch.
  static constexpr int pitch = channels + 4;  // Of its cells, to spread them over the banks.
  static constexpr int weights = columns * channels;  // For one tap.
};

// For the filter's gradient, a warp has all of the block's filters, half of its channels (two
// `row_warps`), and a few taps. The terms are the outputs.
struct GradientWarp {
  static constexpr int taps = 3;
  static constexpr int filters = 64, channels = 32;  // Of a block.
  static constexpr int tile_pitch = filters + 8, patch_pitch = channels + 8;
};

struct ConvTiles {
  int groups, channels, filters;  // The last two in one group.
  Place stride, padding, dilation;
  Box image, window, output;  // The whole arrays.
  Box patch, taps, tile;      // What a block works on at a time.
  Box tiles;                  // How many of them cover the output.
  // A block's warps lie along the rows and columns of its product, and share out the terms.
  int row_warps, column_warps, term_warps;

  // A sliding block needs room for a second patch only if more channels follow.
  SG_INLINE int patch_stages() const { return channels > SlidingWarp::channels ? 2 : 1; }
};

}  // namespace sg::nn
