// Lays out blocks in one arena, so that those which are never alive together share memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <vector>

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
  size_t* offset;  // Where the answer goes.
};

// Gives each block, in the order of the steps, the tightest gap among those still alive.
// Returns the size of the arena.
inline size_t lay_out(std::vector<Block> blocks) {
  std::stable_sort(blocks.begin(), blocks.end(),
                   [](const Block& a, const Block& b) { return a.first_step < b.first_step; });
  struct Span {
    size_t begin, end;
    int last_step;
  };
  std::vector<Span> alive;  // In the order of their offsets.
  size_t total = 0;
  for (const Block& block : blocks) {
    if (block.bytes > beyond_any_memory) return block.bytes;  // A sum of them could overflow.
    const size_t bytes = aligned(block.bytes ? block.bytes : 1);
    const auto is_dead = [&](const Span& span) { return span.last_step < block.first_step; };
    alive.erase(std::remove_if(alive.begin(), alive.end(), is_dead), alive.end());

    size_t place = alive.size(), tightest = -1;
    for (size_t i = 0; i < alive.size(); i++) {
      const size_t gap = alive[i].begin - (i ? alive[i - 1].end : 0);
      if (gap >= bytes && gap < tightest) place = i, tightest = gap;
    }
    *block.offset = place ? alive[place - 1].end : 0;
    alive.insert(alive.begin() + place, {*block.offset, *block.offset + bytes, block.last_step});
    total = std::max(total, *block.offset + bytes);
  }
  return total;
}

}  // namespace sg
