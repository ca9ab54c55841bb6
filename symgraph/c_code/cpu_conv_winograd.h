// Convolution in float32 as a matrix product for each of Winograd's points, over tiles of windows.
//
// Rounding errors are larger than in a plain sum, and reach the whole tile. So would an infinity
// or a NaN: `run` returns false if the result has one, and another method must then compute it.
#pragma once

#include "cpu_conv_sizes.h"
#include "cpu_products.h"
#include "cpu_winograd.h"

namespace sg::products {

// For each point, a matrix with rows of whole vectors.
struct AtPoints {
  float* data;
  int64_t rows, columns;

  SG_INLINE int64_t stride() const { return round_up(columns, vector_lanes<float>); }
  // The extra line keeps the points out of each other's sets of the cache.
  SG_INLINE int64_t point_stride() const { return round_up(rows * stride(), 32) + 16; }
  SG_INLINE float* at(int64_t point, int64_t row = 0) const {
    return data + point * point_stride() + row * stride();
  }
};

// The transforms of tiles on two axes. Cells pass through a stage, with their channels last.
struct WinogradTiles {
  static constexpr int64_t lanes = vector_lanes<float>;
  static constexpr int64_t most_run = 16, most_tiles = 48, most_planes = 96;

  ConvSizes sizes;
  WinogradAxis y, x;
  int64_t points, tiles;  // Tiles are numbered through all samples.

  // Neighbours in a row of tiles. `row` and `column` count windows.
  struct Run {
    int64_t sample, row, column, count;
  };

  // Returns whether the geometry suits.
  SG_DIRECTING bool tile() {
    const auto& [depth, height, width] = sizes.geometry.axes;
    const bool has_gaps = height.stride * height.dilation > 1 || width.stride * width.dilation > 1;
    if (has_gaps || sizes.is_compact || sizes.padded.depth > 1) return false;
    y = WinogradAxis::of(height), x = WinogradAxis::of(width);
    points = y.points * x.points, tiles = sizes.samples * y.tiles * x.tiles;
    return !x.is_plain();
  }

  // Cycles for one group. Transforming the filter takes as long as some more tiles would.
  SG_INLINE double cost(ConvOperand computed) const {
    const double product = computed == ConvOperand::image
                               ? row_cost<float>(sizes.filters, sizes.channels)
                               : row_cost<float>(sizes.channels, sizes.filters);
    const int64_t planes = round_up(sizes.channels, lanes) + round_up(sizes.filters, lanes);
    return points * ((tiles + 24) * product + 1.5 * tiles * planes);
  }

  SG_INLINE int64_t size(int64_t rows, int64_t columns) const {
    return points * AtPoints{nullptr, rows, columns}.point_stride();
  }
  SG_INLINE int64_t stage_size(int64_t planes) const {
    return y.points * x.cells(ConvOperand::image, least(x.tiles, most_run)) *
           round_up(planes, lanes);
  }

  SG_DIRECTING Run run_at(int64_t tile, int64_t end) const {
    const int64_t column = tile % x.tiles, row = tile / x.tiles;
    return {row / y.tiles, row % y.tiles * y.windows, column * x.windows,
            least(least(x.tiles - column, end - tile), most_run)};
  }

  // On a plain axis, all points of the output share one row of the stage.
  SG_INLINE int64_t row_step(ConvOperand operand, int64_t length) const {
    return y.is_plain() && operand == ConvOperand::output ? 0 : length;
  }

  // From the stage, which holds a run of `count` tiles, to the rows of `to` from `row` on.
  template <ConvOperand Operand>
  SG_INLINE void spread(float* stage, int64_t count, const AtPoints& to, int64_t row) const {
    const int64_t cell = to.stride(), length = x.cells(Operand, count) * cell;
    if (!y.is_plain()) y.spread<Operand>(1, length, {stage, length}, {stage, length});
    for (int64_t point = 0; point < y.points; point++)
      x.spread<Operand>(count, cell,
                        {stage + point * row_step(Operand, length), cell, x.windows * cell},
                        {to.at(point * x.points, row), to.point_stride(), cell});
  }

  // The way back. Returns whether the cells are all finite.
  template <ConvOperand Operand>
  SG_AS_WRITTEN bool gather(const AtPoints& from, int64_t row, int64_t count, float* stage) const {
    const int64_t cell = from.stride(), length = x.cells(Operand, count) * cell;
    const int64_t step = row_step(Operand, length);
    const bool overlaps = Operand == ConvOperand::image || step == 0;
    if (overlaps) clear(stage, (y.points - 1) * step + length);
    for (int64_t point = 0; point < y.points; point++)
      x.gather<Operand>(count, cell, {from.at(point * x.points, row), from.point_stride(), cell},
                        {stage + point * step, cell, x.windows * cell}, overlaps);
    if (!y.is_plain()) y.gather<Operand>(1, length, {stage, length}, {stage, length}, false);
    return is_finite(stage, y.cells(Operand) * length);
  }

  SG_INLINE static bool is_finite(const float* values, int64_t count) {
    using Bits = Vector<int32_t>;
    Bits bits = {};
    for (int64_t i = 0; i < count; i += lanes) {
      const Vector<float> value = load_vector(values + i);
      bits |= Bits(value - value);
    }
    int32_t any = 0;
    for (int lane = 0; lane < lanes; lane++) any |= bits[lane];
    return !any;
  }

  // Spreads some tiles of the image or the output: a row for each, and a column for each plane.
  template <ConvOperand Operand>
  SG_DIRECTING void spread_tiles(float* array, int64_t group, int64_t plane, Range some,
                                 float* stage, const AtPoints& to) const {
    constexpr bool is_image = Operand == ConvOperand::image;
    const Extents<int64_t> extents = is_image ? sizes.geometry.in() : sizes.geometry.out();
    const int64_t cell = to.stride(), height = y.cells(Operand);
    for (int64_t tile = some.begin; tile < some.end;) {
      const Run run = run_at(tile, some.end);
      float* const planes = is_image ? sizes.image_plane(array, run.sample, group, plane)
                                     : sizes.output_plane(array, run.sample, group, plane);
      const int64_t top = run.row - (is_image ? sizes.geometry.axes[1].padding : 0);
      const int64_t left = run.column - (is_image ? sizes.geometry.axes[2].padding : 0);
      const int64_t width = x.cells(Operand, run.count);
      const Range rows{greatest<int64_t>(top, 0), least(top + height, extents.height)};
      const Range columns{greatest<int64_t>(left, 0), least(left + width, extents.width)};
      if (rows.size() < height || columns.size() < width || to.columns < cell)
        clear(stage, height * width * cell);
      for (int64_t row = rows.begin; row < rows.end; row++)
        copy_matrix<float>(columns.size(), to.columns,
                           {planes + extents.offset(0, row, columns.begin), 1, extents.volume()},
                           stage + ((row - top) * width + columns.begin - left) * cell, cell);
      spread<Operand>(stage, run.count, to, tile - some.begin);
      tile += run.count;
    }
  }

  // c = a @ b at each point, or with `a` transposed. Only `count` tiles take part.
  SG_DIRECTING void multiply_points(int64_t count, const AtPoints& a, bool transpose_a,
                                    const AtPoints& b, const AtPoints& c, bool accumulate) const {
    const int64_t rows = transpose_a ? a.columns : count, depth = transpose_a ? count : a.columns;
    int64_t row_offsets[most_tiles + most_planes], column_offsets[most_depth];
    list_multiples(transpose_a ? 1 : a.stride(), rows, row_offsets);
    list_multiples(transpose_a ? a.stride() : 1, least(depth, most_depth), column_offsets);
    static_assert(most_tiles <= most_depth);  // So k stays 0 if `a` is transposed.
    for (int64_t point = 0; point < points; point++)
      for (int64_t k = 0; k < depth; k += most_depth)
        multiply<float>(rows, {a.at(point) + k, row_offsets, column_offsets},
                        {b.at(point, k), least(depth - k, most_depth), b.columns, b.stride()},
                        c.at(point), c.stride(), accumulate || k > 0);
  }
};

// The filter at the points: a matrix for each block of the result's planes, in each group.
struct WinogradFilter {
  int64_t depth, start, block_size, tasks;  // The tasks are those of `fill`.
  Blocks planes;

  SG_INLINE void place(const WinogradTiles& tiles, int64_t rows, Planner<float>& planner) {
    depth = rows, block_size = tiles.size(depth, planes.size);
    tasks = tiles.sizes.groups * planes.count * depth;
    start = planner.add(tiles.sizes.groups * planes.count * block_size);
  }
  SG_INLINE AtPoints block(int64_t number, float* memory) const {
    return {memory + start + number * block_size, depth, planes[number % planes.count].size()};
  }

  // `down` and `across` are the distances in the filter between the rows and between the columns.
  SG_DIRECTING void fill(const WinogradTiles& tiles, float* filter, int64_t down, int64_t across,
                         float* memory, Scratch stages) const {
    const ConvSizes& sizes = tiles.sizes;
    const auto spread_row = [&](int64_t task, int thread) SG_DIRECTING {
      const int64_t row = task % depth, number = task / depth;
      const AtPoints to = block(number, memory);
      float* const first = filter + number / planes.count * sizes.filters * sizes.patch +
                           planes[number % planes.count].begin * across;
      float* const stage = memory + stages[thread];
      if (to.columns < to.stride()) clear(stage, sizes.taps * to.stride());
      copy_matrix<float>(sizes.taps, to.columns, {first + row * down, 1, across}, stage,
                         to.stride());
      tiles.spread<ConvOperand::filter>(stage, 1, to, row);
    };
    for_each_task(tasks, least<double>(tasks * planes.size * tiles.points, sizes.cycles),
                  spread_row);
  }
};

// Whether any task has met a value that is not finite.
class Finiteness {
 public:
  SG_INLINE void note(bool is_finite) {
    if (!is_finite) __atomic_store_n(&holds_, false, __ATOMIC_RELAXED);
  }
  SG_INLINE bool holds() const { return holds_; }

 private:
  bool holds_ = true;
};

template <ConvOperand Computed> struct ByWinograd;

// A task takes some tiles and filters.
template <> struct ByWinograd<ConvOperand::output> : WinogradTiles {
  Blocks batches;
  WinogradFilter filter;
  Scratch stages, images, outputs;

  SG_DIRECTING void plan(Planner<float>& planner) {
    batches = Blocks::of(tiles, most_tiles, 4);
    filter.planes = Blocks::of(sizes.filters, most_planes, lanes);
    planner.share_out(sizes.groups, {batches, 12, 4}, {filter.planes, 3 * lanes, lanes});
    filter.place(*this, sizes.channels, planner);
    const int64_t tasks = sizes.groups * filter.planes.count * batches.count;
    stages = planner.add_for_each(stage_size(greatest(sizes.channels, filter.planes.size)),
                                  greatest(tasks, filter.tasks));
    images = planner.add_for_each(size(batches.size, sizes.channels), tasks);
    outputs = planner.add_for_each(size(batches.size, filter.planes.size), tasks);
  }

  SG_DIRECTING bool run(const Conv& conv, float* memory) const {
    filter.fill(*this, conv.filter.as<float>(), sizes.taps, sizes.patch, memory, stages);
    const int64_t blocks = sizes.groups * filter.planes.count;
    Finiteness finiteness;
    const auto compute = [&](int64_t task, int thread) SG_DIRECTING {
      const Range some = batches.take(task), filters = filter.planes[task % filter.planes.count];
      const int64_t group = task / filter.planes.count;
      const AtPoints image{memory + images[thread], some.size(), sizes.channels};
      const AtPoints output{memory + outputs[thread], some.size(), filters.size()};
      float* const stage = memory + stages[thread];
      spread_tiles<ConvOperand::image>(conv.image.as<float>(), group, 0, some, stage, image);
      multiply_points(some.size(), image, false, filter.block(task, memory), output, false);

      const Extents<int64_t> out = sizes.geometry.out();
      for (int64_t tile = some.begin; tile < some.end;) {
        const Run run = run_at(tile, some.end);
        finiteness.note(gather<ConvOperand::output>(output, tile - some.begin, run.count, stage));
        float* const to =
            sizes.output_plane(conv.output.as<float>(), run.sample, group, filters.begin);
        const int64_t width = run.count * x.windows, cell = output.stride();
        for (int64_t row = 0; row < least(y.windows, out.height - run.row); row++)
          copy_matrix<float>(filters.size(), least(width, out.width - run.column),
                             {stage + row * width * cell, 1, cell},
                             to + out.offset(0, run.row + row, run.column), sizes.area);
        tile += run.count;
      }
    };
    for_each_task(blocks * batches.count, sizes.cycles, compute);
    return finiteness.holds();
  }
};

// Tiles of the image overlap, so a task takes whole planes: some channels of some samples.
template <> struct ByWinograd<ConvOperand::image> : WinogradTiles {
  Blocks samples;
  WinogradFilter filter;
  Extents<int64_t> covered;
  Scratch stages, images, outputs, cells;

  SG_DIRECTING void plan(Planner<float>& planner) {
    samples = Blocks::of(sizes.samples, most_tiles / (y.tiles * x.tiles));
    filter.planes = Blocks::of(sizes.channels, most_planes, lanes);
    planner.share_out(sizes.groups, {samples, ceil_ratio(12, y.tiles * x.tiles), 1},
                      {filter.planes, 2 * lanes, lanes});
    covered = {1, greatest(y.cells(ConvOperand::image, y.tiles), sizes.padded.height),
               greatest(x.cells(ConvOperand::image, x.tiles), sizes.padded.width)};
    filter.place(*this, sizes.filters, planner);
    const int64_t tasks = sizes.groups * filter.planes.count * samples.count;
    stages = planner.add_for_each(stage_size(greatest(sizes.filters, filter.planes.size)),
                                  greatest(tasks, filter.tasks));
    images = planner.add_for_each(size(most_tiles, filter.planes.size), tasks);
    outputs = planner.add_for_each(size(most_tiles, sizes.filters), tasks);
    cells = planner.add_for_each(
        samples.size * covered.volume() * round_up(filter.planes.size, lanes), tasks);
  }

  SG_DIRECTING bool run(const Conv& conv, float* memory) const {
    filter.fill(*this, conv.filter.as<float>(), sizes.patch, sizes.taps, memory, stages);
    const int64_t blocks = sizes.groups * filter.planes.count;
    Finiteness finiteness;
    const auto compute = [&](int64_t task, int thread) SG_DIRECTING {
      const Range own = samples.take(task), channels = filter.planes[task % filter.planes.count];
      const int64_t group = task / filter.planes.count, cell = round_up(channels.size(), lanes);
      float *const stage = memory + stages[thread], *const sums = memory + cells[thread];
      clear(sums, own.size() * covered.volume() * cell);

      const int64_t first = own.begin * y.tiles * x.tiles;
      const Blocks batches = Blocks::of(own.size() * y.tiles * x.tiles, most_tiles, 4);
      for (int64_t batch = 0; batch < batches.count; batch++) {
        const Range some{first + batches[batch].begin, first + batches[batch].end};
        const AtPoints image{memory + images[thread], some.size(), channels.size()};
        const AtPoints output{memory + outputs[thread], some.size(), sizes.filters};
        spread_tiles<ConvOperand::output>(conv.output.as<float>(), group, 0, some, stage, output);
        multiply_points(some.size(), output, false, filter.block(task, memory), image, false);
        for (int64_t tile = some.begin; tile < some.end;) {
          const Run run = run_at(tile, some.end);
          finiteness.note(gather<ConvOperand::image>(image, tile - some.begin, run.count, stage));
          const int64_t length = x.cells(ConvOperand::image, run.count) * cell;
          for (int64_t row = 0; row < y.points; row++)
            add_run(sums + covered.offset(run.sample - own.begin, run.row + row, run.column) * cell,
                    stage + row * length, length);
          tile += run.count;
        }
      }
      sizes.unpad(sums, covered, cell, own, group, channels, conv.image.as<float>());
    };
    for_each_task(blocks * samples.count, sizes.cycles, compute);
    return finiteness.holds();
  }
};

// A task takes some channels and filters, and sums over a slice of the tiles.
template <> struct ByWinograd<ConvOperand::filter> : WinogradTiles {
  Blocks channels, filters, slices;
  int64_t tasks, partial_sums;
  Scratch stages, images, outputs, sums;

  SG_DIRECTING void plan(Planner<float>& planner) {
    channels = Blocks::of(sizes.channels, most_planes, lanes);
    filters = Blocks::of(sizes.filters, most_planes, lanes);
    slices = slices_of(tiles, 2 * most_tiles, sizes.groups * channels.count * filters.count);
    planner.share_out(sizes.groups * slices.count, {channels, 2 * lanes, lanes},
                      {filters, 2 * lanes, lanes});
    partial_sums = planner.add((slices.count - 1) * sizes.groups * sizes.filters * sizes.patch);
    tasks = channels.count * filters.count * sizes.groups * slices.count;
    stages = planner.add_for_each(stage_size(greatest(channels.size, filters.size)), tasks);
    images = planner.add_for_each(size(most_tiles, channels.size), tasks);
    outputs = planner.add_for_each(size(most_tiles, filters.size), tasks);
    sums = planner.add_for_each(size(channels.size, filters.size), tasks);
  }

  SG_DIRECTING bool run(const Conv& conv, float* memory) const {
    const int64_t weights = conv.filter.size();
    Finiteness finiteness;
    const auto compute = [&](int64_t task, int thread) SG_DIRECTING {
      const Range rows = channels.take(task), columns = filters.take(task);
      const int64_t group = task % sizes.groups, slice = task / sizes.groups;
      const int64_t first = slices[slice].begin;
      const AtPoints filter{memory + sums[thread], rows.size(), columns.size()};
      float* const stage = memory + stages[thread];

      const Blocks batches = Blocks::of(slices[slice].size(), most_tiles);
      for (int64_t batch = 0; batch < batches.count; batch++) {
        const Range some{first + batches[batch].begin, first + batches[batch].end};
        const AtPoints image{memory + images[thread], some.size(), rows.size()};
        const AtPoints output{memory + outputs[thread], some.size(), columns.size()};
        spread_tiles<ConvOperand::image>(conv.image.as<float>(), group, rows.begin, some, stage,
                                         image);
        spread_tiles<ConvOperand::output>(conv.output.as<float>(), group, columns.begin, some,
                                          stage, output);
        multiply_points(some.size(), image, true, output, filter, batch > 0);
      }
      float* result =
          slice == 0 ? conv.filter.as<float>() : memory + partial_sums + (slice - 1) * weights;
      result += (group * sizes.filters + columns.begin) * sizes.patch + rows.begin * sizes.taps;
      for (int64_t row = 0; row < rows.size(); row++) {
        finiteness.note(gather<ConvOperand::filter>(filter, row, 1, stage));
        copy_matrix<float>(columns.size(), sizes.taps, {stage, 1, filter.stride()},
                           result + row * sizes.taps, sizes.patch);
      }
    };
    for_each_task(tasks, sizes.cycles, compute);
    add_partial_sums(conv.filter.as<float>(), memory + partial_sums, slices.count - 1, weights);
    return finiteness.holds();
  }
};

}  // namespace sg::products
