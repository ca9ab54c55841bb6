// Spreads a fault from any rank's record to those of all, so that none of them commits.

#section kernels

// A vote is 0, or tells the kind of the fault. That of the lowest rank is the greatest.
__global__ void cast_vote(sg::Fault fault, int64_t ranks_from_here, int64_t* vote) {
  const int64_t id = fault.record->id;
  *vote = id ? ranks_from_here * sg::fault_kinds + (id & (sg::fault_kinds - 1)) : 0;
}

__global__ void heed_vote(sg::Fault fault, int64_t ranks, const int64_t* vote) {
  if (!*vote) return;
  fault.id = fault.id / sg::fault_kinds * sg::fault_kinds + *vote % sg::fault_kinds;
  fault.raise(ranks - *vote / sg::fault_kinds);
}

#section support_code

#include "nccl_calls.h"

#section code

const sg_ranks& ranks = sg::nccl::ranks();
const sg::Fault fault = sg::fault(
    sg::RuntimeError, "rank %lld found bad data, so the call has changed nothing on any rank");
int64_t *own = OUTPUT_0.as<int64_t>(), *greatest = own + 1;
if (KERNEL(cast_vote)({1, 1}, fault, ranks.size - ranks.rank, own) ||
    sg::nccl::check(ranks.ncclAllReduce(own, greatest, 1, sg::nccl::int64, sg::nccl::max,
                                        ranks.nccl, sg::stream())) ||
    KERNEL(heed_vote)({1, 1}, fault, ranks.size, greatest))
  FAIL;
