// Memory for results and arenas on the CPU.
//
// malloc hands large blocks back to the system, so each call would have its results' pages mapped
// and cleared again, which takes longer than most kernels. Some dropped results are kept instead.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "arena.h"
#include "errors.h"

namespace sg {

class HostMemory {
 public:
  // Aligned, and of just that size, so that a memory checker sees its end.
  void* allocate_exactly(size_t bytes) {
    void* data = nullptr;
    if (posix_memalign(&data, alignment, bytes ? bytes : 1)) {
      release_idle();
      if (posix_memalign(&data, alignment, bytes ? bytes : 1))
        throw out_of_memory(bytes, "the host");
    }
    if (bytes >= least_for_huge_pages) {
      const uintptr_t skipped = -uintptr_t(data) % page_bytes_;
      madvise(static_cast<char*>(data) + skipped, bytes - skipped, MADV_HUGEPAGE);
    }
    return data;
  }

  void* allocate(size_t bytes) {
    if (bytes > beyond_any_memory) throw out_of_memory(bytes, "the host");
    if (bytes >= least_kept)
      if (void* data = take_idle(bytes)) return data;
    // For a small result, aligning would be a large part of the call.
    void* const small = bytes < least_aligned ? malloc(sizeof(Header) + bytes) : nullptr;
    void* const start = small ? small : allocate_exactly(alignment + bytes);
    void* const data = static_cast<char*>(start) + (small ? sizeof(Header) : alignment);
    header(data) = {start, bytes};
    return data;
  }

  void release(void* data) {
    if (data && !keep(data)) free(header(data).start);
  }

  void release_idle() {
    if (const Attempt lock{mutex_, std::try_to_lock})
      while (!idle_.empty()) release_oldest();
  }

 private:
  // Nothing waits for the lock. After a fork, its owner may be gone.
  using Attempt = std::unique_lock<std::mutex>;

  struct Header {
    void* start;
    size_t bytes;
  };

  static constexpr size_t least_aligned = 1 << 10, least_kept = 64 << 10, most_idle = 64;
  static constexpr size_t least_for_huge_pages = 4 << 20;

  static Header& header(void* data) { return static_cast<Header*>(data)[-1]; }

  // The latest block that is not much larger. It is the likeliest to be in the cache.
  void* take_idle(size_t bytes) {
    const Attempt lock{mutex_, std::try_to_lock};
    for (size_t position = lock ? idle_.size() : 0; position--;) {
      void* const data = idle_[position];
      if (header(data).bytes < bytes || header(data).bytes > bytes + bytes / 2) continue;
      idle_.erase(idle_.begin() + position);
      idle_bytes_ -= header(data).bytes;
      return data;
    }
    return nullptr;
  }

  bool keep(void* data) {
    const size_t bytes = header(data).bytes;
    if (bytes < least_kept || bytes > most_idle_bytes_ || separates_buffers) return false;
    const Attempt lock{mutex_, std::try_to_lock};
    if (!lock) return false;
    while (idle_.size() == most_idle || idle_bytes_ + bytes > most_idle_bytes_) release_oldest();
    idle_.push_back(data), idle_bytes_ += bytes;
    return true;
  }

  void release_oldest() {
    idle_bytes_ -= header(idle_.front()).bytes;
    free(header(idle_.front()).start);
    idle_.erase(idle_.begin());
  }

  const size_t page_bytes_ = sysconf(_SC_PAGESIZE);
  const size_t most_idle_bytes_ =
      std::min<size_t>(sysconf(_SC_PHYS_PAGES) * page_bytes_ / 16, 1 << 30);
  std::mutex mutex_;
  std::vector<void*> idle_;  // The oldest first.
  size_t idle_bytes_ = 0;
};

}  // namespace sg
