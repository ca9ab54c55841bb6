// cuDNN for ops that list "cudnn" among their libraries.
#pragma once

#include <cudnn.h>

#include "symgraph_cuda.h"

namespace sg {

inline int check(cudnnStatus_t status, const char* what) {
  if (status == CUDNN_STATUS_SUCCESS) return 0;
  char reason[256] = "";
  cudnnGetLastErrorString(reason, sizeof reason);
  const bool is_memory = status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
  return error(is_memory ? MemoryError : RuntimeError, "%s failed: %s %s", what,
               cudnnGetErrorString(status), reason);
}

// The device's handle, bound to the current stream; null after an error. Its first use makes it,
// which cannot be captured: call this in `init_code_struct` too.
inline cudnnHandle_t cudnn() {
  auto handle = static_cast<cudnnHandle_t>(resource("cudnn", []() -> void* {
    cudnnHandle_t made;
    return check(cudnnCreate(&made), "cudnnCreate") ? nullptr : made;
  }));
  return !handle || check(cudnnSetStream(handle, stream()), "cudnnSetStream") ? nullptr : handle;
}

}  // namespace sg
