// A bucket of collectives through NCCL. They form a group, so they need no copy into one array.

#section support_code

#include "nccl_calls.h"

inline int sg_exchange(const sg::Array* inputs, int count, int element, size_t itemsize,
                       int reduction, int root) {
  const sg_ranks& ranks = sg::nccl::ranks();
  const sg::Array* outputs = inputs + count;
  const cudaStream_t stream = sg::stream();
  if (sg::nccl::check(ranks.ncclGroupStart())) return 1;
  int status = 0;
  for (int i = 0; i < count && !status; i++) {
    void *from = inputs[i].data, *to = outputs[i].data;
    if (const size_t size = inputs[i].size())
      status = reduction >= 0
                   ? ranks.ncclAllReduce(from, to, size, element, reduction, ranks.nccl, stream)
                   : ranks.ncclBroadcast(from, to, size, element, root, ranks.nccl, stream);
  }
  const int ending = ranks.ncclGroupEnd();
  if (sg::nccl::check(status ? status : ending)) return 1;

  if (reduction >= 0 && root >= 0 && root != ranks.rank)
    for (int i = 0; i < count; i++)
      if (const size_t size = outputs[i].size())
        SG_CHECK(cudaMemsetAsync(outputs[i].data, 0, size * itemsize, stream));
  return 0;
}

#section code

if (sg_exchange(&INPUT_0, PARAMS->count, PARAMS->element, ITEMSIZE_INPUT_0, PARAMS->reduction,
                PARAMS->root))
  FAIL;
