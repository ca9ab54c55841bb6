// NCCL's collectives by their definitions, between processes that share a file's memory.
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "emulator.h"

namespace {

enum { success, system_error = 2, invalid_argument = 4 };
enum { broadcast = -1, sum, max = 2, min, mean };
constexpr int most_ranks = 8;
constexpr size_t chunk_bytes = 1 << 16;

// It must be equal on all ranks.
struct Call {
  int64_t count, type, reduction, root;
  int64_t capture;  // NCCL requires graphs that the ranks have captured together.
};

struct Board {
  pthread_barrier_t barrier;
  std::atomic<bool> is_ready;
  Call calls[most_ranks];
  char data[most_ranks][chunk_bytes];
};

struct Communicator {
  Board* board;
  int rank, size;
  int64_t queued = 0;
};

struct UniqueId {
  char path[128];
};

template <class T> void combine(const Communicator& ranks, const Call& call, T* to, size_t count) {
  const auto of = [&](int rank) { return reinterpret_cast<const T*>(ranks.board->data[rank]); };
  for (size_t i = 0; i < count; i++) {
    T total = of(call.root)[i];
    for (int rank = 1; call.reduction != broadcast && rank < ranks.size; rank++)
      total = call.reduction == max   ? std::max(total, of(rank)[i])
              : call.reduction == min ? std::min(total, of(rank)[i])
                                      : total + of(rank)[i];
    to[i] = call.reduction == mean ? total / ranks.size : total;
  }
}

template <class T>
cudaError_t run(const Communicator& ranks, const Call& call, const void* from, void* to) {
  Board& board = *ranks.board;
  constexpr int64_t longest = chunk_bytes / sizeof(T);
  for (int64_t begin = 0; begin < call.count; begin += longest) {
    const size_t count = std::min(call.count - begin, longest);
    board.calls[ranks.rank] = call;
    memcpy(board.data[ranks.rank], static_cast<const T*>(from) + begin, count * sizeof(T));
    pthread_barrier_wait(&board.barrier);
    const bool are_equal = std::all_of(board.calls, board.calls + ranks.size, [&](Call& other) {
      return !memcmp(&other, &call, sizeof call);
    });
    if (are_equal) combine(ranks, call, static_cast<T*>(to) + begin, count);
    pthread_barrier_wait(&board.barrier);
    if (!are_equal)
      return emulator::refuse(cudaErrorLaunchFailure, "the ranks' calls of NCCL do not match");
  }
  return cudaSuccess;
}

int enqueue(Communicator* ranks, Call call, const void* from, void* to, cudaStream_t stream) {
  const auto typed = call.type == 2   ? run<int32_t>
                     : call.type == 3 ? run<uint32_t>
                     : call.type == 4 ? run<int64_t>
                     : call.type == 5 ? run<uint64_t>
                     : call.type == 7 ? run<float>
                     : call.type == 8 ? run<double>
                                      : nullptr;
  if (!typed || call.root >= ranks->size) return invalid_argument;
  call.capture = ranks->queued++;
  return emulator::enqueue(stream, [=] { return typed(*ranks, call, from, to); });
}

}  // namespace

extern "C" {

int ncclGetUniqueId(UniqueId* id) {
  strcpy(id->path, "/dev/shm/symgraph-emulator-XXXXXX");
  const int file = mkstemp(id->path);
  return file < 0 || ftruncate(file, sizeof(Board)) || close(file) ? system_error : success;
}

int ncclCommInitRank(void** made, int size, UniqueId id, int rank) {
  const int file = open(id.path, O_RDWR);
  void* memory = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (memory == MAP_FAILED || size > most_ranks) return system_error;
  Board& board = *static_cast<Board*>(memory);
  if (rank == 0) {
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&board.barrier, &shared, size);
    board.is_ready = true;
  }
  while (!board.is_ready) usleep(100);
  pthread_barrier_wait(&board.barrier);
  if (rank == 0) unlink(id.path);
  return *made = new Communicator{&board, rank, size}, success;
}

int ncclAllReduce(const void* from, void* to, size_t count, int type, int reduction, void* ranks,
                  cudaStream_t stream) {
  return enqueue((Communicator*)ranks, {int64_t(count), type, reduction}, from, to, stream);
}

int ncclBroadcast(const void* from, void* to, size_t count, int type, int root, void* ranks,
                  cudaStream_t stream) {
  return enqueue((Communicator*)ranks, {int64_t(count), type, broadcast, root}, from, to, stream);
}

int ncclGroupStart() { return success; }
int ncclGroupEnd() { return success; }
const char* ncclGetLastError(void*) { return "the emulated NCCL refuses this"; }
const char* ncclGetErrorString(int) { return ncclGetLastError(nullptr); }
}
