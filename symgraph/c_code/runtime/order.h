// Which steps of a stage must wait for which.
#pragma once

#include <cstdint>
#include <vector>

namespace sg {

// Steps only ever wait for those with lower numbers.
class Order {
 public:
  Order() = default;
  Order(int begin, int end)
      : begin_(begin), end_(end), words_((end - begin + 63) / 64), bits_((end - begin) * words_) {}

  // Ignores steps of other stages.
  void require(int earlier, int later) {
    if (earlier >= begin_ && later < end_) bits_[word(earlier, later)] |= bit(earlier);
  }

  // Adds all that the requirements imply.
  void complete() {
    for (int later = begin_; later < end_; later++)
      for (int earlier : just_before(later, begin_))
        add_ancestors(earlier, &bits_[word(begin_, later)]);
  }

  bool precedes(int earlier, int later) const { return bits_[word(earlier, later)] & bit(earlier); }

  // The steps from `first` on that `step` waits for, and not just through another.
  std::vector<int> just_before(int step, int first) const {
    std::vector<int> found;
    std::vector<uint64_t> implied(words_);
    for (int earlier = step - 1; earlier >= first; earlier--) {
      if (!precedes(earlier, step) || implied[word(earlier, begin_)] & bit(earlier)) continue;
      found.push_back(earlier);
      add_ancestors(earlier, implied.data());
    }
    return found;
  }

 private:
  size_t word(int earlier, int later) const {
    return (later - begin_) * words_ + (earlier - begin_) / 64;
  }
  uint64_t bit(int earlier) const { return uint64_t(1) << (earlier - begin_) % 64; }

  void add_ancestors(int step, uint64_t* row) const {
    for (size_t i = 0; i < words_; i++) row[i] |= bits_[word(begin_, step) + i];
  }

  int begin_ = 0, end_ = 0;
  size_t words_ = 0;
  std::vector<uint64_t> bits_;  // A row for each step, with a bit for each that it waits for.
};

}  // namespace sg
