// Lays out the buffers of random programs, in which step i writes block i and reads earlier ones.
#include <cassert>
#include <random>

#include "arena.h"

// From the largest block down, each lies as low as the earlier ones that are alive with it allow.
void check_lowest_offsets(std::vector<sg::Block> blocks, size_t total) {
  std::stable_sort(blocks.begin(), blocks.end(),
                   [](const sg::Block& a, const sg::Block& b) { return a.span() > b.span(); });
  size_t end = 0;
  for (auto block = blocks.begin(); block != blocks.end(); ++block) {
    size_t lowest = 0;
    for (size_t before = -1; lowest != before;) {
      before = lowest;
      for (auto other = blocks.begin(); other != block; ++other)
        if (other->first_step <= block->last_step && block->first_step <= other->last_step &&
            *other->offset < lowest + block->span() && lowest < *other->offset + other->span())
          lowest = *other->offset + other->span();
    }
    assert(*block->offset == lowest);
    end = std::max(end, lowest + block->span());
  }
  assert(total == end);
}

int main() {
  std::mt19937 random(0);
  int programs_that_wait = 0;
  for (int trial = 0; trial < 200; trial++) {
    const int first = random() % 70, count = 1 + random() % 150, end = first + count;
    const bool is_small = trial % 2;
    const int reach = trial % 3 ? 9 : count;
    std::vector<size_t> offsets(count);
    std::vector<sg::Block> blocks;
    sg::Order data(first, end);
    for (int step = first; step < end; step++) {
      const size_t bytes = random() % (is_small ? 1 << 14 : 1 << (8 + random() % 20));
      for (int reads = random() % 3; reads && step > first; reads--) {
        sg::Block& read = blocks[blocks.size() - 1 - random() % std::min(step - first, reach)];
        read.users.push_back(read.last_step = step);
        data.require(read.first_step, step);
      }
      blocks.push_back({bytes, step, step, &offsets[step - first], {step}});
    }
    data.complete();
    const size_t serial = sg::lay_out(blocks, nullptr);
    check_lowest_offsets(blocks, serial);
    const size_t total = sg::lay_out(blocks, &data);
    assert(total <= serial + serial / 8 + (4 << 20));
    sg::Order order = data;
    sg::order_reuse(blocks, order);

    // What the captured edges imply, found without `Order`.
    std::vector<std::vector<bool>> waits(end, std::vector<bool>(end));
    bool waits_for_memory = false;
    for (int step = first; step < end; step++) {
      for (int direct : order.just_before(step, first)) {
        assert(!waits[step][direct]);
        waits[step][direct] = true;
        for (int other = first; other < direct; other++)
          if (waits[direct][other]) waits[step][other] = true;
        waits_for_memory |= !data.precedes(direct, step);
      }
    }
    assert(!(is_small && waits_for_memory));
    programs_that_wait += waits_for_memory;

    for (const sg::Block& a : blocks) {
      assert(*a.offset % sg::alignment == 0 && *a.offset + a.bytes <= total);
      for (int user : a.users) assert(user == a.first_step || waits[user][a.first_step]);
      for (const sg::Block& b : blocks)
        if (a.first_step < b.first_step && *a.offset < *b.offset + b.bytes &&
            *b.offset < *a.offset + a.bytes)
          for (int user : a.users) assert(waits[b.first_step][user]);
    }
  }
  assert(programs_that_wait > 0);
}
