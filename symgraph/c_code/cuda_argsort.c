// A stable argsort of the last axis on a GPU, by merging sorted runs of doubling width: first
// within tiles in shared memory, then in one pass over global memory for each further width.

#section kernels

#include "cuda_argsort.h"
#include "cuda_loops.h"

// A block per tile. `keys` is null if the tiles hold whole rows, so that no merge follows.
__global__ void __launch_bounds__(sg::sorting::tile_threads)
    sort_tiles(sg::sorting::Rows rows, const DTYPE_INPUT_0* x,
               sg::sorting::Key<DTYPE_INPUT_0>* keys, int64_t* order) {
  using namespace sg::sorting;
  __shared__ Key<DTYPE_INPUT_0> tile_keys[2][tile_size];
  __shared__ uint16_t positions[2][tile_size];
  const int span = rows.are_short() ? rows.length : tile_size;  // What is sorted together.

  for (int64_t number = blockIdx.x; number < rows.tiles(); number += gridDim.x) {
    const Tile tile = rows.tile(number);
    for (int slot = threadIdx.x; slot < tile.count; slot += blockDim.x) {
      tile_keys[0][slot] = key_of(x[tile.offset + slot]);
      positions[0][slot] = slot % span;
    }
    __syncthreads();
    const int length = span < tile.count ? span : tile.count;
    int side = 0;
    for (int width = 1; width < length; width *= 2, side = 1 - side) {
      for (int slot = threadIdx.x; slot < tile.count; slot += blockDim.x) {
        const int position = slot % span, first = slot - position;
        const int place = first + merged_place(tile_keys[side] + first, length, width, position);
        tile_keys[1 - side][place] = tile_keys[side][slot];
        positions[1 - side][place] = positions[side][slot];
      }
      __syncthreads();
    }
    // A thread reads only the slots that it fills for the next tile, so this needs no barrier.
    for (int slot = threadIdx.x; slot < tile.count; slot += blockDim.x) {
      order[tile.offset + slot] = tile.first_position + positions[side][slot];
      if (keys) keys[tile.offset + slot] = tile_keys[side][slot];
    }
  }
}

// A thread per element. Neighbours search along nearly the same path, so the cache serves most.
__global__ void merge_runs(sg::sorting::Rows rows, int64_t width,
                           const sg::sorting::Key<DTYPE_INPUT_0>* keys, const int64_t* order,
                           sg::sorting::Key<DTYPE_INPUT_0>* merged_keys, int64_t* merged_order) {
  using namespace sg::nn;
  for (int64_t i = thread_index(); i < rows.size(); i += thread_count()) {
    const int64_t first = sg::sizes::quotient(i, rows.length) * rows.length;
    const int64_t place =
        first + sg::sorting::merged_place(keys + first, rows.length, width, i - first);
    merged_keys[place] = keys[i];
    merged_order[place] = order[i];
  }
}

#section support_code

#include "cuda_argsort.h"

namespace sg::sorting {

inline Rows rows_of(const Array& x) {
  const int64_t length = x.shape[x.rank - 1];
  return {length ? x.size() / length : 0, length};
}

// Merges go back and forth between two sets of keys, and between a spare order and the output.
template <class T> size_t scratch_bytes(const Rows& rows) {
  return rows.are_short() ? 0 : rows.size() * (sizeof(int64_t) + 2 * sizeof(Key<T>));
}

template <class T, class SortTiles, class MergeRuns>
int argsort(const SortTiles& sort_tiles, const MergeRuns& merge_runs, const Rows& rows, const T* x,
            int64_t* order, void* scratch) {
  if (!rows.size()) return 0;
  const Grid tiles = grid_for(rows.tiles() * tile_threads, tile_threads);
  if (rows.are_short()) return sort_tiles(tiles, rows, x, nullptr, order);

  int64_t* const orders[] = {order, static_cast<int64_t*>(scratch)};
  Key<T>* const first_keys = reinterpret_cast<Key<T>*>(orders[1] + rows.size());
  Key<T>* const keys[] = {first_keys, first_keys + rows.size()};
  int side = 0;  // Chosen so that the last merge writes the output.
  for (int64_t width = tile_size; width < rows.length; width *= 2) side = 1 - side;
  if (sort_tiles(tiles, rows, x, keys[side], orders[side])) return 1;
  for (int64_t width = tile_size; width < rows.length; width *= 2, side = 1 - side)
    if (merge_runs(grid_for(rows.size()), rows, width, keys[side], orders[side], keys[1 - side],
                   orders[1 - side]))
      return 1;
  return 0;
}

}  // namespace sg::sorting

#section init_code_plan

sg::request_workspace(sg::sorting::scratch_bytes<DTYPE_INPUT_0>(sg::sorting::rows_of(INPUT_0)));

#section code

if (sg::sorting::argsort(KERNEL(sort_tiles), KERNEL(merge_runs), sg::sorting::rows_of(INPUT_0),
                         INPUT_0.as<DTYPE_INPUT_0>(), OUTPUT_0.as<int64_t>(), sg::workspace()))
  FAIL;
