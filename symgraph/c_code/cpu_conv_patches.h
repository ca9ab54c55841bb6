// Convolution as matrix products, with vectors along filters or channels. It suits any geometry.
//
// Within a group, output = patches @ filter, where a row of the patch matrix holds the cells under
// one window. In the padded image a cell lies at its window's offset plus its tap's, so products
// read that matrix where it is.
#pragma once

#include "cpu_conv_sizes.h"
#include "cpu_products.h"

namespace sg::products {

// Cycles for one group. Like the other methods' costs, it is fitted to measurements.
template <class T> SG_INLINE double patches_cost(const ConvSizes& sizes, ConvOperand computed) {
  const int64_t window_rows = sizes.taps / sizes.geometry.taps().width;
  const double product = computed == ConvOperand::image
                             ? row_cost<T>(sizes.filters, sizes.patch) + 25 * window_rows +
                                   (sizes.channels < 4 ? 1 : 0.25) * sizes.patch
                             : row_cost<T>(sizes.patch, sizes.filters);
  return sizes.windows * (product + 1.5 * sizes.filters + 10);
}

template <class T, ConvOperand Computed> struct ByPatches;

// output = patches @ filter. A task takes some windows and filters.
template <class T> struct ByPatches<T, ConvOperand::output> {
  static constexpr int64_t lanes = vector_lanes<T>, most_windows = 96;

  ConvSizes sizes;
  PaddedImage<T> image;
  Blocks windows, filters;
  int64_t panels, panels_size, tap_offsets;
  Scratch sums;

  SG_DIRECTING void plan(Planner<T>& planner) {
    windows = Blocks::of(sizes.windows, most_windows, tile_rows_multiple);
    filters = Blocks::of(sizes.filters, 12 * lanes, 2 * lanes);
    planner.share_out(sizes.groups, {windows, 24, 8}, {filters, 2 * lanes, 2 * lanes});
    image.place(sizes, planner);
    panels_size = Panels<T>::size(sizes.patch, filters.size);
    panels = planner.add(sizes.groups * filters.count * panels_size);
    tap_offsets = planner.add_offsets(sizes.patch);
    sums = planner.add_for_each(windows.size * round_up(filters.size, lanes),
                                sizes.groups * filters.count * windows.count);
  }

  SG_INLINE Panels<T> weights(int64_t block, T* memory) const {
    return {memory + panels + block * panels_size, sizes.patch,
            filters[block % filters.count].size()};
  }

  SG_DIRECTING void run(const Conv& conv, T* memory) const {
    const int64_t blocks = sizes.groups * filters.count;
    const Blocks rows = Blocks::of(sizes.patch, most_depth);
    const auto pack = [&](int64_t task, int) SG_DIRECTING {
      const Range some = rows.take(task);
      const int64_t filter =
          task / filters.count * sizes.filters + filters[task % filters.count].begin;
      weights(task, memory)
          .fill(some, {conv.filter.as<T>() + filter * sizes.patch + some.begin, 1, sizes.patch});
    };
    for_each_task(blocks * rows.count, conv.filter.size() / 2., pack);
    image.fill(sizes, conv.image.as<T>(), memory);
    int64_t* const taps = as_offsets(memory + tap_offsets);
    image.taps.list_offsets({0, sizes.patch}, taps);

    const auto compute = [&](int64_t task, int thread) SG_DIRECTING {
      const int64_t block = task % blocks, group = block / filters.count;
      const Range rows = windows[task / blocks], columns = filters[block % filters.count];
      int64_t starts[most_windows];
      image.windows.list_offsets(rows, starts);
      const Strided<T> tile{memory + sums[thread], round_up(columns.size(), lanes), 1};
      multiply<T>(rows.size(), {image.of_group(group, sizes, memory), starts, taps},
                  weights(block, memory), tile.data, tile.down, false);
      const auto store = [&](int64_t done, int64_t count, Strided<T> output) {
        copy_matrix(columns.size(), count, tile.from(done, 0).transposed(), output.data,
                    sizes.area);
      };
      sizes.for_each_sample(conv.output.as<T>(), group, columns.begin, rows, store);
    };
    for_each_task(blocks * windows.count, sizes.cycles, compute);
  }
};

// filter = patches.T @ output. A task takes a block of that, and sums over a slice of the windows.
template <class T> struct ByPatches<T, ConvOperand::filter> {
  static constexpr int64_t lanes = vector_lanes<T>, most_rows = 512;

  ConvSizes sizes;
  PaddedImage<T> image;
  Blocks patch, filters, slices;
  int64_t tasks, partial_sums;
  Scratch panels, sums;

  SG_DIRECTING void plan(Planner<T>& planner) {
    patch = Blocks::of(sizes.patch, most_rows, 8);
    filters = Blocks::of(sizes.filters, 12 * lanes, 2 * lanes);
    const int64_t blocks = sizes.groups * patch.count * filters.count;
    slices = slices_of(sizes.windows, 1024, blocks);
    planner.share_out(sizes.groups * slices.count, {patch, 48, 8}, {filters, 2 * lanes, 2 * lanes});
    image.place(sizes, planner);
    partial_sums = planner.add((slices.count - 1) * sizes.groups * sizes.filters * sizes.patch);
    tasks = patch.count * filters.count * sizes.groups * slices.count;
    panels = planner.add_for_each(Panels<T>::size(most_depth, filters.size), tasks);
    sums = planner.add_for_each(Panels<T>::size(patch.size, filters.size), tasks);
  }

  SG_DIRECTING void run(const Conv& conv, T* memory) const {
    image.fill(sizes, conv.image.as<T>(), memory);
    const int64_t weights = conv.filter.size();
    const auto compute = [&](int64_t task, int thread) SG_DIRECTING {
      const Range rows = patch.take(task), columns = filters.take(task);
      const int64_t group = task % sizes.groups, slice = task / sizes.groups;
      int64_t taps[most_rows], starts[most_depth];
      image.taps.list_offsets(rows, taps);
      const Strided<T> tile{memory + sums[thread], round_up(columns.size(), lanes), 1};

      const auto [begin, end] = slices[slice];
      for (int64_t first = begin; first < end; first += most_depth) {
        const Range windows{first, least(first + most_depth, end)};
        const Panels<T> right{memory + panels[thread], windows.size(), columns.size()};
        const auto pack = [&](int64_t done, int64_t count, Strided<T> output) {
          right.fill({done, done + count}, output);
        };
        sizes.for_each_sample(conv.output.as<T>(), group, columns.begin, windows, pack);
        image.windows.list_offsets(windows, starts);
        multiply<T>(rows.size(), {image.of_group(group, sizes, memory), taps, starts}, right,
                    tile.data, tile.down, first > begin);
      }
      T* result = slice == 0 ? conv.filter.as<T>() : memory + partial_sums + (slice - 1) * weights;
      result += (group * sizes.filters + columns.begin) * sizes.patch + rows.begin;
      copy_matrix(columns.size(), rows.size(), tile.transposed(), result, sizes.patch);
    };
    for_each_task(tasks, sizes.cycles, compute);
    add_partial_sums(conv.filter.as<T>(), memory + partial_sums, slices.count - 1, weights);
  }
};

// patches = output @ filter.T, and each patch is added to its cells. Those have their channels
// last until the end, so that a row of a window is one run. Windows overlap, so a task takes whole
// planes: some channels of some samples.
template <class T> struct ByPatches<T, ConvOperand::image> {
  static constexpr int64_t lanes = vector_lanes<T>, most_windows = 48;

  ConvSizes sizes;
  Blocks samples, channels, filters;  // Blocks of filters are for packing.
  int64_t panels, panels_size, filter_offsets;
  Scratch strip, patches, cells, tap_offsets;

  SG_DIRECTING void plan(Planner<T>& planner) {
    samples = Blocks::of(sizes.samples, ceil_ratio(2 * most_windows, sizes.area));
    channels = Blocks::of(sizes.channels, greatest(4 * lanes, 24 * lanes / sizes.taps), lanes);
    planner.share_out(sizes.groups, {samples, 1, 1}, {channels, lanes, lanes});
    panels_size = Panels<T>::size(sizes.filters, sizes.taps * channels.size);
    panels = planner.add(sizes.groups * channels.count * panels_size);
    filter_offsets = planner.add_offsets(sizes.filters);
    filters = Blocks::of(sizes.filters, 8);
    const int64_t blocks = sizes.groups * channels.count, tasks = blocks * samples.count;
    strip = planner.add_for_each(sizes.filters * most_windows, tasks);
    // Packing stages the filters here too.
    patches = planner.add_for_each(Panels<T>::size(most_windows, sizes.taps * channels.size),
                                   greatest(tasks, blocks * filters.count));
    cells = planner.add_for_each(samples.size * sizes.padded.volume() * channels.size, tasks);
    tap_offsets = planner.add_for_each(sizes.taps * sizeof(int64_t) / sizeof(T), tasks);
  }

  SG_INLINE Panels<T> weights(int64_t block, T* memory) const {
    return {memory + panels + block * panels_size, sizes.filters,
            sizes.taps * channels[block % channels.count].size()};
  }

  SG_DIRECTING void run(const Conv& conv, T* memory) const {
    const int64_t blocks = sizes.groups * channels.count;
    const auto pack_some = [&](int64_t task, int thread) SG_DIRECTING {
      const Range some = filters.take(task);
      pack(conv.filter.as<T>(), task, some, memory, memory + patches[thread]);
    };
    for_each_task(blocks * filters.count, least<double>(conv.filter.size(), sizes.cycles),
                  pack_some);
    list_multiples(most_windows, sizes.filters, as_offsets(memory + filter_offsets));
    const auto compute = [&](int64_t task, int thread) SG_DIRECTING {
      const Range some = samples[task / blocks];
      add_patches(conv.output.as<T>(), task % blocks, some, memory, thread);
      const Range planes = channels[task % channels.count];
      sizes.unpad(memory + cells[thread], sizes.padded, planes.size(), some,
                  task % blocks / channels.count, planes, conv.image.as<T>());
    };
    for_each_task(blocks * samples.count, sizes.cycles, compute);
  }

  // Packs some filters, with their channels last.
  SG_INLINE void pack(T* filter, int64_t block, Range some, T* memory, T* staged) const {
    const Range planes = channels[block % channels.count];
    const Panels<T> right = weights(block, memory);
    filter += (block / channels.count * sizes.filters + some.begin) * sizes.patch +
              planes.begin * sizes.taps;
    for (int64_t row = 0; row < some.size(); row++)
      copy_matrix<T>(sizes.taps, planes.size(), {filter + row * sizes.patch, 1, sizes.taps},
                     staged + row * right.columns, planes.size());
    right.fill(some, {staged, right.columns, 1});
  }

  SG_AS_WRITTEN void add_patches(T* output, int64_t block, Range some, T* memory,
                                 int thread) const {
    const Panels<T> right = weights(block, memory);
    const int64_t cell = right.columns / sizes.taps, sample = sizes.padded.volume() * cell;
    T *const left = memory + strip[thread], *const sums = memory + cells[thread];
    const Strided<T> tile{memory + patches[thread], round_up(right.columns, lanes), 1};
    clear(sums, some.size() * sample);

    int64_t rows[most_windows], starts[most_windows];
    int64_t* const taps = as_offsets(memory + tap_offsets[thread]);
    list_multiples(1, most_windows, rows);
    sizes.tap_lattice(0, cell).list_offsets({0, sizes.taps}, taps);
    const int64_t run = sizes.padded_axes[2].dilation == 1 ? sizes.geometry.taps().width : 1;

    const int64_t skipped = some.begin * sizes.area, end = some.size() * sizes.area;
    for (int64_t first = 0; first < end; first += most_windows) {
      const int64_t count = least(most_windows, end - first);
      const auto stage = [&](int64_t done, int64_t count, Strided<T> from) {
        copy_matrix(sizes.filters, count, from.transposed(), left + done, most_windows);
      };
      sizes.for_each_sample(output, block / channels.count, 0,
                            {skipped + first, skipped + first + count}, stage);
      multiply<T>(count, {left, rows, as_offsets(memory + filter_offsets)}, right, tile.data,
                  tile.down, false);
      sizes.window_lattice(sample, cell).list_offsets({first, first + count}, starts);
      for (int64_t window = 0; window < count; window++)
        for (int64_t tap = 0; tap < sizes.taps; tap += run)
          add_run(sums + starts[window] + taps[tap], tile.from(window, tap * cell).data,
                  run * cell);
    }
  }
};

}  // namespace sg::products
