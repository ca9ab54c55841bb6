// Convolution with vectors along the rows of the image, for groups with few channels or filters.
//
// A piece is a vector of neighbouring cells at which windows could begin. Some of its lanes may
// hold none: those past the end of the row, and those that the stride skips.
#pragma once

#include "cpu_conv_sizes.h"
#include "cpu_products.h"
#include "cpu_vector_products.h"

namespace sg::products {

// Some consecutive pieces of a plane.
template <class T> struct Band {
  static constexpr int64_t lanes = vector_lanes<T>, most_pieces = 48, size = most_pieces * lanes;

  int64_t count, stride;
  int64_t cells[most_pieces];  // In the padded plane. The last repeats up to a multiple of three.
  int64_t windows[most_pieces];
  int lengths[most_pieces];  // In windows.

  // The windows in a whole piece.
  SG_INLINE static int64_t capacity(const ConvSizes& sizes) {
    return ceil_ratio(lanes, sizes.padded_axes[2].stride);
  }
  SG_INLINE static int64_t pieces_in_plane(const ConvSizes& sizes) {
    const auto [depth, height, width] = sizes.geometry.out();
    return depth * height * ceil_ratio(width, capacity(sizes));
  }

  SG_AS_WRITTEN Band(const ConvSizes& sizes, Range pieces)
      : count(pieces.size()), stride(sizes.padded_axes[2].stride) {
    const int64_t width = sizes.geometry.out().width, most = capacity(sizes);
    Lattice lattice = sizes.window_lattice(0, 1);
    lattice.counts[3] = ceil_ratio(width, most), lattice.steps[3] *= most;
    lattice.list_offsets(pieces, cells);
    for (int64_t i = count; i % 3; i++) cells[i] = cells[count - 1];
    int64_t row = pieces.begin / lattice.counts[3], x = pieces.begin % lattice.counts[3] * most;
    for (int64_t i = 0; i < count; i++) {
      windows[i] = row * width + x, lengths[i] = least(most, width - x);
      if ((x += most) >= width) x = 0, row++;
    }
  }

  // Whether the pieces are whole, so that they lie in a plane of the output as `load` puts them.
  SG_INLINE static bool is_dense(const ConvSizes& sizes) {
    return sizes.padded_axes[2].stride == 1 && sizes.geometry.out().width % lanes == 0;
  }

  // From a plane of the output to a vector for each piece, with zeros in the other lanes, and back.
  SG_AS_WRITTEN void load(const T* plane, T* to) const {
    for (int64_t i = 0; i < count; i++, to += lanes) {
      store_vector(to, lengths[i] == lanes ? load_vector(plane + windows[i]) : Vector<T>{});
      if (lengths[i] < lanes)
        for (int x = 0; x < lengths[i]; x++) to[x * stride] = plane[windows[i] + x];
    }
  }
  SG_AS_WRITTEN void store(const T* from, T* plane) const {
    for (int64_t i = 0; i < count; i++, from += lanes) {
      if (lengths[i] == lanes) store_vector(plane + windows[i], load_vector(from));
      else
        for (int x = 0; x < lengths[i]; x++) plane[windows[i] + x] = from[x * stride];
    }
  }

  // A product with zero would not silence a lane that holds a NaN.
  using Mask = decltype(Vector<T>{} < Vector<T>{});
  SG_AS_WRITTEN void list_masks(Mask* masks) const {
    Vector<T> numbers;
    for (int lane = 0; lane < lanes; lane++) numbers[lane] = lane % stride ? lanes : lane / stride;
    for (int64_t i = 0; i < count; i++) masks[i] = numbers < T(lengths[i]);
  }
  SG_INLINE static Vector<T> masked(Vector<T> vector, Mask mask) {
    return Vector<T>(Mask(vector) & mask);
  }
};

// Row i of `sums` gets, for each piece j, the sum over some k of `weights(i, k)` times the vector
// at `pieces(j, k)`. That is added to what is there, unless k begins at 0.
template <int Rows, class T>
SG_AS_WRITTEN void weigh_tiles(const Strided<T>& weights, const Indirect<T>& pieces, int64_t count,
                               Range terms, const Strided<T>& sums) {
  SG_FUSE
  for (int64_t first = 0; first < count; first += 3) {
    Vector<T> tile[Rows][3];
    SG_UNROLL for (int i = 0; i < Rows; i++) tile[i][0] = tile[i][1] = tile[i][2] = Vector<T>{};
    for (int64_t k = terms.begin; k < terms.end; k++) {
      const T* const shifted = pieces.data + pieces.columns[k];
      Vector<T> cells[3];
      SG_UNROLL for (int j = 0; j < 3; j++) cells[j] = load_once(shifted + pieces.rows[first + j]);
      SG_UNROLL for (int i = 0; i < Rows; i++) {
        SG_UNROLL for (int j = 0; j < 3; j++) tile[i][j] += *weights.from(i, k).data * cells[j];
      }
    }
    SG_UNROLL for (int j = 0; j < 3; j++) {
      if (first + j == count) return;
      T* const to = sums.data + (first + j) * vector_lanes<T>;
      if (terms.begin > 0) {
        SG_UNROLL for (int i = 0; i < Rows; i++) tile[i][j] += load_vector(to + i * sums.down);
      }
      SG_UNROLL for (int i = 0; i < Rows; i++) store_vector(to + i * sums.down, tile[i][j]);
    }
  }
}

// The same over all k, for one row or four.
template <class T> SG_INLINE void weigh_pieces(int rows, const Strided<T>& weights,
                                               const Indirect<T>& pieces, int64_t count,
                                               int64_t depth, const Strided<T>& sums) {
  const auto kernel = rows == 4 ? weigh_tiles<4, T> : weigh_tiles<1, T>;
  for (int64_t k = 0; k < depth; k += most_depth)
    kernel(weights, pieces, count, {k, least(k + most_depth, depth)}, sums);
}

// Rows go four at a time while there are so many.
SG_INLINE int rows_at_once(int64_t left) { return left >= 4 ? 4 : 1; }

// Cycles for one group.
template <class T> SG_INLINE double rows_cost(const ConvSizes& sizes, ConvOperand computed) {
  double for_each_tap = sizes.filters + sizes.filters % 4;
  if (computed == ConvOperand::image) for_each_tap += 7;
  if (computed == ConvOperand::filter) for_each_tap *= 1.2;
  return (sizes.patch * for_each_tap + 8 * sizes.filters) * sizes.samples *
         Band<T>::pieces_in_plane(sizes);
}

template <class T> struct RowsPlan {
  ConvSizes sizes;
  Blocks bands;
  int64_t tap_offsets;

  SG_INLINE void cut(Planner<T>& planner) {
    bands = Blocks::of(Band<T>::pieces_in_plane(sizes), Band<T>::most_pieces, 3);
    tap_offsets = planner.add_offsets(sizes.patch);
  }
  SG_INLINE const int64_t* list_taps(const Lattice& lattice, T* memory) const {
    int64_t* const taps = as_offsets(memory + tap_offsets);
    lattice.list_offsets({0, sizes.patch}, taps);
    return taps;
  }
};

template <class T, ConvOperand Computed> struct ByRows;

// A task takes a band, for all filters of a group in a sample.
template <class T> struct ByRows<T, ConvOperand::output> : RowsPlan<T> {
  using RowsPlan<T>::sizes, RowsPlan<T>::bands;
  PaddedImage<T> image;

  SG_DIRECTING void plan(Planner<T>& planner) {
    this->cut(planner);
    image.place(sizes, planner);
  }

  SG_DIRECTING void run(const Conv& conv, T* memory) const {
    image.fill(sizes, conv.image.as<T>(), memory);
    const int64_t* const taps = this->list_taps(image.taps, memory);
    const auto compute = [&](int64_t task, int) SG_DIRECTING {
      const Band<T> band(sizes, bands.take(task));
      const int64_t group = task % sizes.groups, sample = task / sizes.groups;
      const Indirect<T> pieces{image.of_group(task, sizes, memory), band.cells, taps};
      const Strided<T> weights{conv.filter.as<T>() + group * sizes.filters * sizes.patch,
                               sizes.patch, 1};
      const bool is_dense = band.is_dense(sizes);
      alignas(64) T staged[4 * Band<T>::size];
      for (int64_t filter = 0; filter < sizes.filters;) {
        const int rows = rows_at_once(sizes.filters - filter);
        T* const planes = sizes.output_plane(conv.output.as<T>(), sample, group, filter);
        const Strided<T> sums = is_dense ? Strided<T>{planes + band.windows[0], sizes.area, 1}
                                         : Strided<T>{staged, band.size, 1};
        weigh_pieces<T>(rows, weights.from(filter, 0), pieces, band.count, sizes.patch, sums);
        for (int i = 0; i < rows && !is_dense; i++)
          band.store(staged + i * band.size, planes + i * sizes.area);
        filter += rows;
      }
    };
    for_each_task(sizes.samples * sizes.groups * bands.count, sizes.cycles, compute);
  }
};

// Windows overlap, so a task takes all planes of a group in a sample.
template <class T> struct ByRows<T, ConvOperand::image> : RowsPlan<T> {
  using RowsPlan<T>::sizes, RowsPlan<T>::bands;
  static constexpr int64_t lanes = vector_lanes<T>;
  int64_t filter_offsets;
  Scratch outputs, cells;

  SG_DIRECTING void plan(Planner<T>& planner) {
    this->cut(planner);
    filter_offsets = planner.add_offsets(sizes.filters);
    const int64_t tasks = sizes.samples * sizes.groups;
    outputs = planner.add_for_each(sizes.filters * Band<T>::size, tasks);
    cells = planner.add_for_each(sizes.channels * sizes.padded.volume() + lanes, tasks);
  }

  SG_DIRECTING void run(const Conv& conv, T* memory) const {
    const int64_t* const taps =
        this->list_taps(sizes.tap_lattice(sizes.padded.volume(), 1), memory);
    list_multiples(Band<T>::size, sizes.filters, as_offsets(memory + filter_offsets));
    const auto compute = [&](int64_t task, int thread) SG_DIRECTING {
      const int64_t group = task % sizes.groups, sample = task / sizes.groups;
      T *const staged = memory + outputs[thread], *const planes = memory + cells[thread];
      clear(planes, sizes.channels * sizes.padded.volume() + lanes);
      for (int64_t number = 0; number < bands.count; number++) {
        const Band<T> band(sizes, bands[number]);
        for (int64_t filter = 0; filter < sizes.filters; filter++)
          band.load(sizes.output_plane(conv.output.as<T>(), sample, group, filter),
                    staged + filter * band.size);
        add_band(band, {conv.filter.as<T>() + group * sizes.filters * sizes.patch, 1, sizes.patch},
                 staged, as_offsets(memory + filter_offsets), taps, planes);
      }
      unpad(planes, sizes.image_plane(conv.image.as<T>(), sample, group, 0));
    };
    for_each_task(sizes.samples * sizes.groups, sizes.cycles, compute);
  }

  SG_INLINE void unpad(T* from, T* to) const {
    const Extents<int64_t> in = sizes.geometry.in(), padded = sizes.padded;
    if (sizes.is_compact)
      return sizes.transfer(sizes.to_image, sizes.channels, to, from, padded.volume(), 1);
    for (int64_t channel = 0; channel < sizes.channels; channel++, from += padded.volume())
      for (int64_t z = 0; z < in.depth; z++, to += in.height * in.width) {
        const Strided<T> slab{from + sizes.row_offset(padded, z, 0), padded.width, 1};
        copy_matrix(in.height, in.width, slab, to, in.width);
      }
  }

  SG_AS_WRITTEN void add_band(const Band<T>& band, Strided<T> weights, const T* staged,
                              const int64_t* filters, const int64_t* taps, T* planes) const {
    typename Band<T>::Mask masks[Band<T>::most_pieces];
    band.list_masks(masks);
    int64_t pieces[Band<T>::most_pieces];
    for (int64_t i = 0; i < band.most_pieces; i++) pieces[i] = least(i, band.count - 1) * lanes;
    alignas(64) T sums[4 * Band<T>::size];
    for (int64_t tap = 0; tap < sizes.patch;) {
      const int rows = rows_at_once(sizes.patch - tap);
      weigh_pieces<T>(rows, weights.from(tap, 0), {staged, pieces, filters}, band.count,
                      sizes.filters, {sums, band.size, 1});
      for (int row = 0; row < rows; row++, tap++) {
        T* const shifted = planes + taps[tap];
        for (int64_t i = 0; i < band.count; i++) {
          const Vector<T> sum =
              band.masked(load_vector(sums + row * band.size + i * lanes), masks[i]);
          store_vector(shifted + band.cells[i], load_vector(shifted + band.cells[i]) + sum);
        }
      }
    }
  }
};

// A task takes a group, and sums over a slice of the bands of all samples. Each weight has a vector
// of sums until the end.
template <class T> struct ByRows<T, ConvOperand::filter> : RowsPlan<T> {
  using RowsPlan<T>::sizes, RowsPlan<T>::bands;
  using Mask = typename Band<T>::Mask;
  static constexpr int64_t lanes = vector_lanes<T>;
  PaddedImage<T> image;
  Blocks slices;
  int64_t partial_sums;
  Scratch sums;

  SG_DIRECTING void plan(Planner<T>& planner) {
    this->cut(planner);
    image.place(sizes, planner);
    slices = slices_of(sizes.samples * bands.count, 8, sizes.groups);
    partial_sums = planner.add((slices.count - 1) * sizes.groups * sizes.filters * sizes.patch);
    sums = planner.add_for_each(sizes.filters * sizes.patch * lanes, sizes.groups * slices.count);
  }

  SG_DIRECTING void run(const Conv& conv, T* memory) const {
    image.fill(sizes, conv.image.as<T>(), memory);
    const int64_t* const taps = this->list_taps(image.taps, memory);
    const int64_t weights = sizes.filters * sizes.patch;
    const auto compute = [&](int64_t task, int thread) SG_DIRECTING {
      const int64_t group = task % sizes.groups, slice = task / sizes.groups;
      T* const vectors = memory + sums[thread];
      clear(vectors, weights * lanes);
      for (int64_t number = slices[slice].begin; number < slices[slice].end; number++) {
        const Band<T> band(sizes, bands[number % bands.count]);
        const int64_t sample = number / bands.count;
        const Indirect<T> pieces{image.of_group(sample * sizes.groups + group, sizes, memory),
                                 band.cells, taps};
        Mask masks[Band<T>::most_pieces];
        band.list_masks(masks);
        const bool is_dense = band.is_dense(sizes);
        alignas(64) T staged[4 * Band<T>::size];
        for (int64_t filter = 0; filter < sizes.filters;) {
          const int rows = rows_at_once(sizes.filters - filter);
          T* const planes = sizes.output_plane(conv.output.as<T>(), sample, group, filter);
          const Strided<T> outputs = is_dense ? Strided<T>{planes + band.windows[0], sizes.area, 1}
                                              : Strided<T>{staged, band.size, 1};
          for (int i = 0; i < rows && !is_dense; i++)
            band.load(planes + i * sizes.area, staged + i * band.size);
          const auto kernel = rows == 4 ? correlate<4> : correlate<1>;
          kernel(outputs, pieces, masks, band.count, sizes.patch,
                 vectors + filter * sizes.patch * lanes);
          filter += rows;
        }
      }
      T* result = slice == 0 ? conv.filter.as<T>()
                             : memory + partial_sums + (slice - 1) * sizes.groups * weights;
      for (int64_t i = 0; i < weights; i++)
        result[group * weights + i] =
            sum_of_lanes<T, vector_bytes>(load_vector(vectors + i * lanes));
    };
    for_each_task(sizes.groups * slices.count, sizes.cycles, compute);
    add_partial_sums(conv.filter.as<T>(), memory + partial_sums, slices.count - 1,
                     conv.filter.size());
  }

  // Adds to the vector (i, k) of `sums` the products of row i of `outputs` and tap k's pieces.
  template <int Rows>
  SG_AS_WRITTEN static void correlate(const Strided<T>& outputs, const Indirect<T>& pieces,
                                      const Mask* masks, int64_t count, int64_t taps, T* sums) {
    SG_FUSE
    for (int64_t first = 0; first < taps; first += 3) {
      const T* shifted[3];
      SG_UNROLL for (int j = 0; j < 3; j++) {
        shifted[j] = pieces.data + pieces.columns[least(first + j, taps - 1)];
      }
      Vector<T> tile[Rows][3];
      SG_UNROLL for (int i = 0; i < Rows; i++) tile[i][0] = tile[i][1] = tile[i][2] = Vector<T>{};
      for (int64_t piece = 0; piece < count; piece++) {
        Vector<T> cells[3];
        SG_UNROLL for (int j = 0; j < 3; j++) {
          cells[j] = Band<T>::masked(load_vector(shifted[j] + pieces.rows[piece]), masks[piece]);
        }
        SG_UNROLL for (int i = 0; i < Rows; i++) {
          const Vector<T> output = load_once(outputs.data + i * outputs.down + piece * lanes);
          SG_UNROLL for (int j = 0; j < 3; j++) tile[i][j] += output * cells[j];
        }
      }
      SG_UNROLL for (int j = 0; j < 3; j++) {
        if (first + j == taps) return;
        SG_UNROLL for (int i = 0; i < Rows; i++) {
          T* const sum = sums + (i * taps + first + j) * lanes;
          store_vector(sum, load_vector(sum) + tile[i][j]);
        }
      }
    }
  }
};

}  // namespace sg::products
