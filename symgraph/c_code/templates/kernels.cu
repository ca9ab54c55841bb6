% from "params.cpp" import params
// The device code of one symgraph function.
#include "approximate.h"
#include "gamma.h"
#include "product_tile.h"
#include "random.h"

#ifndef SG_IN_PART  // Several threads compile this file, each a part of it.
#define SG_IN_PART(number) 1
#endif

#if SG_IN_PART(0)
// Adds the call's date to a fault that an op has raised without one.
extern "C" __global__ void sg_stamp(sg::FaultRecord* record, uint64_t date) {
  if (record->id && !(record->id >> 32)) record->id |= date;
}
#endif

namespace sg::scalar {
% for kernel in kernels

#if SG_IN_PART(${loop.index0})
${kernel-}
#endif
% endfor

}  // namespace sg::scalar
% if splicer.kernel_sets

${params(splicer, "constexpr __device__")-}
% endif
% for kernel_set in splicer.kernel_sets.values()

#if SG_IN_PART(${kernels | length + loop.index0})
% for include in kernel_set.includes
${include}
% endfor
namespace ${kernel_set.namespace} {
${kernel_set.text}}
#endif
% endfor
