// What the steps that call NCCL share.
#pragma once

#include "runtime/ranks.h"
#include "symgraph_op.h"

namespace sg::nccl {

inline const sg_ranks& ranks() { return *static_cast<const sg_ranks*>(services->ranks()); }

// Returns 0 for success; else sets an error and returns 1.
inline int check(int status) {
  if (!status) return 0;
  return error(RuntimeError, "NCCL failed with status %d: %s", status,
               ranks().ncclGetLastError(ranks().nccl));
}

}  // namespace sg::nccl
