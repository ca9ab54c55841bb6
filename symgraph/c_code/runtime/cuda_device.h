// One GPU: its compute stream, its memory, and the sticky record of the first fault.
#pragma once

#include <cstring>
#include <map>

#include "cuda_memory.h"

namespace sg {

class Device {
 public:
  static constexpr bool is_gpu = true;

  // Makes the device current for this thread.
  class Current {
   public:
    explicit Current(Device& device) : ordinal_(device.ordinal_) {
      SG_REQUIRE(cudaGetDevice(&previous_));
      SG_REQUIRE(cudaSetDevice(ordinal_));
      std::call_once(device.started_, &Device::start, &device);
    }
    ~Current() {
      if (previous_ != ordinal_) cudaSetDevice(previous_);
    }

   private:
    int ordinal_, previous_ = 0;
  };

  // Also makes this thread the only one to run steps on it.
  class Use : Current {
   public:
    explicit Use(Device& device) : Current(device), lock_(device.mutex_) {}

   private:
    std::lock_guard<std::recursive_mutex> lock_;
  };

  static Device& get(int ordinal) {
    static thread_local Device* last = nullptr;
    if (last && last->ordinal_ == ordinal) return *last;
    static std::mutex mutex;
    static auto& devices = *new std::map<int, Device>;
    const std::lock_guard<std::mutex> lock(mutex);
    return *(last = &devices.try_emplace(ordinal, ordinal).first->second);
  }
  explicit Device(int ordinal) : ordinal_(ordinal) {}

  void* allocate(size_t bytes) { return pool.allocate(bytes); }
  void release(void* data) {
    if (!transfers.release(data, stream_)) pool.release(data);
  }
  void* allocate_arena(size_t bytes) { return pool.allocate_directly(bytes ? bytes : 1); }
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

  // How long the stream takes for what `work` queues.
  template <class Work> double seconds_for(Work work) {
    for (cudaEvent_t* event : {&began_, &ended_})
      if (!*event) SG_REQUIRE(cudaEventCreateWithFlags(event, cudaEventDefault));
    SG_REQUIRE(cudaEventRecord(began_, stream_));
    work();
    SG_REQUIRE(cudaEventRecord(ended_, stream_));
    synchronize();
    float milliseconds = 0;
    SG_REQUIRE(cudaEventElapsedTime(&milliseconds, began_, ended_));
    return milliseconds / 1e3;
  }

  // Waits for the stream. If a fault was recorded, clears it and throws its error.
  void synchronize() {
    SG_REQUIRE(cudaMemcpyAsync(seen_, faults, sizeof *seen_, cudaMemcpyDeviceToHost, stream_));
    SG_REQUIRE(cudaStreamSynchronize(stream_));
    may_have_fault_ = false;
    if (!seen_->id) return;
    SG_REQUIRE(cudaMemsetAsync(faults, 0, sizeof *faults, stream_));
    const Error error = fault_messages.error_for(*seen_);
    const std::lock_guard<std::mutex> lock(failures_mutex_);
    failures_[calls_] = {seen_->call, error};
    throw error;
  }

  // Needs no `Use`, so it never waits for a call.
  void check_call(uint64_t call) {
    const std::lock_guard<std::mutex> lock(failures_mutex_);
    const auto found = failures_.lower_bound(call);
    if (found != failures_.end() && found->second.first <= call) throw found->second.second;
  }

  void check_faults() {
    if (may_have_fault_) synchronize();
  }

  // Waits for the stream, and leaves any error for others to find.
  void drain() { cudaStreamSynchronize(stream_); }

  uint64_t next_call(bool can_fault) {
    may_have_fault_ |= can_fault;
    return ++calls_;
  }
  cudaStream_t compute_stream() { return stream_; }

  FaultRecord* faults = nullptr;
  cudaStream_t capture_stream = nullptr;
  Staging staging;
  MemoryPool pool;
  TransferPool transfers{pool};
  PinnedPool pinned;
  std::recursive_mutex resources_mutex;
  std::unordered_map<std::string, void*> resources;

 private:
  void start() {
    // The compute stream takes turns with the legacy default stream, which PyTorch and CuPy use.
    // Capturing such a stream would break their calls in other threads, so another is captured.
    SG_REQUIRE(cudaStreamCreate(&stream_));
    SG_REQUIRE(cudaStreamCreateWithFlags(&capture_stream, cudaStreamNonBlocking));
    SG_REQUIRE(cudaMallocHost(reinterpret_cast<void**>(&seen_), sizeof *seen_));
    void* record = pool.allocate_directly(sizeof *faults);
    SG_REQUIRE(cudaMemsetAsync(record, 0, sizeof *faults, stream_));
    faults = static_cast<FaultRecord*>(record);
  }

  const int ordinal_;
  std::recursive_mutex mutex_;
  cudaStream_t stream_ = nullptr;
  cudaEvent_t began_ = nullptr, ended_ = nullptr;
  std::once_flag started_;
  FaultRecord* seen_ = nullptr;
  uint64_t calls_ = 0;
  std::mutex failures_mutex_;
  std::map<uint64_t, std::pair<uint64_t, Error>> failures_;  // By last call: the first, and why.
  bool may_have_fault_ = false;
};

}  // namespace sg
