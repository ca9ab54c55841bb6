// The CPU as a device. cuda_device.h has the same members.
#pragma once

#include <chrono>
#include <cstdlib>
#include <cstring>

#include "cpu_memory.h"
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

  void* allocate(size_t bytes) { return memory_.allocate(bytes); }
  void release(void* data) { memory_.release(data); }
  void* allocate_arena(size_t bytes) { return memory_.allocate_exactly(bytes); }
  bool extend_arena(void*, size_t) { return false; }
  // A function that closes or outgrows its arena is done with results of the old sizes too.
  void release_arena(void* data) {
    if (data) memory_.release_idle();
    free(data);
  }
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

  void limit_threads(int most) { ThreadPool::get().limit(most); }
  void synchronize() {}
  void check_call(uint64_t) {}
  void drain() {}
  uint64_t next_call() { return 0; }
  CUstream_st* compute_stream() { return nullptr; }

  std::recursive_mutex resources_mutex;
  std::unordered_map<std::string, void*> resources;

 private:
  Device() = default;

  HostMemory memory_;
};

}  // namespace sg
