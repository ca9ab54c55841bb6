// Linked into a module whose sections use OpenMP.
#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>

// A child would wait for ever on the threads that it has not inherited.
static const int sg_pauses_for_forks =
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
#endif
