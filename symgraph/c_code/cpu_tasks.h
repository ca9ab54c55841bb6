// Cutting a product or a convolution into tasks for the CPU's threads.
#pragma once

#include "cpu_vectors.h"
#include "symgraph_op.h"
#include "windows.h"

// Modules are built to vectorize every loop, which takes GCC long. A function marked SG_AS_WRITTEN
// has its vectors written out, and with SG_FUSE it fuses multiplications and additions, as BLAS
// does. One marked SG_DIRECTING only plans or calls those, and is hardly optimized.
#ifdef __clang__
#define SG_AS_WRITTEN __attribute__((noinline))
#define SG_FUSE _Pragma("clang fp contract(on)")
#define SG_DIRECTING __attribute__((noinline, minsize))
#else
#define SG_AS_WRITTEN \
  __attribute__((noinline, optimize("O2", "no-tree-vectorize", "fp-contract=fast")))
#define SG_FUSE
#define SG_DIRECTING __attribute__((noinline, optimize("Og")))
#endif
#define SG_UNROLL _Pragma("GCC unroll 8")

namespace sg::products {

using nn::ceil_ratio, nn::greatest, nn::least;
using Range = nn::Span<int64_t>;

SG_INLINE int64_t round_up(int64_t size, int64_t multiple) {
  return ceil_ratio(size, multiple) * multiple;
}

// An axis cut into `count` blocks, all of `size` items but the last.
struct Blocks {
  int64_t total, size, count;

  // At most `count` blocks, as even as can be if `multiple` divides their size.
  SG_DIRECTING static Blocks into(int64_t total, int64_t count, int64_t multiple = 1) {
    const int64_t size = least(round_up(ceil_ratio(total, count), multiple), total);
    return {total, size, ceil_ratio(total, size)};
  }
  SG_INLINE static Blocks of(int64_t total, int64_t most, int64_t multiple = 1) {
    return into(total, ceil_ratio(total, greatest<int64_t>(most, 1)), multiple);
  }

  SG_INLINE Range operator[](int64_t block) const {
    return {block * size, least(block * size + size, total)};
  }
  // The block that the last digit of a task's number names. That digit is removed.
  SG_INLINE Range take(int64_t& task) const {
    const int64_t block = task % count;
    task /= count;
    return (*this)[block];
  }
};

// Cuts a long sum, where the blocks of the result alone would be too few for the threads. Slices
// affect rounding, so they must not depend on how many threads there are.
SG_INLINE Blocks slices_of(int64_t terms, int64_t shortest, int64_t blocks) {
  const int64_t count = least(terms / shortest, ceil_ratio(64, blocks));
  return Blocks::into(terms, count < 2 ? 1 : count / 2 * 2);  // Threads mostly come in pairs.
}

// An axis that may be cut finer, while its blocks are larger than `smallest`.
// That is at least `multiple`.
struct Divisible {
  Blocks& blocks;
  int64_t smallest, multiple;
};

// Where each thread's own array begins in the workspace.
struct Scratch {
  int64_t start, size;

  SG_INLINE int64_t operator[](int thread) const { return start + thread * size; }
};

// Plans a job of roughly so many cycles: its tasks, and its arrays of `T` in the workspace.
template <class T> class Planner {
 public:
  explicit Planner(double cycles) : threads_(threads_for(INT64_MAX, cycles)) {}

  // There is a task for each pair of blocks, `others` times. Cuts the longer side finer until each
  // thread has as many tasks, or plenty.
  SG_DIRECTING void share_out(int64_t others, Divisible first, Divisible second) const {
    for (int64_t counts[] = {first.blocks.count, second.blocks.count};;) {
      const int64_t tasks = others * first.blocks.count * second.blocks.count;
      if (tasks % threads_ == 0 || tasks >= 8 * threads_) return;
      const int side = second.blocks.size * first.smallest >= first.blocks.size * second.smallest;
      const auto& [blocks, smallest, multiple] = side ? second : first;
      if (blocks.size <= smallest) return;
      blocks = Blocks::into(blocks.total, ++counts[side], multiple);
    }
  }

  // Each array begins on a cache line.
  SG_INLINE int64_t add(int64_t elements) {
    const int64_t start = size_;
    size_ += round_up(elements, line);
    return start;
  }
  SG_INLINE int64_t add_offsets(int64_t count) { return add(count * sizeof(int64_t) / sizeof(T)); }
  // An array for each thread. No job that uses it may have more than so many tasks.
  SG_INLINE Scratch add_for_each(int64_t elements, int64_t tasks = INT64_MAX) {
    return {add(least(threads_, tasks) * round_up(elements, line)), round_up(elements, line)};
  }
  // Later arrays may take the place of earlier ones.
  SG_INLINE void start_over() { most_ = greatest(most_, size_), size_ = 0; }
  SG_INLINE void request() const { request_workspace(greatest(most_, size_) * sizeof(T)); }

 private:
  static constexpr int64_t line = 64 / sizeof(T);

  int64_t threads_, size_ = 0, most_ = 0;
};

template <class T> SG_INLINE int64_t* as_offsets(T* data) {
  return reinterpret_cast<int64_t*>(data);
}

// Calls `work(task, thread)` for each task below `count`.
template <class Work> SG_INLINE void for_each_task(int64_t count, double cycles, const Work& work) {
  parallel_for(count, cycles, [&](int64_t begin, int64_t end, int thread) SG_DIRECTING {
    for (int64_t task = begin; task < end; task++) work(task, thread);
  });
}

}  // namespace sg::products
