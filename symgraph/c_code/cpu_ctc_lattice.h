// CTC's recursion over the frames on the CPU, for one sample, a vector of labels at a time.
//
// Paths are weighed by exponentials that are not normalized, so it reads only the logits of the
// sample's own symbols. Entry i of a row belongs to label i, or to the blank through which paths
// come to it. The entries after the last label are padding, from which no path leads back.
#pragma once

#include "cpu_ctc_sample.h"
#include "cpu_probabilities.h"

namespace sg::nn {

// R is the type of the probabilities, and at least as wide as T.
template <class T, class R> class CtcLattice {
 public:
  static int64_t bytes(const CtcSample<T>& sample) {
    const int64_t rows = fixed_rows + 2 * sample.frames;
    return (rows * 2 * (sample.row_size() + lanes) + lanes) * sizeof(R);
  }

  // Runs forward through all frames.
  explicit CtcLattice(const CtcSample<T>& sample) : sample_(sample), size_(sample.row_size()) {
    const int64_t count = sample.count, *const symbols = sample.symbols;
    for (int64_t i = 0; i <= size_; i++)
      repeats()[i] = i > 0 && i < count && symbols[i] == symbols[i - 1];
    start(0, alphas(-1));
    for (int64_t frame = 0; frame < sample.frames; frame++) {
      weigh(frame);
      advance<forward>(frame, alphas(frame - 1), alphas(frame));
    }
    const P last_label = alphas(sample.frames - 1).repeated(count - 1);
    total_ = (row(blanks_row).repeated(count) + last_label).normalized();
    start(count - 1, betas(sample.frames));
  }

  // Whether every path that counts had exact exponents all the way. No weight exceeds 1, and the
  // number of paths grows less than fourfold in a frame.
  bool is_exact() const { return sample_.frames - total_.exponent[0] < P::exact_range / 2; }

  // The logarithm of the weight of all alignments.
  double log_total() const {
    return total_.exponent[0] * log_of_four + scalar::log(double(total_.mantissa[0]));
  }

  // The logit that has a weight of 1 in a frame. It is kept in the margin before the weights.
  double unit(int64_t frame) const { return weights(frame).mantissas[-1]; }

  // For each frame from the last one: sets the share of the alignments that are at each label.
  void step_back(int64_t frame) const { advance<backward>(frame, betas(frame + 1), betas(frame)); }

 private:
  using P = Probabilities<R>;
  using Row = ProbabilityRow<R>;
  enum Direction { forward = 1, backward = -1 };
  // Betas take turns in two rows. After the alphas of frame -1 come each frame's weights and
  // alphas.
  enum { repeats_row, blanks_row, betas_row, alphas_row = betas_row + 2, fixed_rows };
  static constexpr int lanes = vector_lanes<R>;
  static constexpr int frames_between_normalizations = 8;  // Mantissas drift by 3 bits in each.

  const CtcSample<T> sample_;
  const int64_t size_;
  P total_;

  // Between the arrays there is room for a vector, which holds the entries -1 and `size_`.
  SG_INLINE Row row(int64_t number) const {
    R* const first = static_cast<R*>(sample_.lattice) + 2 * number * (size_ + lanes) + lanes;
    return {first, first + size_ + lanes};
  }
  // Whether a label equals the one before it, so that a path must pass the blank between them.
  SG_INLINE R* repeats() const { return row(repeats_row).mantissas; }
  // The paths that are at each label in a frame, from the first frame and from the last.
  SG_INLINE Row alphas(int64_t frame) const { return row(alphas_row + 2 * (frame + 1)); }
  SG_INLINE Row betas(int64_t frame) const { return row(betas_row + (frame & 1)); }
  SG_INLINE Row weights(int64_t frame) const { return row(fixed_rows + 2 * frame); }

  static SG_INLINE void clear(Row row, int64_t index) {
    row.mantissas[index] = 1, row.exponents[index] = -infinity();
  }

  // Puts all paths in one blank.
  __attribute__((noinline)) void start(int64_t blank, Row labels) const {
    const P zeros = P::all(1, -infinity());
    for (int64_t i = 0; i < size_; i += lanes)
      labels.store(i, zeros), row(blanks_row).store(i, zeros);
    clear(labels, -1), clear(labels, size_);
    row(blanks_row).exponents[blank] = 0;
  }

  // The weights of a frame's symbols are exp(logit - unit), with the greatest as the unit.
  SG_INLINE void weigh(int64_t frame) const {
    const T* const logits = sample_.logits_of(frame);
    const int64_t size = size_, count = sample_.count, *const symbols = sample_.symbols;
    T* const own = sample_.own_logits;
    store_vector(own + size - vector_lanes<T>, broadcast<T>(-infinity()));
#pragma GCC unroll 4
    for (int64_t i = 0; i <= count; i++) own[i] = logits[symbols[i]];
    const T top = maximum_of(own, size);
    const Row result = weights(frame);
    for (int64_t i = 0; i < size; i += lanes) result.store(i, P::from_logarithms(own + i, top));
    result.mantissas[-1] = top;  // For `unit`.
  }

  // Moves all paths from `labels` one frame on, to `next`.
  template <Direction Way> SG_INLINE void advance(int64_t frame, Row labels, Row next) const {
    const Row blanks = row(blanks_row), label_weights = weights(frame), earlier = alphas(frame);
    const P blank_weight = label_weights.repeated(sample_.count);
    const P inverse = Way == backward ? P{1 / total_.mantissa, -total_.exponent} : P{};
    const R* const is_repeat = repeats() + (Way == backward);
    T* const shares = sample_.shares;
    for (int64_t i = 0, size = size_; i < size; i += lanes) {
      const P blank = blanks.load(i), either = blank + labels.load(i - Way);
      const auto needs_blank = load_vector(is_repeat + i) != 0;
      const P arrival = labels.load(i) + P{needs_blank ? blank.mantissa : either.mantissa,
                                           needs_blank ? blank.exponent : either.exponent};
      P new_label = arrival * label_weights.load(i), new_blank = either * blank_weight;
      if (frame % frames_between_normalizations == 0)
        new_label = new_label.normalized(), new_blank = new_blank.normalized();
      next.store(i, new_label), blanks.store(i, new_blank);
      if constexpr (Way == backward) {
        const Vector<R> fractions = (earlier.load(i) * arrival * inverse).fractions();
        const auto share = __builtin_convertvector(fractions, Vector<T, lanes * sizeof(T)>);
        __builtin_memcpy(shares + i, &share, sizeof share);
      }
    }
    clear(next, Way == forward ? -1 : size_);
  }
};

}  // namespace sg::nn
