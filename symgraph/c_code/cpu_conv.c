// Convolution and its two gradients on the CPU.
//
// Within a group, output = filter @ patches, where a column of the patch matrix holds the cells
// under one window. That matrix is never whole: tasks unfold a tile of it that fits in the cache
// and multiply that. Tiles depend only on shapes, so the number of threads changes no bit.

#section support_code

#include "conv.h"
#include "cpu_tile_products.h"

namespace sg::nn {
// An axis cut into `count` blocks, all of `size` items but the last.
struct Blocks {
  int64_t total, size, count;

  static Blocks of(int64_t total, int64_t most, int64_t multiple = 1) {
    const int64_t even = ceil_ratio(total, ceil_ratio(total, greatest<int64_t>(most, 1)));
    const int64_t size = least(ceil_ratio(even, multiple) * multiple, total);
    return {total, size, ceil_ratio(total, size)};
  }
  Span<int64_t> operator[](int64_t block) const {
    return {block * size, least(block * size + size, total)};
  }
};

// The columns of a tile are some windows of one sample, or all windows of several.
struct ConvTile {
  int64_t group;
  Span<int64_t> samples, windows, channels, filters;

  int64_t columns() const { return samples.size() * windows.size(); }
};

struct ConvTiling {
  static constexpr int64_t most_rows = 320, most_columns = 1024, most_filters = 256;
  static constexpr int64_t tile_bytes = 256 << 10, enough_tasks = 8;

  Blocks samples, windows, channels, filters;
  Blocks slices;  // Runs of column blocks, each with a partial sum of the filter's gradient.
  int64_t tasks;
  int64_t stride;                      // Between the rows of a tile in scratch memory.
  int64_t patches_size, scratch_size;  // In elements, for one thread.
  double cycles;
  int threads;

  // Returns the bytes of workspace needed.
  size_t choose(const Conv& conv, int64_t itemsize) {
    const ConvShape& shape = conv.shape;
    const int64_t taps = shape.geometry.taps().volume(), area = shape.geometry.out().volume();
    channels = Blocks::of(shape.channels, most_rows / taps);
    filters = Blocks::of(shape.filters, most_filters);
    const int64_t rows = channels.size * taps;
    int64_t columns = tile_bytes / itemsize / (rows + filters.size / 4);
    columns = least(greatest<int64_t>(ceil_ratio(columns, 64) * 64, 64), most_columns);
    windows = Blocks::of(area, columns, 32);
    samples = Blocks::of(shape.samples, least(columns / area, shape.samples / 2));

    const int64_t column_blocks = samples.count * windows.count;
    slices = Blocks::of(column_blocks, column_blocks);
    if (conv.computed == ConvOperand::output) {
      const int64_t others = shape.groups * column_blocks;
      filters = shared_out(filters, others, 64);
      tasks = others * filters.count;
    } else if (conv.computed == ConvOperand::image) {
      const int64_t others = shape.groups * samples.count;
      channels = shared_out(channels, others, ceil_ratio(64, taps));
      tasks = others * channels.count;
    } else {
      const int64_t others = shape.groups * channels.count * filters.count;
      slices = Blocks::of(column_blocks, ceil_ratio(column_blocks, ceil_ratio(16, others)));
      tasks = others * slices.count;
    }
    cycles = double(conv.output.size()) * shape.channels * taps / 4;
    threads = threads_for(tasks, cycles);

    // An odd number of cache lines keeps the rows of a tile out of each other's cache sets.
    stride = ceil_ratio(samples.size * windows.size, 32) * 32 + 64 / itemsize;
    patches_size = channels.size * taps * stride;
    scratch_size = patches_size + filters.size * stride;
    return (threads * scratch_size + (slices.count - 1) * conv.filter.size()) * itemsize;
  }

  // `blocks`, cut finer if there would be few tasks, but not below `smallest`.
  static Blocks shared_out(Blocks blocks, int64_t other_tasks, int64_t smallest) {
    const int64_t size = blocks.total / ceil_ratio(enough_tasks, other_tasks);
    return Blocks::of(blocks.total, least(blocks.size, greatest(size, smallest)));
  }
};

// Columns of a tile in which one tap meets evenly spaced cells of the image.
struct PatchRun {
  int64_t cell;
  int column, length;
};

// Lists the runs of a tap among `windows`, in order, and returns their number.
inline int find_runs(const Geometry& geometry, int64_t tap_index, Span<int64_t> windows,
                     PatchRun* runs) {
  const auto& [depth, height, width] = geometry.axes;
  const Point<int64_t> tap = geometry.taps().locate(tap_index);
  const Span<int64_t> inside = width.windows_inside(tap.x);
  Point<int64_t> at = geometry.out().locate(windows.begin);
  int count = 0;
  for (int64_t row = windows.begin - at.x; row < windows.end; row += width.out) {
    const int64_t z = depth.cell(at.z, tap.z), y = height.cell(at.y, tap.y);
    const int64_t begin = greatest(inside.begin, windows.begin - row);
    const int64_t end = least(inside.end, windows.end - row);
    if (begin < end && geometry.in().holds(z, y, 0))
      runs[count++] = {geometry.in().offset(z, y, width.cell(begin, tap.x)),
                       int(row + begin - windows.begin), int(end - begin)};
    if (++at.y == height.out) at.y = 0, at.z++;
  }
  return count;
}

// Runs are short, so this beats a call to memcpy.
template <class T> SG_INLINE void copy_run(T* to, const T* from, int64_t length, int64_t step) {
  constexpr int chunk = 8;
  if (step == 1 && length >= chunk) {
    for (int64_t i = 0; i < length - chunk; i += chunk)
      __builtin_memcpy(to + i, from + i, chunk * sizeof(T));
    __builtin_memcpy(to + length - chunk, from + length - chunk, chunk * sizeof(T));
  } else {
    for (int64_t i = 0; i < length; i++) to[i] = from[i * step];
  }
}

template <class T> SG_INLINE void clear(T* data, int64_t count) {
  if (count > 0) __builtin_memset(data, 0, count * sizeof(T));
}

// One thread's work on a convolution.
template <class T> struct ConvWorker {
  using Products = TileProducts<T>;

  const Conv& conv;
  const ConvTiling& tiling;
  T* const workspace;
  const int thread;

  const ConvShape& shape = conv.shape;
  const int64_t taps = shape.geometry.taps().volume();
  const int64_t plane_size = shape.geometry.in().volume();
  const int64_t area = shape.geometry.out().volume();
  T* const patches = workspace + thread * tiling.scratch_size;
  T* const staged = patches + tiling.patches_size;  // A tile of the output.
  const int64_t filter_size = shape.channels * taps;

  T* image(const ConvTile& tile, int64_t sample, int64_t channel) const {
    const int64_t plane = (sample * shape.groups + tile.group) * shape.channels + channel;
    return conv.image.as<T>() + plane * plane_size;
  }
  T* output(const ConvTile& tile, int64_t sample, int64_t filter) const {
    const int64_t plane = (sample * shape.groups + tile.group) * shape.filters + filter;
    return conv.output.as<T>() + plane * area + tile.windows.begin;
  }
  int64_t filter_offset(const ConvTile& tile) const {
    const int64_t filter = tile.group * shape.filters + tile.filters.begin;
    return (filter * shape.channels + tile.channels.begin) * taps;
  }

  // Zeroes what lies between the columns of a tile and the end of its last panel.
  void pad(T* rows, int64_t count, int64_t columns) const {
    if (const int64_t padding = -columns & (Products::panel - 1))
      for (int64_t row = 0; row < count; row++)
        clear(rows + row * tiling.stride + columns, padding);
  }

  // Calls `visit(row, plane, runs, count)` for each sample's part of each row of the patches.
  template <class Visit> SG_INLINE void for_each_row(const ConvTile& tile, Visit visit) const {
    PatchRun runs[ConvTiling::most_columns];
    for (int64_t tap = 0; tap < taps; tap++) {
      const int count = find_runs(shape.geometry, tap, tile.windows, runs);
      for (int64_t channel = 0; channel < tile.channels.size(); channel++) {
        T* row = patches + (channel * taps + tap) * tiling.stride;
        for (int64_t sample = tile.samples.begin; sample < tile.samples.end; sample++) {
          visit(row, image(tile, sample, tile.channels.begin + channel), runs, count);
          row += tile.windows.size();
        }
      }
    }
  }

  __attribute__((noinline)) void unfold(const ConvTile& tile) const {
    const int64_t step = shape.geometry.axes[2].stride, length = tile.windows.size();
    for_each_row(tile, [=](T* row, const T* plane, const PatchRun* runs, int count) {
      int filled = 0;
      for (const PatchRun* run = runs; run < runs + count; run++) {
        clear(row + filled, run->column - filled);
        copy_run(row + run->column, plane + run->cell, run->length, step);
        filled = run->column + run->length;
      }
      clear(row + filled, length - filled);
    });
    pad(patches, tile.channels.size() * taps, tile.columns());
  }

  // Adds the patches to the cells that they stand for.
  void fold(const ConvTile& tile) const {
    const int64_t step = shape.geometry.axes[2].stride;
    for_each_row(tile, [=](const T* row, T* plane, const PatchRun* runs, int count) {
      for (const PatchRun* run = runs; run < runs + count; run++) {
        const T* __restrict from = row + run->column;
        T* __restrict to = plane + run->cell;
        const int64_t length = run->length;
        if (step == 1)
          for (int64_t i = 0; i < length; i++) to[i] += from[i];
        else
          for (int64_t i = 0; i < length; i++) to[i * step] += from[i];
      }
    });
  }

  // Copies the tile's part of the output to `staged`, or back.
  __attribute__((noinline)) void exchange(const ConvTile& tile, bool is_store) const {
    const int64_t length = tile.windows.size();
    for (int64_t sample = 0; sample < tile.samples.size(); sample++)
      for (int64_t filter = 0; filter < tile.filters.size(); filter++) {
        T* home = output(tile, tile.samples.begin + sample, tile.filters.begin + filter);
        T* copy = staged + filter * tiling.stride + sample * length;
        __builtin_memcpy(is_store ? home : copy, is_store ? copy : home, length * sizeof(T));
      }
    if (!is_store) pad(staged, tile.filters.size(), tile.columns());
  }

  // Removes the last digit, in base `count`, from a task's number.
  static int64_t take(int64_t& task, int64_t count) {
    const int64_t digit = task % count;
    task /= count;
    return digit;
  }

  void compute_output(int64_t task) const {
    ConvTile tile;
    tile.filters = tiling.filters[take(task, tiling.filters.count)];
    tile.windows = tiling.windows[take(task, tiling.windows.count)];
    tile.group = take(task, shape.groups);
    tile.samples = tiling.samples[task];
    for (int64_t block = 0; block < tiling.channels.count; block++) {
      tile.channels = tiling.channels[block];
      unfold(tile);
      Products::multiply(tile.filters.size(), tile.columns(), tile.channels.size() * taps,
                         {conv.filter.as<T>() + filter_offset(tile), filter_size, 1}, patches,
                         staged, tiling.stride, block > 0);
    }
    exchange(tile, true);
  }

  // Windows overlap, so one task takes all those of its planes.
  void compute_image(int64_t task) const {
    ConvTile tile;
    tile.channels = tiling.channels[take(task, tiling.channels.count)];
    tile.group = take(task, shape.groups);
    tile.samples = tiling.samples[task];
    for (int64_t sample = tile.samples.begin; sample < tile.samples.end; sample++)
      clear(image(tile, sample, tile.channels.begin), tile.channels.size() * plane_size);
    for (int64_t window_block = 0; window_block < tiling.windows.count; window_block++) {
      tile.windows = tiling.windows[window_block];
      for (int64_t block = 0; block < tiling.filters.count; block++) {
        tile.filters = tiling.filters[block];
        exchange(tile, false);
        Products::multiply(tile.channels.size() * taps, tile.columns(), tile.filters.size(),
                           {conv.filter.as<T>() + filter_offset(tile), 1, filter_size}, staged,
                           patches, tiling.stride, block > 0);
      }
      fold(tile);
    }
  }

  T* partial_filter(int64_t slice) const {
    if (slice == 0) return conv.filter.as<T>();
    return workspace + tiling.threads * tiling.scratch_size + (slice - 1) * conv.filter.size();
  }

  void compute_filter(int64_t task) const {
    ConvTile tile;
    tile.filters = tiling.filters[take(task, tiling.filters.count)];
    tile.channels = tiling.channels[take(task, tiling.channels.count)];
    tile.group = take(task, shape.groups);
    T* sums = partial_filter(task) + filter_offset(tile);
    const Span<int64_t> slice = tiling.slices[task];
    for (int64_t block = slice.begin; block < slice.end; block++) {
      tile.samples = tiling.samples[block / tiling.windows.count];
      tile.windows = tiling.windows[block % tiling.windows.count];
      unfold(tile);
      exchange(tile, false);
      Products::correlate(tile.filters.size(), tile.channels.size() * taps, tile.columns(), staged,
                          patches, tiling.stride, sums, filter_size, block > slice.begin);
    }
  }

  void add_partial_filters(Span<int64_t> weights) const {
    T* __restrict total = partial_filter(0);
    for (int64_t slice = 1; slice < tiling.slices.count; slice++) {
      const T* __restrict part = partial_filter(slice);
      for (int64_t i = weights.begin; i < weights.end; i++) total[i] += part[i];
    }
  }
};

template <class T>
__attribute__((noinline)) void convolve(const Conv& conv, const ConvTiling& tiling) {
  if (conv.is_empty()) return clear(conv.result().as<T>(), conv.result().size());
  T* const scratch = static_cast<T*>(workspace());
  parallel_for(tiling.tasks, tiling.cycles, [&](int64_t begin, int64_t end, int thread) {
    const ConvWorker<T> worker{conv, tiling, scratch, thread};
    for (int64_t task = begin; task < end; task++) {
      if (conv.computed == ConvOperand::output) worker.compute_output(task);
      else if (conv.computed == ConvOperand::image) worker.compute_image(task);
      else worker.compute_filter(task);
    }
  });
  if (tiling.slices.count == 1) return;
  const int64_t weights = conv.filter.size();
  parallel_for(weights, weights * tiling.slices.count / 2, [&](int64_t begin, int64_t end, int) {
    ConvWorker<T>{conv, tiling, scratch, 0}.add_partial_filters({begin, end});
  });
}

__attribute__((noinline)) inline void plan_conv(const Conv& conv, int64_t itemsize,
                                                ConvTiling& tiling) {
  if (!conv.is_empty()) request_workspace(tiling.choose(conv, itemsize));
}

}  // namespace sg::nn

#section support_code_plan

sg::nn::ConvTiling tiling;

#section init_code_plan

sg::nn::plan_conv({INPUT_0, INPUT_1, OUTPUT_0, PARAMS, SIZES}, ITEMSIZE_OUTPUT_0, PLAN->tiling);

#section support_code_struct

int APPLY_SPECIFIC(conv)(const sg::Array& first, const sg::Array& second, const sg::Array& result,
                         const PARAMS_TYPE* params) {
  sg::nn::convolve<DTYPE_OUTPUT_0>({first, second, result, params, SIZES}, PLAN->tiling);
  return 0;
}
