// One GPU: its compute stream, its memory, and the sticky record of the first fault.
#pragma once

#include <atomic>
#include <cstring>
#include <map>
#include <optional>

#include "cuda_mappings.h"
#include "cuda_memory.h"

namespace sg {

class Device {
 public:
  static constexpr bool is_gpu = true;
  using Services = sg::Services;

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

  // A large arena can grow in place.
  void* allocate_arena(size_t bytes) {
    const bool is_large = bytes >= 4 << 20 && bytes <= beyond_any_memory && !separates_buffers;
    void* data = is_large ? mappings_.allocate(bytes) : nullptr;
    return data ? data : pool.allocate_directly(bytes ? bytes : 1);
  }
  bool extend_arena(void* data, size_t bytes) { return mappings_.extend(data, bytes); }
  void release_arena(void* data) {
    if (!data) return;
    drain();
    if (!mappings_.release(data)) pool.release_directly(data);
  }
  size_t held_bytes() { return pool.held_bytes(); }
  size_t peak_bytes() { return pool.peak_bytes(); }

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

  // Such as "NVIDIA H200 with 132 multiprocessors". A partitioned GPU has fewer.
  const std::string& model() {
    if (!model_.empty()) return model_;
    cudaDeviceProp properties;
    SG_REQUIRE(cudaGetDeviceProperties(&properties, ordinal_));
    return model_ = properties.name + (" with " + std::to_string(properties.multiProcessorCount)) +
                    " multiprocessors";
  }

  // How long the stream takes for what `work` queues. A fault is left for `synchronize` to find.
  template <class Work> double seconds_for(Work work) {
    for (cudaEvent_t* event : {&began_, &ended_})
      if (!*event) SG_REQUIRE(cudaEventCreateWithFlags(event, cudaEventDefault));
    SG_REQUIRE(cudaEventRecord(began_, stream_));
    work();
    SG_REQUIRE(cudaEventRecord(ended_, stream_));
    SG_REQUIRE(cudaEventSynchronize(ended_));
    float milliseconds = 0;
    SG_REQUIRE(cudaEventElapsedTime(&milliseconds, began_, ended_));
    return milliseconds / 1e3;
  }

  // Waits for the stream. If a fault was recorded, clears it and throws its error.
  void synchronize() {
    SG_REQUIRE(read_fault());
    may_have_fault_ = false;
    if (!fault_) return;
    SG_REQUIRE(cudaMemsetAsync(faults, 0, sizeof *faults, stream_));
    const Error error = *fault_;
    fault_.reset();
    const std::lock_guard<std::mutex> lock(failures_mutex_);
    failures_[calls_] = {call_of(*seen_, calls_), error};
    last_failure_ = calls_, has_reported_fault = true;
    throw error;
  }

  // Needs no `Use`, so it never waits for a call.
  void check_call(uint64_t call) {
    if (!call || call > last_failure_) return;
    const std::lock_guard<std::mutex> lock(failures_mutex_);
    const auto found = failures_.lower_bound(call);
    if (found != failures_.end() && found->second.first <= call) throw found->second.second;
  }

  void check_faults() {
    if (may_have_fault_) synchronize();
  }

  // Waits for the stream, and leaves any error for others to find. A fault's message is looked up
  // now, since its plan may be about to go.
  void drain() { may_have_fault_ ? read_fault() : cudaStreamSynchronize(stream_); }

  void limit_threads(int) {}
  uint64_t next_call() { return ++calls_; }
  void expect_faults() { may_have_fault_ = true; }
  cudaStream_t compute_stream() { return stream_; }

  FaultRecord* faults = nullptr;
  bool has_reported_fault = false;  // Until the other ranks have been told.
  cudaStream_t capture_stream = nullptr, copy_stream = nullptr;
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
    SG_REQUIRE(cudaStreamCreateWithFlags(&copy_stream, cudaStreamNonBlocking));
    SG_REQUIRE(cudaMallocHost(reinterpret_cast<void**>(&seen_), sizeof *seen_));
    void* record = pool.allocate_directly(sizeof *faults);
    SG_REQUIRE(cudaMemsetAsync(record, 0, sizeof *faults, stream_));
    faults = static_cast<FaultRecord*>(record);
  }

  cudaError_t read_fault() {
    cudaError_t status =
        cudaMemcpyAsync(seen_, faults, sizeof *seen_, cudaMemcpyDeviceToHost, stream_);
    if (!status) status = cudaStreamSynchronize(stream_);
    if (!status && seen_->id && !fault_) fault_ = fault_messages.error_for(*seen_);
    return status;
  }

  const int ordinal_;
  Mappings mappings_{ordinal_, pool};
  std::recursive_mutex mutex_;
  cudaStream_t stream_ = nullptr;
  cudaEvent_t began_ = nullptr, ended_ = nullptr;
  std::string model_;
  std::once_flag started_;
  FaultRecord* seen_ = nullptr;
  std::optional<Error> fault_;  // Seen, and not yet reported.
  uint64_t calls_ = 0;
  std::atomic<uint64_t> last_failure_ = 0;
  std::mutex failures_mutex_;
  std::map<uint64_t, std::pair<uint64_t, Error>> failures_;  // By last call: the first, and why.
  bool may_have_fault_ = false;
};

}  // namespace sg
