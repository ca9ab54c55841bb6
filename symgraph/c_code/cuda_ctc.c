// Our own kernels for the CTC loss and its gradient. They check the labels and lengths, and work
// out every sample that is not marked as done. dnn_ctc.c launches them.

#section kernels

#include "cuda_ctc.h"
#include "cuda_loops.h"

// One block.
__global__ void ctc_read_lengths(sg::nn::CtcWork work, const DTYPE_INPUT_2* input_lengths,
                                 const DTYPE_INPUT_3* label_lengths, sg::nn::CtcFaults faults) {
  using namespace sg::nn;
  const CtcShape shape = work.shape;
  const auto checked = [](int64_t length, int64_t most, const sg::Fault& fault) -> int64_t {
    if (length >= 0 && length <= most) return length;
    fault.raise(length, most);
    return 0;
  };
  const auto count_of = [&](int64_t n) {
    return checked(label_lengths[n], shape.label_room, faults.label_length);
  };
  const int64_t total = lay_end_to_end(shape.samples, count_of, [&](int64_t n, int64_t offset) {
    CtcSample sample = {};
    sample.frames = checked(input_lengths[n], shape.frames, faults.input_length);
    if (shape.is_padded) {
      sample.count = count_of(n);
      sample.first_label = n * shape.label_room;
      sample.first_column = n * shape.longest();
    } else if (offset + count_of(n) <= shape.label_room) {
      sample.count = count_of(n);
      sample.first_label = sample.first_column = offset;
    }
    work.samples[n] = sample;
  });
  if (threadIdx.x == 0 && !shape.is_padded && total != shape.label_room)
    faults.label_total.raise(total, shape.label_room);
}

// A block per sample. It links equal labels, so that their shares are added in a fixed order.
__global__ void ctc_read_labels(sg::nn::CtcWork work, const DTYPE_INPUT_1* all_labels,
                                sg::nn::CtcFaults faults) {
  using namespace sg::nn;
  for (int64_t n = blockIdx.x; n < work.shape.samples; n += gridDim.x) {
    const int64_t count = work.samples[n].count, frames = work.samples[n].frames;
    const DTYPE_INPUT_1* labels = all_labels + work.samples[n].first_label;
    CtcLabel* linked = work.labels + work.samples[n].first_column;
    int64_t repeats = 0;
    bool is_bad = false;
    for (int64_t first = 0; first < count; first += blockDim.x) {
      const int64_t i = first + threadIdx.x;
      repeats += __syncthreads_count(i > 0 && i < count && labels[i] == labels[i - 1]);
      if (i < count && !work.shape.is_label(labels[i])) {
        faults.reject_label(work.shape, labels[i], n);
        is_bad = true;
      }
    }
    const bool is_alignable = !__syncthreads_or(is_bad) && count + repeats <= frames;
    if (threadIdx.x == 0) work.samples[n].is_alignable = is_alignable;
    if (!is_alignable) continue;
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      const DTYPE_INPUT_1 symbol = labels[i];
      CtcLabel label = {int64_t(symbol), -1, true};
      for (int j = count - 1; j >= 0; j--) {
        const bool is_same = labels[j] == symbol;
        if (is_same && j > i) label.next_same = j;
        if (is_same && j < i) label.is_first = false;
      }
      linked[i] = label;
    }
  }
}

// A warp per frame.
__global__ void ctc_normalize(sg::nn::CtcWork work, const DTYPE_INPUT_0* logits) {
  using namespace sg::nn;
  using T = DTYPE_INPUT_0;
  const CtcShape shape = work.shape;
  for (int64_t row = warp_index(); row < shape.frames * shape.samples; row += warp_count()) {
    CtcSample& sample = work.samples[row % shape.samples];
    if (row / shape.samples >= sample.frames) continue;
    const T* values = logits + row * shape.classes;
    T top = -sg::infinity(), sum = 0;
    for (int64_t c = lane_index(); c < shape.classes; c += warp_lanes)
      top = greatest(values[c], top);
    top = warp_max(top);
    for (int64_t c = lane_index(); c < shape.classes; c += warp_lanes)
      sum += exponential(values[c] - top);
    sum = warp_sum(sum);
    if (lane_index() == 0) {
      work.frames[row] = {top, logarithm(double(sum))};
      if (sum != sum) sample.has_nan = true;
    }
  }
}

// A block per sample and direction. Backward is the same recursion over reversed labels and frames.
// The forward lattice includes each frame's own probability, and the backward one does not.
__global__ void __launch_bounds__(512)
    ctc_recurse(sg::nn::CtcWork work, const DTYPE_INPUT_0* logits, bool zero_infinity,
                DTYPE_OUTPUT_0* losses) {
  using namespace sg::nn;
  using T = DTYPE_INPUT_0;
  extern __shared__ double ctc_shared_states[];
  const CtcShape shape = work.shape;
  const bool is_backward = blockIdx.y;
  for (int64_t n = blockIdx.x; n < shape.samples; n += gridDim.x) {
    const CtcSample& sample = work.samples[n];
    if (sample.is_done) continue;
    double log_likelihood = sample.has_nan ? sg::not_a_number() : impossible();
    if (sample.is_alignable && !sample.has_nan) {
      const int64_t frames = sample.frames;
      const int count = sample.count, pairs = count + 1;
      const CtcLabel* labels = work.labels + sample.first_column;
      double* lattice = work.lattice(is_backward, sample);
      double* blanks =
          pairs <= work.shared_pairs()
              ? ctc_shared_states
              : (is_backward ? work.states[1] : work.states[0]) + 3 * (sample.first_column + n);
      // Entry i of these is the label before blank i, in the last frame and in this one.
      double *before = blanks + pairs, *after = before + pairs;
      for (int i = threadIdx.x; i < pairs; i += blockDim.x) {
        blanks[i] = i == 0 ? 0 : impossible();
        before[i] = after[i] = impossible();
      }
      __syncthreads();
      for (int64_t step = 0; step < frames; step++) {
        const int64_t frame = is_backward ? frames - 1 - step : step;
        const T* values = logits + shape.row(frame, n) * shape.classes;
        const CtcFrame normalizer = work.frames[shape.row(frame, n)];
        for (int i = threadIdx.x; i < pairs; i += blockDim.x) {
          const int position = is_backward ? count - 1 - i : i;
          const int64_t symbol = i < count ? labels[position].symbol : shape.blank;
          const bool repeats =
              i > 0 && i < count && labels[position + (is_backward ? 1 : -1)].symbol == symbol;
          const T blank_logit = values[shape.blank], label_logit = values[symbol];
          const double stay = blanks[i], either = log_add<T>(stay, before[i]);
          if (i < count) {
            const double arrival = log_add<T>(repeats ? stay : either, before[i + 1]);
            const double emitted = arrival + normalizer.log_probability(label_logit);
            after[i + 1] = emitted;
            lattice[frame * count + position] = is_backward ? arrival : emitted;
          }
          blanks[i] = either + normalizer.log_probability(blank_logit);
        }
        __syncthreads();
        double* const written = after;
        after = before, before = written;
      }
      log_likelihood = log_add<T>(blanks[count], before[count]);
      __syncthreads();
    }
    if (threadIdx.x == 0 && !is_backward) {
      const T loss = 0 - log_likelihood;
      work.samples[n].log_likelihood = log_likelihood;
      losses[n] = zero_infinity && loss == sg::infinity() ? 0 : loss;
    }
  }
}

// A warp per frame: the softmax, less the share of the paths that pass through each class.
// It also clears the frames past the end of samples that are done.
__global__ void ctc_gradient(sg::nn::CtcWork work, const DTYPE_INPUT_0* logits,
                             DTYPE_OUTPUT_1* gradient) {
  using namespace sg::nn;
  using T = DTYPE_INPUT_0;
  const CtcShape shape = work.shape;
  for (int64_t row = warp_index(); row < shape.frames * shape.samples; row += warp_count()) {
    const CtcSample sample = work.samples[row % shape.samples];
    const int64_t frame = row / shape.samples;
    const bool is_past = frame >= sample.frames;
    if (sample.is_done && !is_past) continue;
    T* result = gradient + row * shape.classes;
    if (is_past || sample.has_nan || T(sample.log_likelihood) == -sg::infinity()) {
      const T value = sample.has_nan && !is_past ? sg::not_a_number() : 0;
      for (int64_t c = lane_index(); c < shape.classes; c += warp_lanes) result[c] = value;
      continue;
    }
    const T* values = logits + row * shape.classes;
    const T top = work.frames[row].top, log_sum = work.frames[row].log_sum;
    for (int64_t c = lane_index(); c < shape.classes; c += warp_lanes)
      result[c] = exponential(values[c] - top - log_sum);
    __syncwarp();

    const CtcLabel* labels = work.labels + sample.first_column;
    const double* alpha = work.lattice(0, sample) + frame * sample.count;
    const double* beta = work.lattice(1, sample) + frame * sample.count;
    double label_shares = 0;
    for (int i = lane_index(); i < sample.count; i += warp_lanes) {
      if (!labels[i].is_first) continue;
      double share = 0;
      for (int j = i; j >= 0; j = labels[j].next_same)
        share += exponential(least<T>(alpha[j] + beta[j] - sample.log_likelihood, 0));
      result[labels[i].symbol] -= share;
      label_shares += share;
    }
    label_shares = warp_sum(label_shares);
    if (lane_index() == 0 && values[shape.blank] != -sg::infinity())
      result[shape.blank] -= 1 - label_shares;
  }
}

#section support_code

#include "cuda_ctc.h"

namespace sg::nn {

// Hands out consecutive parts of a workspace. With a null `base` it only measures.
struct Carver {
  void* base;
  size_t used = 0;

  template <class T> void take(T*& part, int64_t count) {
    part = base ? reinterpret_cast<T*>(static_cast<char*>(base) + used) : nullptr;
    used += ceil_ratio(count * sizeof(T), 256) * 256;
  }
};

inline CtcWork carve_ctc_work(const CtcShape& shape, Carver& carver) {
  const int64_t columns = shape.is_padded ? shape.samples * shape.longest() : shape.label_room;
  const bool overflows = shape.longest() >= CtcWork::most_shared_pairs;
  CtcWork work = {shape};
  carver.take(work.samples, shape.samples);
  carver.take(work.labels, columns);
  carver.take(work.frames, shape.frames * shape.samples);
  for (double*& lattice : work.lattices) carver.take(lattice, shape.frames * columns);
  for (double*& states : work.states)
    carver.take(states, overflows ? 3 * (columns + shape.samples) : 0);
  return work;
}

inline Grid warp_per_frame(const CtcShape& shape) {
  return grid_for(shape.frames * shape.samples * 32);
}

// A thread for each pair of states, as far as that goes.
inline Grid block_per_sample(const CtcShape& shape) {
  const int threads = least<int64_t>(ceil_ratio(shape.longest() + 1, 32) * 32, 512);
  return grid_for(shape.samples * threads, threads);
}

inline Grid recursion_grid(const CtcWork& work) {
  Grid grid = block_per_sample(work.shape);
  grid.blocks.y = 2;
  grid.shared_bytes = 3 * work.shared_pairs() * sizeof(double);
  return grid;
}

}  // namespace sg::nn
