// What the CPU's methods of convolution share: sizes, offsets, and the image with its padding.
#pragma once

#include "conv.h"
#include "cpu_matrices.h"

namespace sg::products {
using nn::Conv, nn::ConvOperand, nn::ConvShape, nn::Extents;

// Evenly spaced points on four axes, numbered in C order.
struct Lattice {
  int64_t counts[4], steps[4];

  SG_AS_WRITTEN void list_offsets(Range points, int64_t* offsets) const {
    const Extents<int64_t> extents{counts[1], counts[2], counts[3]};
    auto [plane, z, y, x] = extents.locate(points.begin);
    for (int64_t left = points.size(); left > 0; x = 0) {
      const int64_t row = plane * steps[0] + z * steps[1] + y * steps[2];
      for (; x < extents.width && left > 0; x++, left--) *offsets++ = row + x * steps[3];
      if (++y == extents.height) y = 0, z++;
      if (z == extents.depth) z = 0, plane++;
    }
  }
};

// The sizes of a convolution. Its windows are numbered through all samples.
struct ConvSizes : ConvShape {
  int64_t area, windows, taps, patch;
  Extents<int64_t> padded;
  double cycles;  // Roughly, by any method. It says how many threads take part.

  SG_DIRECTING static ConvSizes of(const ConvShape& shape) {
    const int64_t area = shape.geometry.out().volume(), taps = shape.geometry.taps().volume();
    const int64_t windows = shape.samples * area, patch = shape.channels * taps;
    const auto& [z, y, x] = shape.geometry.axes;
    return {shape,
            area,
            windows,
            taps,
            patch,
            {padded_size(z), padded_size(y), padded_size(x)},
            double(windows) * shape.groups * (shape.filters + 2) * (patch + 8) / 16};
  }
  SG_INLINE static int64_t padded_size(const nn::WindowAxis<int64_t>& axis) {
    return greatest(axis.padding + axis.in, (axis.out - 1) * axis.stride + axis.reach());
  }

  // Where windows begin, and where their taps lie from there, if cells are `cell` elements apart.
  SG_INLINE Lattice window_lattice(int64_t sample, int64_t cell) const {
    const auto& [z, y, x] = geometry.axes;
    return {{samples, z.out, y.out, x.out},
            {sample, padded.offset(z.stride, 0, 0) * cell, padded.offset(0, y.stride, 0) * cell,
             x.stride * cell}};
  }
  SG_INLINE Lattice tap_lattice(int64_t channel, int64_t cell) const {
    const auto& [z, y, x] = geometry.axes;
    return {{channels, z.window, y.window, x.window},
            {channel, padded.offset(z.dilation, 0, 0) * cell,
             padded.offset(0, y.dilation, 0) * cell, x.dilation * cell}};
  }
  // Of the first cell in a row of the image, within a padded plane of those extents.
  SG_INLINE int64_t row_offset(const Extents<int64_t>& plane, int64_t z, int64_t y) const {
    const auto& axes = geometry.axes;
    return plane.offset(z + axes[0].padding, y + axes[1].padding, axes[2].padding);
  }

  template <class T>
  SG_INLINE T* image_plane(T* image, int64_t sample, int64_t group, int64_t channel) const {
    return image + ((sample * groups + group) * channels + channel) * geometry.in().volume();
  }
  template <class T>
  SG_INLINE T* output_plane(T* output, int64_t sample, int64_t group, int64_t filter) const {
    return output + ((sample * groups + group) * filters + filter) * area;
  }

  // Stores planes of the image that are padded to `extents`, and have their channels last in cells
  // of `cell` elements.
  template <class T> SG_DIRECTING void unpad(T* from, const Extents<int64_t>& extents, int64_t cell,
                                             Range some, int64_t group, Range planes,
                                             T* image) const {
    const Extents<int64_t> in = geometry.in();
    for (int64_t sample = some.begin; sample < some.end;
         sample++, from += extents.volume() * cell) {
      T* to = image_plane(image, sample, group, planes.begin);
      for (int64_t z = 0; z < in.depth; z++)
        for (int64_t y = 0; y < in.height; y++)
          copy_matrix<T>(planes.size(), in.width,
                         {from + row_offset(extents, z, y) * cell, 1, cell},
                         to + in.offset(z, y, 0), in.volume());
    }
  }

  // Calls `visit(done, count, matrix)` for each sample's share of some windows. The matrix is the
  // output from there on, with a row for each window and a column for each filter.
  template <class T, class Visit> SG_INLINE void for_each_sample(T* output, int64_t group,
                                                                 int64_t filter, Range range,
                                                                 Visit visit) const {
    int64_t sample = range.begin / area, window = range.begin % area;
    for (int64_t done = 0; done < range.size(); sample++, window = 0) {
      const int64_t count = least(area - window, range.size() - done);
      visit(done, count, Strided<T>{output_plane(output, sample, group, filter) + window, 1, area});
      done += count;
    }
  }
};

// A copy of the image with its padding, in the workspace.
template <class T> struct PaddedImage {
  int64_t start, plane_size;
  Lattice windows, taps;

  SG_INLINE void place(const ConvSizes& sizes, Planner<T>& planner) {
    // Planes a large power of two apart would compete for the same sets of the cache.
    plane_size = sizes.padded.volume();
    if (plane_size % 128 == 0) plane_size += 16;
    // A vector may begin at the last cell.
    start =
        planner.add(sizes.samples * sizes.groups * sizes.channels * plane_size + vector_lanes<T>);
    windows = sizes.window_lattice(sizes.groups * sizes.channels * plane_size, 1);
    taps = sizes.tap_lattice(plane_size, 1);
  }

  SG_DIRECTING void fill(const ConvSizes& sizes, T* image, T* memory) const {
    const int64_t planes = sizes.samples * sizes.groups * sizes.channels;
    const auto pad = [&](int64_t begin, int64_t end, int) SG_DIRECTING {
      const Extents<int64_t> in = sizes.geometry.in();
      for (int64_t plane = begin; plane < end; plane++) {
        T *from = image + plane * in.volume(), *to = memory + start + plane * plane_size;
        if (in.volume() == sizes.padded.volume()) {
          __builtin_memcpy(to, from, in.volume() * sizeof(T));
          continue;
        }
        clear(to, plane_size);
        for (int64_t z = 0; z < in.depth; z++)
          copy_matrix<T>(in.height, in.width, {from + in.offset(z, 0, 0), in.width, 1},
                         to + sizes.row_offset(sizes.padded, z, 0), sizes.padded.width);
      }
    };
    parallel_for(planes, planes * (plane_size / 2. + 50), pad);
  }

  SG_INLINE const T* of_group(int64_t group, const ConvSizes& sizes, const T* memory) const {
    return memory + start + group * sizes.channels * plane_size;
  }
};

}  // namespace sg::products
