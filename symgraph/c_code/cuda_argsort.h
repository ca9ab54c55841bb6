// How a GPU's sort divides rows into tiles, and the step that merges two sorted runs.
#pragma once

#include "sort_keys.h"

namespace sg::sorting {

constexpr int tile_size = 2048, tile_threads = 512;

// Consecutive elements that one block sorts: several whole rows, or a piece of a long one.
struct Tile {
  int64_t offset;
  int count;
  int64_t first_position;  // Within its row.
};

struct Rows {
  int64_t count, length;

  SG_INLINE int64_t size() const { return count * length; }
  SG_INLINE bool are_short() const { return length <= tile_size; }

  // The rest is only for rows that are not empty.
  SG_INLINE int64_t whole_rows_size() const { return tile_size / length * length; }
  SG_INLINE int64_t pieces() const { return (length + tile_size - 1) / tile_size; }

  SG_INLINE int64_t tiles() const {
    return are_short() ? (size() + whole_rows_size() - 1) / whole_rows_size() : count * pieces();
  }

  SG_INLINE Tile tile(int64_t number) const {
    if (are_short()) {
      const int64_t offset = number * whole_rows_size();
      return {offset, int(sizes::minimum(whole_rows_size(), size() - offset)), 0};
    }
    const int64_t row = number / pieces(), position = number % pieces() * tile_size;
    return {row * length + position, int(sizes::minimum(tile_size, length - position)), position};
  }
};

// Where the key at `position` goes when each pair of sorted runs in a row is merged. Runs have
// `width` keys, a power of two, but the last may be short. Of equal keys the first run's lead.
template <class K, class Index>
SG_INLINE Index merged_place(const K* row, Index length, Index width, Index position) {
  const K key = row[position];
  const bool is_in_second = position & width;
  const Index other = (position & -width) ^ width;  // Where the other run of the pair starts.
  Index low = other, high = other + width < length ? other + width : length;
  while (low < high) {
    const Index middle = low + (high - low) / 2;
    if (row[middle] < key || (is_in_second && row[middle] == key)) low = middle + 1;
    else high = middle;
  }
  return (position & ~width) + (low - other);
}

}  // namespace sg::sorting
