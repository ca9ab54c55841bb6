// Lays out blocks in one arena, so that those which are never alive together share memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <vector>

#include "occupancy.h"
#include "order.h"

namespace sg {

constexpr size_t alignment = 256, beyond_any_memory = size_t(1) << 48;
inline size_t aligned(size_t bytes) { return (bytes + alignment - 1) / alignment * alignment; }

// A memory checker sees only whole allocations. For its sake, each buffer can have one of its own.
inline const bool separates_buffers = [] {
  const char* setting = getenv("SYMGRAPH_SEPARATE_BUFFERS");
  return setting && *setting && *setting != '0';
}();

struct Block {
  size_t bytes;
  int first_step, last_step;
  size_t* offset;               // Where the answer goes.
  std::vector<int> users = {};  // Steps.

  size_t span() const { return aligned(bytes ? bytes : 1); }
};

// Gives each block the lowest offset where it meets no earlier one for which `clash` holds.
// Returns the size of the arena.
template <class Clash> size_t first_fit(const std::vector<const Block*>& blocks, Clash clash) {
  std::vector<const Block*> placed;  // In the order of their offsets.
  size_t total = 0;
  for (const Block* block : blocks) {
    size_t offset = 0;
    for (const Block* other : placed) {
      if (*other->offset >= offset + block->span()) break;
      const size_t end = *other->offset + other->span();
      if (end <= offset) continue;
      const bool is_first = block->first_step < other->first_step;
      if (is_first ? clash(*block, *other) : clash(*other, *block)) offset = end;
    }
    *block->offset = offset;
    const auto is_above = [&](const Block* other) { return *other->offset > offset; };
    placed.insert(std::find_if(placed.begin(), placed.end(), is_above), block);
    total = std::max(total, offset + block->span());
  }
  return total;
}

// The same where just those blocks clash that are alive together, without comparing each pair.
inline size_t first_fit(const std::vector<const Block*>& blocks) {
  if (blocks.empty()) return 0;
  int first_step = blocks[0]->first_step, last_step = first_step;
  for (const Block* block : blocks) {
    first_step = std::min(first_step, block->first_step);
    last_step = std::max(last_step, block->last_step);
  }
  Occupancy occupancy(first_step, last_step);
  size_t total = 0;
  for (const Block* block : blocks) {
    *block->offset = occupancy.take(block->span(), block->first_step, block->last_step);
    total = std::max(total, *block->offset + block->span());
  }
  return total;
}

// Lays out the blocks, the largest first. Returns the size of the arena.
//
// Where steps may run side by side, as `order` tells, sharing memory makes one wait for the other.
// For a little more memory, small blocks are then shared only by steps that wait anyway.
inline size_t lay_out(const std::vector<Block>& blocks, const Order* order) {
  std::vector<const Block*> sorted;
  for (const Block& block : blocks) {
    if (block.bytes > beyond_any_memory) return block.bytes;  // A sum of them could overflow.
    sorted.push_back(&block);
  }
  if (sorted.empty()) return 0;
  // std::sort would lengthen the runtime's build.
  qsort(sorted.data(), sorted.size(), sizeof sorted[0], [](const void* left, const void* right) {
    const Block *a = *(const Block* const*)left, *b = *(const Block* const*)right;
    return a->span() != b->span() ? (a->span() > b->span() ? -1 : 1) : (a > b) - (a < b);
  });
  const auto with_small = [&](size_t small) {
    return first_fit(sorted, [&](const Block& earlier, const Block& later) {
      if (earlier.last_step >= later.first_step) return true;
      if (std::min(earlier.span(), later.span()) > small) return false;
      for (int user : earlier.users)
        if (!order->precedes(user, later.first_step)) return true;
      return false;
    });
  };
  const size_t least = first_fit(sorted);
  const size_t allowed = least + std::min<size_t>(least / 8, 16 << 20) + (4 << 20);
  if (!order) return least;
  for (size_t small = sorted[0]->span();; small /= 2)
    if (const size_t total = with_small(small); total <= allowed) return total;
}

// Makes the first step of each block wait for all that used its memory before.
inline void order_reuse(const std::vector<Block>& blocks, Order& order) {
  for (const Block& a : blocks)
    for (const Block& b : blocks)
      if (a.last_step < b.first_step && *a.offset < *b.offset + b.span() &&
          *b.offset < *a.offset + a.span())
        for (int user : a.users) order.require(user, b.first_step);
  order.complete();
}

}  // namespace sg
