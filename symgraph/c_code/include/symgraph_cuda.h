// The CUDA runtime for host sections. Every CUDA module with section files includes it.
#pragma once

#include <cuda_runtime_api.h>

#include "symgraph_op.h"

namespace sg {

// Returns 0 for success; else sets an error that names `what` and returns 1.
inline int check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return 0;
  cudaGetLastError();
  return error(status == cudaErrorMemoryAllocation ? MemoryError : RuntimeError, "%s failed: %s",
               what, cudaGetErrorString(status));
}

}  // namespace sg

// Returns 1 from the enclosing function, with an error set, if a CUDA library call fails.
#define SG_CHECK(call)                    \
  do {                                    \
    if (sg::check(call, #call)) return 1; \
  } while (0)
