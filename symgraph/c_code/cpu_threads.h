// How many OpenMP threads a job is worth, also where OpenMP is absent.
#pragma once

#include <stdint.h>
#ifdef _OPENMP
#include <omp.h>
#endif

namespace sg::nn {

#ifdef _OPENMP
inline int this_thread() { return omp_get_thread_num(); }
inline int available_threads() { return omp_get_max_threads(); }
#else
inline int this_thread() { return 0; }
inline int available_threads() { return 1; }
#endif

// `cycles` is a rough cost of the whole job. A smaller team than the last one would make OpenMP
// end threads and start them again, so it is all or one.
inline int threads_for(int64_t tasks, double cycles) {
  return tasks > 1 && cycles > 50e3 ? available_threads() : 1;
}

}  // namespace sg::nn
