% from "params.cpp" import params
// The device code of one symgraph function.
#include "reduce.h"

// Adds the call's date to a fault that an op has raised without one.
extern "C" __global__ void sg_stamp(sg::FaultRecord* record, uint64_t date) {
  if (record->id && !(record->id >> 32)) record->id |= date;
}

namespace sg::scalar {
% for kernel in kernels

${kernel-}
% endfor

}  // namespace sg::scalar
% if splicer.kernel_sets

${params(splicer, "constexpr __device__")-}
% endif
% for kernel_set in splicer.kernel_sets.values()

% for include in kernel_set.includes
${include}
% endfor
namespace ${kernel_set.namespace} {
${kernel_set.text}}
% endfor
