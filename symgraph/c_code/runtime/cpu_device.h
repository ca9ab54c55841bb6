// The CPU as a device. cuda_device.h has the same members.
#pragma once

#include <pthread.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#ifdef _OPENMP
#include <omp.h>
#endif

#include "arena.h"
#include "errors.h"
#include "thread_pool.h"

namespace sg {

class Device {
 public:
  static constexpr bool is_gpu = false;

  struct Services : sg::Services {
    int threads_for(int64_t count, double cycles) override {
      return ThreadPool::get().threads_for(count, cycles);
    }
    void run(const Job& job) override { ThreadPool::get().run(job); }
  };

  // Held while a thread works with the device. The CPU needs nothing.
  struct Use {
    explicit Use(Device&) {}
  };

  static Device& get(int) {
    static Device& device = *new Device;
    return device;
  }

  void* allocate(size_t bytes) {
    // For a small result, aligning would be a large part of the call.
    void* data = bytes < alignment ? malloc(bytes) : nullptr;
    return data ? data : allocate_arena(bytes);
  }
  void release(void* data) { free(data); }
  void* allocate_arena(size_t bytes) {
    void* data = nullptr;
    if (posix_memalign(&data, alignment, bytes ? bytes : 1)) throw out_of_memory(bytes, "the host");
    return data;
  }
  bool extend_arena(void*, size_t) { return false; }
  void release_arena(void* data) { free(data); }
  size_t held_bytes() { return 0; }
  size_t peak_bytes() { return 0; }

  void upload(void* to, const void* from, size_t bytes) { download(to, from, bytes); }
  void download(void* to, const void* from, size_t bytes) {
    if (bytes) memcpy(to, from, bytes);
  }

  template <class Work> double seconds_for(Work work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  void synchronize() {}
  void check_call(uint64_t) {}
  void drain() {}
  uint64_t next_call() { return 0; }
  CUstream_st* compute_stream() { return nullptr; }

  std::recursive_mutex resources_mutex;
  std::unordered_map<std::string, void*> resources;

 private:
  Device() {
#ifdef _OPENMP
    // A child would wait for ever on OpenMP threads that it has not inherited.
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
#endif
  }
};

}  // namespace sg
