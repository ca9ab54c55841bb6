// One GPU: its compute stream, its memory, and the sticky record of the first fault.
#pragma once

#include <cuda_runtime_api.h>

#include <cstring>
#include <map>

#include "arena.h"
#include "errors.h"

namespace sg {

inline void require(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw Error{status == cudaErrorMemoryAllocation ? MemoryError : RuntimeError,
              std::string(what) + " failed: " + cudaGetErrorString(status)};
}
#define SG_REQUIRE(call) require(call, #call)

// Keeps released memory for reuse. All work runs on one stream, so a block may be handed out again
// while earlier work on it is still queued.
class MemoryPool {
 public:
  void* allocate(size_t bytes) {
    size_t step = 2 * alignment;  // Sizes round up by at most an eighth, so that they recur.
    while (step * 16 <= bytes) step *= 2;
    bytes = (std::max<size_t>(bytes, 1) + step - 1) / step * step;
    if (void* data = reuse(bytes)) return data;
    void* data = allocate_directly(bytes);
    const std::lock_guard<std::mutex> lock(mutex_);
    sizes_[data] = bytes;
    return data;
  }

  void* allocate_directly(size_t bytes) {
    void* data = nullptr;
    cudaError_t status = cudaMalloc(&data, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      trim();
      status = cudaMalloc(&data, bytes);
    }
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      throw out_of_memory(bytes, "the GPU");
    }
    require(status, "cudaMalloc");
    return data;
  }

  void release(void* data) {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (data) idle_[sizes_.at(data)].push_back(data);
  }

 private:
  void* reuse(size_t bytes) {
    const std::lock_guard<std::mutex> lock(mutex_);
    std::vector<void*>& blocks = idle_[bytes];
    if (blocks.empty()) return nullptr;
    void* data = blocks.back();
    blocks.pop_back();
    return data;
  }

  void trim() {
    const std::lock_guard<std::mutex> lock(mutex_);
    for (auto& [bytes, blocks] : idle_)
      for (void* data : blocks) cudaFree(data), sizes_.erase(data);
    idle_.clear();
  }

  std::mutex mutex_;
  std::unordered_map<void*, size_t> sizes_;
  std::unordered_map<size_t, std::vector<void*>> idle_;
};

// Pinned buffers used in turn, so that an upload neither waits for the stream nor depends on the
// caller's memory after it returns.
class Staging {
 public:
  static constexpr size_t chunk = 4 << 20;

  // Queues a copy to `destination` of the `bytes` (at most `chunk`) that `fill` writes.
  template <class Fill> void send(void* destination, size_t bytes, cudaStream_t stream, Fill fill) {
    Buffer& buffer = buffers_[next_++ % count];
    if (!buffer.sent) SG_REQUIRE(cudaEventCreateWithFlags(&buffer.sent, cudaEventDisableTiming));
    if (!buffer.data) SG_REQUIRE(cudaMallocHost(&buffer.data, chunk));
    SG_REQUIRE(cudaEventSynchronize(buffer.sent));
    fill(static_cast<char*>(buffer.data));
    SG_REQUIRE(cudaMemcpyAsync(destination, buffer.data, bytes, cudaMemcpyHostToDevice, stream));
    SG_REQUIRE(cudaEventRecord(buffer.sent, stream));
  }

 private:
  static constexpr size_t count = 4;
  struct Buffer {
    void* data = nullptr;
    cudaEvent_t sent = nullptr;
  } buffers_[count];
  size_t next_ = 0;
};

class Device {
 public:
  static constexpr bool is_gpu = true;

  // Makes the device current for this thread, and this thread the only one to queue work on it.
  class Use {
   public:
    explicit Use(Device& device) : lock_(device.mutex_), ordinal_(device.ordinal_) {
      SG_REQUIRE(cudaGetDevice(&previous_));
      SG_REQUIRE(cudaSetDevice(ordinal_));
      if (!device.faults) device.start();
    }
    ~Use() {
      if (previous_ != ordinal_) cudaSetDevice(previous_);
    }

   private:
    std::lock_guard<std::recursive_mutex> lock_;
    int ordinal_, previous_ = 0;
  };

  static Device& get(int ordinal) {
    static std::mutex mutex;
    static auto& devices = *new std::map<int, Device>;
    const std::lock_guard<std::mutex> lock(mutex);
    return devices.try_emplace(ordinal, ordinal).first->second;
  }
  explicit Device(int ordinal) : ordinal_(ordinal) {}

  void* allocate(size_t bytes) { return pool_.allocate(bytes); }
  void release(void* data) { pool_.release(data); }
  void* allocate_arena(size_t bytes) { return pool_.allocate_directly(std::max(bytes, alignment)); }
  void release_arena(void* data) {
    if (data) drain(), cudaFree(data);
  }

  void upload(void* to, const void* from, size_t bytes) {
    for (size_t done = 0; done < bytes; done += Staging::chunk) {
      const size_t size = std::min(bytes - done, Staging::chunk);
      staging.send(static_cast<char*>(to) + done, size, stream_, [&](char* pinned) {
        memcpy(pinned, static_cast<const char*>(from) + done, size);
      });
    }
  }

  void download(void* to, const void* from, size_t bytes) {
    if (bytes) SG_REQUIRE(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream_));
    synchronize();
  }

  // Waits for the stream. If a fault was recorded, clears it and throws its error.
  void synchronize() {
    SG_REQUIRE(cudaMemcpyAsync(seen_, faults, sizeof *seen_, cudaMemcpyDeviceToHost, stream_));
    SG_REQUIRE(cudaStreamSynchronize(stream_));
    may_have_fault_ = false;
    if (!seen_->id) return;
    SG_REQUIRE(cudaMemsetAsync(faults, 0, sizeof *faults, stream_));
    Error error = fault_messages.error_for(*seen_);
    error.first_failed_call = seen_->call, error.last_failed_call = calls_;
    throw error;
  }

  void check_faults() {
    if (may_have_fault_) synchronize();
  }
  void wait_for_all_streams() { SG_REQUIRE(cudaDeviceSynchronize()); }

  // Waits for the stream, and leaves any error for others to find.
  void drain() { cudaStreamSynchronize(stream_); }

  uint64_t next_call(bool can_fault) {
    may_have_fault_ |= can_fault;
    return ++calls_;
  }
  cudaStream_t compute_stream() { return stream_; }

  void order_streams(void* waiting, void* awaited) {
    SG_REQUIRE(cudaEventRecord(order_, static_cast<cudaStream_t>(awaited)));
    SG_REQUIRE(cudaStreamWaitEvent(static_cast<cudaStream_t>(waiting), order_));
  }

  void* mark(void* stream) {
    cudaEvent_t event;
    SG_REQUIRE(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    SG_REQUIRE(cudaEventRecord(event, static_cast<cudaStream_t>(stream)));
    return event;
  }

  bool is_reached(void* mark) {
    if (cudaEventQuery(static_cast<cudaEvent_t>(mark)) == cudaErrorNotReady) return false;
    cudaEventDestroy(static_cast<cudaEvent_t>(mark));
    return true;
  }

  FaultRecord* faults = nullptr;
  cudaStream_t capture_stream = nullptr;
  Staging staging;
  std::recursive_mutex resources_mutex;
  std::unordered_map<std::string, void*> resources;

 private:
  void start() {
    // The compute stream takes turns with the legacy default stream, which PyTorch and CuPy use.
    // Capturing such a stream would break their calls in other threads, so another is captured.
    SG_REQUIRE(cudaStreamCreate(&stream_));
    SG_REQUIRE(cudaStreamCreateWithFlags(&capture_stream, cudaStreamNonBlocking));
    SG_REQUIRE(cudaEventCreateWithFlags(&order_, cudaEventDisableTiming));
    SG_REQUIRE(cudaMallocHost(reinterpret_cast<void**>(&seen_), sizeof *seen_));
    void* record = pool_.allocate_directly(sizeof *faults);
    SG_REQUIRE(cudaMemsetAsync(record, 0, sizeof *faults, stream_));
    faults = static_cast<FaultRecord*>(record);
  }

  const int ordinal_;
  std::recursive_mutex mutex_;
  MemoryPool pool_;
  cudaStream_t stream_ = nullptr;
  cudaEvent_t order_ = nullptr;
  FaultRecord* seen_ = nullptr;
  uint64_t calls_ = 0;
  bool may_have_fault_ = false;
};

}  // namespace sg
