// The CTC loss and its gradient in three launches: the softmax, both recursions at once, and the
// correction of the labels' columns. The logits are read once and the gradient is written once.

#section kernels

#include "cuda_ctc_recursion.h"
#include "cuda_ctc_shares.h"
#include "cuda_ctc_softmax.h"

// One block. Finds where each sample starts in concatenated labels.
__global__ void ctc_locate_labels(sg::nn::CtcWork<DTYPE_INPUT_0> work,
                                  const DTYPE_INPUT_3* label_lengths, sg::nn::CtcFaults faults) {
  const int64_t room = work.shape.label_room;
  const int64_t total = sg::nn::lay_end_to_end(
      work.shape.samples,
      [&](int64_t n) { return work.checked(label_lengths[n], room, faults.label_length); },
      [&](int64_t n, int64_t start) { work.label_starts[n] = start; });
  if (threadIdx.x == 0 && total != room) faults.label_total.raise(total, room);
}

__global__ void ctc_softmax_narrow(sg::nn::CtcWork<DTYPE_INPUT_0> work, const DTYPE_INPUT_0* logits,
                                   const DTYPE_INPUT_1* labels, const DTYPE_INPUT_2* input_lengths,
                                   const DTYPE_INPUT_3* label_lengths, const DTYPE_INPUT_0* scales,
                                   sg::nn::CtcFaults faults, DTYPE_INPUT_0* gradient) {
  sg::nn::write_softmax<sg::nn::NarrowTile>(work, logits, labels, input_lengths, label_lengths,
                                            scales, faults, gradient);
}

__global__ void __launch_bounds__(sg::nn::most_softmax_threads)
    ctc_softmax_wide(sg::nn::CtcWork<DTYPE_INPUT_0> work, const DTYPE_INPUT_0* logits,
                     const DTYPE_INPUT_1* labels, const DTYPE_INPUT_2* input_lengths,
                     const DTYPE_INPUT_3* label_lengths, const DTYPE_INPUT_0* scales,
                     sg::nn::CtcFaults faults, DTYPE_INPUT_0* gradient) {
  sg::nn::write_softmax<sg::nn::WideTile<DTYPE_INPUT_0>>(work, logits, labels, input_lengths,
                                                         label_lengths, scales, faults, gradient);
}

// A block for each sample and direction.
__global__ void __launch_bounds__(2 * sg::nn::most_strip_pairs, 1)
    ctc_recurse(sg::nn::CtcWork<DTYPE_INPUT_0> work, const DTYPE_INPUT_0* logits,
                const DTYPE_INPUT_1* all_labels, const DTYPE_INPUT_2* input_lengths,
                const DTYPE_INPUT_3* label_lengths, sg::nn::CtcFaults faults, bool zero_infinity,
                DTYPE_INPUT_0* losses) {
  using namespace sg::nn;
  using T = DTYPE_INPUT_0;
  extern __shared__ __align__(16) char ctc_rounds[];
  const int64_t n = blockIdx.x;
  if (work.skips(n)) return;
  const CtcSample sample = work.read_sample(n, input_lengths, label_lengths, faults);
  const CtcLabels<DTYPE_INPUT_1> labels = {work.shape, all_labels + sample.first_label};
  const bool is_backward = blockIdx.y;
  const bool has_time = same_in_warp(threadIdx.y) == 0;  // Until its feeders have loaded a round.
  if (has_time && is_backward && work.label_logits) {
    prefetch_to_l2(work.label_logits_of(sample, 0), sample.frames * sample.columns());
    prefetch_to_l2(work.normalizers_of(n), sample.frames);
  }
  if (has_time && !is_backward) {
    for (int64_t i = threadIdx.x; i < sample.count; i += blockDim.x)
      if (!work.shape.is_label(labels.given[i]))
        faults.reject_label(work.shape, labels.given[i], n);
    link_labels(labels, sample.columns(), work.linked_labels + sample.first_column);
  }
  auto* buffers = reinterpret_cast<CtcRound<T>*>(ctc_rounds);
  recurse(work, sample, n, is_backward, logits, labels, buffers, [&](Probability<T> likelihood) {
    if (is_backward) return;
    // Labels that do not fit are not aligned: the recursion has only looked for NaN.
    if (sample.count > sample.frames) likelihood = likelihood * Probability<T>::zero();
    work.samples[n] = sample;
    work.likelihoods[n] = likelihood;
    const T loss = 0 - likelihood.natural_log();
    losses[n] = loss < 0 || (zero_infinity && loss == sg::infinity()) ? 0 : loss;
  });
}

// The grid's x axis runs over samples, and its y axis over frames, with a warp for a few.
__global__ void __launch_bounds__(32 * sg::nn::correction_warps, 8)
    ctc_correct(sg::nn::CtcWork<DTYPE_INPUT_0> work, const DTYPE_INPUT_0* scales,
                DTYPE_INPUT_0* gradient) {
  using namespace sg::nn;
  using T = DTYPE_INPUT_0;
  const CtcShape& shape = work.shape;
  const int64_t n = blockIdx.x;
  if (work.skips(n)) return;
  const CtcSample sample = work.samples[n];
  const Probability<T> likelihood = work.likelihoods[n];
  const bool has_shares = !likelihood.is_nan() && !likelihood.is_zero();
  const T scale = work.scale(scales, n), fill = likelihood.is_nan() ? sg::not_a_number() : 0;
  const int warp = blockIdx.y * blockDim.y + same_in_warp(threadIdx.y);
  for (int first = warp * frames_per_warp; first < sample.frames;
       first += gridDim.y * blockDim.y * frames_per_warp) {
    if (has_shares)
      subtract_shares(work, sample, n, first, likelihood, scales_early(scale) ? scale : 1,
                      gradient);
    if (has_shares && scales_early(scale)) continue;
    for (int frame = first; frame < least<int>(first + frames_per_warp, sample.frames); frame++) {
      T* row = gradient + shape.row(frame, n) * shape.classes;
#pragma unroll 1
      for (int64_t c = lane_index(); c < shape.classes; c += warp_lanes)
        row[c] = has_shares ? scaled(row[c], scale) : fill;
    }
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

template <class T>
CtcWork<T> carve_ctc_work(const CtcShape& shape, const Array& scales, Carver& carver) {
  const int64_t columns = shape.is_padded ? shape.samples * shape.longest() : shape.label_room;
  CtcWork<T> work = {shape, scales.rank == 0};
  carver.take(work.label_starts, shape.is_padded ? 0 : shape.samples);
  carver.take(work.samples, shape.samples);
  carver.take(work.likelihoods, shape.samples);
  carver.take(work.linked_labels, columns);
  // Scattered reads from wide frames are slow once those have left the cache.
  if (shape.classes > NarrowTile::classes && 2 * columns < shape.samples * shape.classes)
    carver.take(work.label_logits, columns * shape.frames);
  carver.take(work.normalizers, shape.samples * shape.frames);
  carver.take(work.lattices, 2 * columns * work.lattice_rows());
  carver.take(work.strip_borders, 2 * shape.samples * work.lattice_rows());
  return work;
}

template <class Tile> Grid softmax_grid(const CtcShape& shape) {
  const int threads =
      least<int64_t>(ceil_ratio(shape.classes, Tile::classes) * Tile::lanes, most_softmax_threads);
  const int rows = threads == Tile::lanes ? 128 / threads : 1;
  return {ceil_ratio(shape.frames * shape.samples, rows), {threads, rows}};
}

template <class T> Grid recursion_grid(const CtcShape& shape) {
  const int warps = ceil_ratio(least<int64_t>(shape.longest() + 1, most_strip_pairs), 32);
  return {{shape.samples, 2}, {32 * warps, 2}, 2 * warps * sizeof(CtcRound<T>)};
}

inline Grid correction_grid(const CtcShape& shape) {
  const int64_t blocks = ceil_ratio(shape.frames, correction_warps * frames_per_warp);
  return {{shape.samples, least<int64_t>(blocks, 65535)}, {32, correction_warps}};
}

}  // namespace sg::nn

#section init_code_plan

{
  const sg::nn::CtcShape shape = sg::nn::ctc_shape(INPUT_0, INPUT_1, PARAMS->blank);
  if (shape.frames > 1 << 28) return sg::error(sg::ValueError, "a GPU takes at most 2**28 frames");
  sg::nn::Carver carver = {nullptr};
  sg::nn::carve_ctc_work<DTYPE_INPUT_0>(shape, INPUT_4, carver);
  sg::request_workspace(carver.used);
}

#section support_code_struct

int APPLY_SPECIFIC(locate_labels)(const sg::nn::CtcWork<DTYPE_INPUT_0>& work) {
  if (work.shape.is_padded) return 0;
  return KERNEL(ctc_locate_labels)({1, 256}, work, INPUT_3.as<DTYPE_INPUT_3>(),
                                   sg::nn::ctc_faults());
}

int APPLY_SPECIFIC(align)(const sg::nn::CtcWork<DTYPE_INPUT_0>& work) {
  using namespace sg::nn;
  using T = DTYPE_INPUT_0;
  const CtcShape& shape = work.shape;
  const T *logits = INPUT_0.as<T>(), *scales = INPUT_4.as<T>();
  const DTYPE_INPUT_1* labels = INPUT_1.as<DTYPE_INPUT_1>();
  const DTYPE_INPUT_2* input_lengths = INPUT_2.as<DTYPE_INPUT_2>();
  const DTYPE_INPUT_3* label_lengths = INPUT_3.as<DTYPE_INPUT_3>();
  const CtcFaults faults = ctc_faults();
  T* gradient = OUTPUT_1.as<T>();

  const bool is_narrow = shape.classes <= NarrowTile::classes;
  const auto softmax = is_narrow ? KERNEL(ctc_softmax_narrow) : KERNEL(ctc_softmax_wide);
  const sg::Grid frames =
      is_narrow ? softmax_grid<NarrowTile>(shape) : softmax_grid<WideTile<T>>(shape);
  return softmax(frames, work, logits, labels, input_lengths, label_lengths, scales, faults,
                 gradient) ||
         KERNEL(ctc_recurse)(recursion_grid<T>(shape), work, logits, labels, input_lengths,
                             label_lengths, faults, PARAMS->zero_infinity, OUTPUT_0.as<T>()) ||
         KERNEL(ctc_correct)(correction_grid(shape), work, scales, gradient);
}

int APPLY_SPECIFIC(ctc)(const sg::Array& logits, const sg::Array& labels, const sg::Array&,
                        const sg::Array&, const sg::Array& scales, const sg::Array&,
                        const sg::Array&, const PARAMS_TYPE* params) {
  using namespace sg::nn;
  Carver carver = {sg::workspace()};
  const auto work =
      carve_ctc_work<DTYPE_INPUT_0>(ctc_shape(logits, labels, params->blank), scales, carver);
  return APPLY_SPECIFIC(locate_labels)(work) || APPLY_SPECIFIC(align)(work);
}
