// What the parts of the emulator's library share.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <mutex>
#include <string>

#include "kernel_interface.h"

namespace emulator {

constexpr size_t default_shared_bytes = 48 << 10, most_shared_bytes = 227 << 10;

// Held by every call that touches shared state, and so while any work runs.
struct Lock : std::lock_guard<std::recursive_mutex> {
  static inline std::recursive_mutex mutex;
  Lock() : lock_guard(mutex) {}
};

// Makes `status` this thread's last error, with `message` as its string.
cudaError_t refuse(cudaError_t status, const std::string& message);

// Runs `work` at once, or makes it a node if the stream is being captured.
using Work = std::function<cudaError_t()>;
cudaError_t enqueue(cudaStream_t stream, Work work);

// Checks a launch against the limits, and makes it `work` with a copy of the arguments.
cudaError_t prepare_launch(const cudaKernelNodeParams& launch, Work& work);

struct Launch {
  const Entry* entry;
  dim3 blocks, threads;
  size_t dynamic_bytes, shared_limit;
};

// Runs all blocks. Returns what went wrong, or an empty string.
std::string run_blocks(const Launch& launch, void** arguments);

// Whether something wrote between the end of an allocation and its guard page. Mends that.
bool find_overrun();

// Whether the bytes lie in memory that was mapped to reserved addresses.
bool is_mapped(const void* data, size_t bytes);

}  // namespace emulator
