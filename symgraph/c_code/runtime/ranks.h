// This process's link to the other ranks. The Python package fills it in, so nothing here needs
// the headers of MPI or NCCL. It is no public interface.
#pragma once

#include <sched.h>
#include <time.h>

#include "symgraph.h"

#pragma GCC visibility push(default)
extern "C" {

// BEGIN DECLARATIONS, which Python reads too.
// One of MPI's handles: an int in MPICH, and a pointer in Open MPI. Both pass in one register.
typedef uintptr_t sg_handle;

// How far the call in progress has come.
enum { SG_UNDECIDED, SG_AGREED, SG_DISAGREED };

typedef struct {
  int rank, size;
  int threads;  // This rank's share of the processors.
  int outcome;
  uint64_t function;  // A digest of the one that is being called.
  uint64_t captures;  // Those that the ranks have made together.

  sg_handle mpi, mpi_elements[9], mpi_reductions[5];  // The arrays go by NCCL's numbers.
  int (*MPI_Iallreduce)(const void*, void*, int, sg_handle, sg_handle, sg_handle, sg_handle*);
  int (*MPI_Ibcast)(void*, int, sg_handle, int, sg_handle, sg_handle*);
  int (*MPI_Test)(sg_handle*, int*, void*);

  void* nccl;
  int (*ncclAllReduce)(const void*, void*, size_t, int, int, void*, void*);
  int (*ncclBroadcast)(const void*, void*, size_t, int, int, void*, void*);
  int (*ncclGroupStart)(void);
  int (*ncclGroupEnd)(void);
  const char* (*ncclGetLastError)(void*);
} sg_ranks;

// Gives a function with collectives the link, which must outlive it.
void sg_join(sg_function* function, sg_ranks* ranks);
// END DECLARATIONS
}
#pragma GCC visibility pop

namespace sg::nccl {
constexpr int int64 = 4, max = 2, mean = 4;
}

namespace sg {

// MPI's own waiting spins, and so would keep a rank on the same processor from arriving. With
// `may_sleep`, a long wait costs no processor time, but no data moves meanwhile either.
inline void await(const sg_ranks& ranks, sg_handle request, bool may_sleep) {
  constexpr int spins = 64, yields = 4096;
  constexpr timespec nap = {0, 50'000};
  int64_t status[8];
  for (int is_done = 0, tries = 0; ranks.MPI_Test(&request, &is_done, status), !is_done;) {
    if (tries < yields) tries++;
    if (tries == yields && may_sleep) nanosleep(&nap, nullptr);
    else if (tries > spins) sched_yield();
  }
}

}  // namespace sg
