// Which bytes of an arena are taken during which steps.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace sg {

// A segment tree over the steps. Its nodes join neighbouring blocks, so a search passes all that a
// deep network keeps for its gradient in a few jumps.
class Occupancy {
 public:
  Occupancy(int first_step, int last_step) : first_step_(first_step) {
    while (leaves_ <= last_step - first_step) leaves_ *= 2;
    nodes_.resize(2 * leaves_);
  }

  // Takes the lowest `bytes` that are free in all the steps from `first` to `last`.
  size_t take(size_t bytes, int first, int last) {
    covered_.clear(), crossed_.clear();
    collect(1, first_step_, leaves_, first, last);
    size_t offset = 0;
    for (size_t before = -1; offset != before;) {
      before = offset;
      for (int node : covered_) offset = nodes_[node].at_times.next_gap(offset, bytes);
      for (int node : crossed_) offset = nodes_[node].throughout.next_gap(offset, bytes);
    }
    const Range taken = {offset, offset + bytes};
    for (int node : covered_) nodes_[node].throughout.add(taken), nodes_[node].at_times.add(taken);
    for (int node : crossed_) nodes_[node].at_times.add(taken);
    return offset;
  }

 private:
  struct Range {
    size_t begin, end;
  };

  class Ranges {
   public:
    size_t next_gap(size_t offset, size_t bytes) {
      for (auto at = reaching(offset); at != all_.end() && at->begin < offset + bytes; ++at)
        offset = at->end;
      return offset;
    }

    void add(Range range) {
      auto first = reaching(range.begin), end = first;
      for (; end != all_.end() && end->begin <= range.end; ++end)
        range = {std::min(range.begin, end->begin), std::max(range.end, end->end)};
      all_.insert(all_.erase(first, end), range);
    }

   private:
    std::vector<Range>::iterator reaching(size_t offset) {
      const auto is_below = [&](const Range& range) { return range.end < offset; };
      return std::partition_point(all_.begin(), all_.end(), is_below);
    }

    std::vector<Range> all_;  // Ascending, and apart.
  };

  // Of the blocks whose steps include all of the node's but not all of its parent's; and of those
  // together with the blocks of the nodes below.
  struct Node {
    Ranges throughout, at_times;
  };

  void collect(int node, int begin, int length, int first, int last) {
    if (last < begin || first >= begin + length) return;
    if (first <= begin && last >= begin + length - 1) return covered_.push_back(node);
    crossed_.push_back(node);
    collect(2 * node, begin, length / 2, first, last);
    collect(2 * node + 1, begin + length / 2, length / 2, first, last);
  }

  int first_step_, leaves_ = 1;
  std::vector<Node> nodes_;
  std::vector<int> covered_, crossed_;  // The nodes that the steps in question span, or cut.
};

}  // namespace sg
