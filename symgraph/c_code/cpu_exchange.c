// A bucket of collectives through MPI. All start before the first is awaited.

#section support_code

#include <string.h>

#include "runtime/ranks.h"

template <class T>
void sg_exchange(const sg::Array* inputs, int count, int element, int reduction, int root) {
  constexpr int64_t longest = 1 << 26;  // MPI counts in ints, and some of it counts bytes.
  constexpr int most_pending = 128;
  const sg_ranks& ranks = *static_cast<const sg_ranks*>(sg::services->ranks());
  const sg::Array* outputs = inputs + count;
  const sg_handle type = ranks.mpi_elements[element];
  sg_handle requests[most_pending] = {};
  int pending = 0;
  const auto finish = [&] {
    for (int i = 0; i < pending; i++) sg::await(ranks, requests[i], false);
    pending = 0;
  };

  for (int i = 0; i < count; i++)
    for (int64_t begin = 0, size = inputs[i].size(); begin < size; begin += longest) {
      const int length = size - begin < longest ? size - begin : longest;
      T *from = inputs[i].as<T>() + begin, *to = outputs[i].as<T>() + begin;
      if (pending == most_pending) finish();
      if (reduction >= 0) {
        ranks.MPI_Iallreduce(from, to, length, type, ranks.mpi_reductions[reduction], ranks.mpi,
                             &requests[pending++]);
      } else {
        if (ranks.rank == root) memcpy(to, from, length * sizeof(T));
        ranks.MPI_Ibcast(to, length, type, root, ranks.mpi, &requests[pending++]);
      }
    }
  finish();

  for (int i = 0; i < count; i++) {
    T* result = outputs[i].as<T>();
    const int64_t size = outputs[i].size();
    if (reduction == sg::nccl::mean)
      for (int64_t n = 0; n < size; n++) result[n] /= T(ranks.size);
    if (reduction >= 0 && root >= 0 && root != ranks.rank)
      for (int64_t n = 0; n < size; n++) result[n] = 0;
  }
}

#section code

sg_exchange<DTYPE_INPUT_0>(&INPUT_0, PARAMS->count, PARAMS->element, PARAMS->reduction,
                           PARAMS->root);
