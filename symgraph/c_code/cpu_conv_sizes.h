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

// Adds the points of one lattice to those of another with the same counts.
template <class T> SG_AS_WRITTEN void add_points(T* to, const Lattice& targets, const T* from,
                                                 const Lattice& sources) {
  const auto [planes, depth, height, width] = targets.counts;
  const int64_t *const a = targets.steps, *const b = sources.steps;
  for (int64_t plane = 0; plane < planes; plane++)
    for (int64_t z = 0; z < depth; z++)
      for (int64_t y = 0; y < height; y++) {
        T* const target = to + plane * a[0] + z * a[1] + y * a[2];
        const T* const source = from + plane * b[0] + z * b[1] + y * b[2];
        if (a[3] == 1 && b[3] == 1) add_run(target, source, width);
        else
          for (int64_t x = 0; x < width; x++) target[x * a[3]] += source[x * b[3]];
      }
}

// An axis of the image's padded copy, with the distances there between windows and between taps.
// If a wide stride or dilation leaves much of it unused, it is compact: it holds the cell under the
// first tap of each window, then those under the second tap, and so on.
struct PaddedAxis {
  int64_t size, stride, dilation;
  bool is_compact;

  SG_DIRECTING static PaddedAxis of(const nn::WindowAxis<int64_t>& axis) {
    const int64_t whole =
        greatest(axis.padding + axis.in, (axis.out - 1) * axis.stride + axis.reach());
    if (1.5 * axis.out * axis.window > whole) return {whole, axis.stride, axis.dilation, false};
    return {axis.out * axis.window, 1, axis.out, true};
  }

  // Cells that are neighbours from `place` on in the copy, and `step` apart from `cell` on in the
  // image. A compact axis has a run for each tap, and any other is one run.
  struct Run {
    int64_t count, place, cell, step;
  };
  SG_DIRECTING Run run(const nn::WindowAxis<int64_t>& axis, int64_t tap) const {
    if (!is_compact) return {axis.in, axis.padding, 0, 1};
    const auto [begin, end] = axis.windows_inside(tap);
    return {end - begin, tap * dilation + begin, axis.cell(begin, tap),
            least(axis.stride, axis.in)};
  }
};

// The sizes of a convolution. Its windows are numbered through all samples.
struct ConvSizes : ConvShape {
  int64_t area, windows, taps, patch;
  PaddedAxis padded_axes[3];
  Extents<int64_t> padded;
  bool is_compact;  // On any axis.
  double cycles;    // Roughly, by any method. It says how many threads take part.

  SG_DIRECTING static ConvSizes of(const ConvShape& shape) {
    const int64_t area = shape.geometry.out().volume(), taps = shape.geometry.taps().volume();
    const int64_t windows = shape.samples * area, patch = shape.channels * taps;
    const auto& axes = shape.geometry.axes;
    const auto z = PaddedAxis::of(axes[0]), y = PaddedAxis::of(axes[1]),
               x = PaddedAxis::of(axes[2]);
    return {shape,
            area,
            windows,
            taps,
            patch,
            {z, y, x},
            {z.size, y.size, x.size},
            z.is_compact || y.is_compact || x.is_compact,
            double(windows) * shape.groups * (shape.filters + 2) * (patch + 8) / 16};
  }

  // Where windows begin, and where their taps lie from there, if cells are `cell` elements apart.
  SG_INLINE Lattice window_lattice(int64_t sample, int64_t cell) const {
    const auto& [z, y, x] = padded_axes;
    const Extents<int64_t> out = geometry.out();
    return {{samples, out.depth, out.height, out.width},
            {sample, padded.offset(z.stride, 0, 0) * cell, padded.offset(0, y.stride, 0) * cell,
             x.stride * cell}};
  }
  SG_INLINE Lattice tap_lattice(int64_t channel, int64_t cell) const {
    const auto& [z, y, x] = padded_axes;
    const Extents<int64_t> window = geometry.taps();
    return {{channels, window.depth, window.height, window.width},
            {channel, padded.offset(z.dilation, 0, 0) * cell,
             padded.offset(0, y.dilation, 0) * cell, x.dilation * cell}};
  }
  // Of the first cell in a row of the image, within a padded plane that is not compact.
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

  // Between planes of the image and their compact copy, whose planes and cells lie so far apart.
  // Either becomes the sum of what the other holds for each of its cells.
  enum Direction { to_copy, to_image };
  template <class T> SG_DIRECTING void transfer(Direction direction, int64_t planes, T* image,
                                                T* copy, int64_t plane, int64_t cell) const {
    const Extents<int64_t> in = geometry.in();
    if (direction == to_image) clear(image, planes * in.volume());
    else clear(copy, planes * plane);
    const auto runs = [&](int axis) {
      return padded_axes[axis].is_compact ? geometry.axes[axis].window : 1;
    };
    for (int64_t i = 0; i < runs(0); i++)
      for (int64_t j = 0; j < runs(1); j++)
        for (int64_t k = 0; k < runs(2); k++) {
          const auto z = padded_axes[0].run(geometry.axes[0], i),
                     y = padded_axes[1].run(geometry.axes[1], j),
                     x = padded_axes[2].run(geometry.axes[2], k);
          if (!z.count || !y.count || !x.count) continue;
          const Lattice cells{{planes, z.count, y.count, x.count},
                              {in.volume(), in.offset(z.step, 0, 0), y.step * in.width, x.step}};
          const Lattice places{{planes, z.count, y.count, x.count},
                               {plane, padded.offset(1, 0, 0) * cell, padded.width * cell, cell}};
          T* const first_cell = image + in.offset(z.cell, y.cell, x.cell);
          T* const first_place = copy + padded.offset(z.place, y.place, x.place) * cell;
          if (direction == to_image) add_points(first_cell, cells, first_place, places);
          else add_points(first_place, places, first_cell, cells);
        }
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
      if (is_compact) {
        transfer(to_image, planes.size(), to, from, 1, cell);
        continue;
      }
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

  // Planes a large power of two apart would compete for the same sets of the cache.
  SG_INLINE static int64_t size_of_plane(const ConvSizes& sizes) {
    return sizes.padded.volume() + (sizes.padded.volume() % 128 ? 0 : 16);
  }

  // Blocks of samples whose copy takes up to 16 MiB. Each block costs a pass over the filter, so it
  // may also be as large as that.
  SG_INLINE static Blocks blocks_of_samples(const ConvSizes& sizes) {
    const int64_t most =
        greatest<int64_t>((16 << 20) / sizeof(T), sizes.groups * sizes.filters * sizes.patch);
    return Blocks::of(sizes.samples, most / (sizes.groups * sizes.channels * size_of_plane(sizes)));
  }

  SG_INLINE void place(const ConvSizes& sizes, Planner<T>& planner) {
    plane_size = size_of_plane(sizes);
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
      if (sizes.is_compact)
        return sizes.transfer(sizes.to_copy, end - begin, image + begin * in.volume(),
                              memory + start + begin * plane_size, plane_size, 1);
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
