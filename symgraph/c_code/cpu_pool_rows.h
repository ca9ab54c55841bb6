// Pooling and its gradients over a range of rows, a vector of neighbouring windows at a time.
#pragma once

#include "arithmetic.h"
#include "cpu_pool_lanes.h"
#include "pool.h"

namespace sg::nn {

// Whether a row's windows are worth a vector, and their coordinates fit its lanes.
SG_INLINE bool suits_lanes(const Geometry& geometry) {
  const WindowAxis<int64_t>& width = geometry.axes[2];
  return width.out >= 3 && width.padding <= width.in && width.in < 1 << 28 &&
         width.stride < 1 << 20 && geometry.taps().volume() < 1 << 30;
}

// A cell looks for windows at all its taps, and finds few if they are nearly as large as the image.
SG_INLINE bool has_many_windows(const Geometry& geometry) {
  double share = 1;
  for (const WindowAxis<int64_t>& axis : geometry.axes)
    share *= double(axis.out) * axis.stride / axis.in;
  return share >= 0.25;
}

// `Known` is a `KnownSizes`, and `Place` is void where there are no places.
template <class Known, PoolMode Mode, class T, class Place> class PoolRows {
 public:
  SG_INLINE explicit PoolRows(const PoolShape& shape)
      : planes_(shape.planes), geometry_(Known::within(shape.geometry)) {}

  SG_INLINE void pool(const T* image, T* pooled, Place* places, Span<int64_t> rows) const {
    const Extents<int64_t> out = geometry_.out();
    const int64_t end = rows.end * out.width;
    At at = out.locate(rows.begin * out.width);
    for (int64_t row = rows.begin; row < rows.end; row++, move_to_next_row(at, out))
      for (at.x = 0; at.x < out.width; at.x += L::count) {
        const Pooled results = reduce(image, at);
        L::store(pooled, end, row * out.width + at.x, results.values);
        if constexpr (has_places) L::store(places, end, row * out.width + at.x, results.places);
      }
  }

  // Each cell gathers from the windows over it, and is written once. The stride must be known.
  SG_INLINE void spread(const T* seeds, const Place* places, T* image, Span<int64_t> rows) const {
    constexpr int stride = Known::value(Known::stride, 2);
    const Extents<int64_t> in = geometry_.in();
    At at = in.locate(rows.begin * in.width);
    for (int64_t row = rows.begin; row < rows.end; row++, move_to_next_row(at, in))
      for (int64_t x = 0; x * stride < in.width; x += L::count) {
        Values cells[stride] = {};
        for_windows_over(geometry_.axes[0], at.z, [&](int64_t z, int64_t tap_z) {
          for_windows_over(geometry_.axes[1], at.y, [&](int64_t y, int64_t tap_y) {
            const int64_t first_place = geometry_.taps().offset(tap_z, tap_y, 0);
            gather(seeds, places, {at.plane, z, y, x}, first_place, cells);
          });
        });
#pragma GCC unroll 4
        for (int part = 0; part < stride; part++)
          L::store(image, rows.end * in.width, row * in.width + x * stride + part * L::count,
                   L::interleaved(cells, part));
      }
  }

 private:
  using L = Lanes<T>;
  using Values = typename L::Values;
  using Ints = typename L::Ints;
  using Int = typename L::Int;
  using At = Point<int64_t>;
  static constexpr bool is_max = Mode == PoolMode::max, has_places = !std::is_void_v<Place>;
  static constexpr bool is_average = !is_max && Mode != PoolMode::sum;
  static constexpr int prefetch_distance = 2048 / sizeof(T);

  struct Pooled {
    Values values;
    Ints places;
  };

  const int64_t planes_;
  const Geometry geometry_;

  // The results of the windows from `at` on.
  SG_INLINE Pooled reduce(const T* image, At at) const {
    const auto& [depth, height, width] = geometry_.axes;
    const Extents<int64_t> in = geometry_.in(), taps = geometry_.taps();
    const Span<int64_t> zs = taps_inside<0>(at.z), ys = taps_inside<1>(at.y);
    const int64_t size = planes_ * in.volume(), start = at.plane * in.volume() + width.cell(at.x);
    constexpr bool overhangs = Known::overhangs(2);
    const Ints lefts = L::counting(width.cell(at.x), width.stride);
    const Ints first_taps = overhangs ? greatest(-lefts, Ints()) : Ints();

    // Until a cell beats the least value, the first cell is the winner.
    Pooled best = {Values() + scalar::least<Lane<T>>(),
                   first_taps + Int(taps.offset(zs.begin, ys.begin, 0))};
    typename L::Sums sums = {};
    for (int64_t z = zs.begin; z < zs.end; z++)
      for (int64_t y = ys.begin; y < ys.end; y++) {
        const int64_t first = start + in.offset(depth.cell(at.z, z), height.cell(at.y, y), 0);
        __builtin_prefetch(image + first + prefetch_distance);
        Ints places = Ints() + Int(taps.offset(z, y, 0));
        for (int64_t x = 0; x < width.window; x++, places += 1) {
          const Values values = L::template load<Lane<T>>(image, size, first + x, width.stride);
          const Ints is_cell = overhangs ? L::is_within(lefts + Int(x), width.in) : ~Ints();
          if constexpr (is_max) {  // As in `beats`.
            const Ints wins = is_cell & ~(values <= best.values) & (best.values == best.values);
            best = {wins ? values : best.values, wins ? places : best.places};
          } else {
            sums.add(is_cell ? values : 0);
          }
        }
      }
    if constexpr (is_max) return best;
    else return {averaged(sums.rounded(), at), Ints()};
  }

  // Adds what one row of windows gives to one row of cells, which is at `first_place` in them.
  // Lane i of `cells[k]` is cell `Stride * (at.x + i) + k`, so all lanes meet the same taps.
  template <int Stride> SG_INLINE void gather(const T* seeds, const Place* places, At at,
                                              int64_t first_place, Values (&cells)[Stride]) const {
    const WindowAxis<int64_t>& width = geometry_.axes[2];
    const Extents<int64_t> out = geometry_.out();
    const int64_t size = planes_ * out.volume();
    const int64_t start = at.plane * out.volume() + out.offset(at.z, at.y, 0);
    const int64_t first_shift = -((width.window - 1 - width.padding) / Stride);
    for (int64_t shift = first_shift; width.cell(shift) < Stride; shift++) {
      const int64_t x = at.x + shift;
      Values shares = averaged(L::template load<T>(seeds, size, start + x), {0, at.z, at.y, x});
      shares = L::is_within(L::counting(x), out.width) ? shares : 0;
      Ints winners = {};
      if constexpr (is_max)
        winners = L::template load<Int>(places, size, start + x) - Int(first_place);
      for (int k = 0; k < Stride; k++)
        if (const int64_t tap = k - width.cell(shift); tap >= 0 && tap < width.window)
          cells[k] += !is_max ? shares : winners == Int(tap) ? shares : 0;
    }
  }

  // Over the `divisor` of each of the windows from `at` on.
  SG_INLINE Values averaged(Values values, At at) const {
    if (!is_average) return values;
    const auto& [depth, height, width] = geometry_.axes;
    const Int margin = Mode == PoolMode::average ? width.padding : 0;
    const Ints lefts = L::counting(width.cell(at.x), width.stride);
    const Ints widths = least(lefts + Int(width.window), Ints() + Int(width.in + margin)) -
                        greatest(lefts, Ints() - margin);
    const T others = divisor(depth, Mode, at.z) * divisor(height, Mode, at.y);
    return values / (__builtin_convertvector(widths, Values) * others);
  }

  // The taps of a window that meet the image.
  template <int Axis> SG_INLINE Span<int64_t> taps_inside(int64_t position) const {
    const WindowAxis<int64_t>& axis = geometry_.axes[Axis];
    if constexpr (!Known::overhangs(Axis)) return {0, axis.window};
    const Span<int64_t> cells = axis.cells_of(position);
    return {cells.begin - axis.cell(position), cells.end - axis.cell(position)};
  }

  // Calls `visit(position, tap)` for the windows over a cell, in a loop of a fixed length.
  template <class Visit> static SG_INLINE void for_windows_over(const WindowAxis<int64_t>& axis,
                                                                int64_t cell, Visit visit) {
    const uint64_t padded = cell + axis.padding, stride = axis.stride;
    for (uint64_t back = 0; back * stride < uint64_t(axis.window); back++) {
      const uint64_t position = padded / stride - back, tap = padded % stride + back * stride;
      if (position < uint64_t(axis.out) && tap < uint64_t(axis.window)) visit(position, tap);
    }
  }

  static SG_INLINE void move_to_next_row(At& at, Extents<int64_t> extents) {
    if (++at.y < extents.height) return;
    at.y = 0;
    if (++at.z == extents.depth) at.z = 0, at.plane++;
  }
};

}  // namespace sg::nn
