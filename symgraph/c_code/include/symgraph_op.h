// What the host sections of an op see. Every module includes it; docs/custom-ops.md explains it.
#pragma once

#include <stdarg.h>

#include <initializer_list>

#include "symgraph_common.h"

struct CUstream_st;

namespace sg {

// An input or output: dense, in C order, in the memory of the function's device.
struct Array {
  void* data;  // Null in the plan sections, where only shapes are known.
  const int64_t* shape;
  int rank;

  int64_t size() const {
    int64_t count = 1;
    for (int axis = 0; axis < rank; axis++) count *= shape[axis];
    return count;
  }
  template <class T> T* as() const { return static_cast<T*>(data); }
};

// The Python exception that an error becomes. The values are those of `sg_error_kind`.
enum ErrorKind : int {
  RuntimeError = 1,
  ValueError,
  TypeError,
  IndexError,
  OverflowError,
  MemoryError,
  NotImplementedError,
};

enum class Kernels { automatic, library, own };

// The arguments of `compile` that concern ops.
struct Options {
  bool allow_tf32;
  bool deterministic;
  Kernels kernels;
  size_t workspace_limit;  // In bytes. It is 0 when a plan is made again for lack of memory.
};

struct Dim3 {
  unsigned x, y, z;
  Dim3(int64_t x = 1, int64_t y = 1, int64_t z = 1) : x(x), y(y), z(z) {}
};

// The geometry of a kernel launch. An empty grid launches nothing.
struct Grid {
  Dim3 blocks, threads;
  size_t shared_bytes = 0;
};

enum class Preparation { ready, failed, unsuited };

// The ways to run a node. See `prepare_fastest`.
struct Candidates {
  const char* problem;
  int count;
  bool carries_over;
  Preparation (*prepare)(void* context, int candidate);
  void* context;
};

// Work on the items from 0 to `count`. See `parallel_for`.
struct Job {
  int64_t count;
  double cycles;
  void (*work)(const void* context, int64_t begin, int64_t end, int thread);
  const void* context;
};

// The runtime, as it serves the node that this thread is running. Use the functions below.
struct Services {
  virtual void set_error(ErrorKind kind, const char* format, va_list values) = 0;
  virtual Fault fault(ErrorKind kind, const char* format) = 0;
  virtual Options options() = 0;
  virtual void request_workspace(size_t bytes) = 0;
  virtual void* workspace() = 0;
  virtual void* resource(const char* name, void* (*create)()) = 0;
  virtual CUstream_st* stream() = 0;
  virtual int launch(const char* kernel, const Grid& grid, void** arguments) = 0;
  virtual Preparation prepare_fastest(const Candidates& candidates) = 0;
  virtual int allocate(const Array& output, size_t itemsize, int rank, const int64_t* shape,
                       void** data) = 0;
  virtual const Array* held_output(const Array& handle) = 0;
  virtual int call_back(int number) = 0;
  virtual const void* ranks() = 0;
  virtual int threads_for(int64_t, double) { return 1; }
  virtual void run(const Job& job) {
    if (job.count > 0) job.work(job.context, 0, job.count, 0);
  }
};
inline Services* services;

// Sets the call's error, formatted as by printf, and returns 1. Not for use in other threads.
__attribute__((format(printf, 2, 3))) inline int error(ErrorKind kind, const char* format, ...) {
  va_list values;
  va_start(values, format);
  services->set_error(kind, format, values);
  va_end(values);
  return 1;
}

// A handle for kernels and parallel loops to fail with. `format` may hold two "%lld".
inline Fault fault(ErrorKind kind, const char* format) { return services->fault(kind, format); }

inline Options options() { return services->options(); }

// In `init_code_plan`: reserves scratch memory on the device, aligned to 256 bytes.
inline void request_workspace(size_t bytes) { services->request_workspace(bytes); }

// In the step: that memory. Its contents are undefined, and do not outlive the node's step.
inline void* workspace() { return services->workspace(); }

// In the step, for an output with None among the sizes from `infer`: gives it its whole shape, and
// sets `*data` to its memory on the device. Of `output` itself, use nothing. Returns 0 or 1.
template <class T>
[[nodiscard]] int allocate(const Array& output, int rank, const int64_t* shape, T** data) {
  void* memory = nullptr;
  const int status = services->allocate(output, sizeof(T), rank, shape, &memory);
  return *data = static_cast<T*>(memory), status;
}
template <class T>
[[nodiscard]] int allocate(const Array& output, std::initializer_list<int64_t> shape, T** data) {
  return allocate(output, shape.size(), shape.begin(), data);
}

// Calls `work(begin, end, thread)` for ranges that together hold each item below `count` once, on
// as many of the CPU's threads as pay for a job of roughly so many `cycles`. Ranges differ from
// call to call. `work` must not throw, and of the functions here it may use only this one and the
// next.
template <class Work> void parallel_for(int64_t count, double cycles, const Work& work) {
  const auto call = [](const void* context, int64_t begin, int64_t end, int thread) {
    (*static_cast<const Work*>(context))(begin, end, thread);
  };
  services->run({count, cycles, call, &work});
}

// `thread` is below this number, by which a plan can size each thread's scratch memory.
inline int threads_for(int64_t count, double cycles) {
  return services->threads_for(count, cycles);
}

// In `init_code_plan`, on a GPU: sets the plan up for the fastest of `count` ways to run the node.
// `prepare(i)` sets it up for way i, workspace included. For a node's first sizes, each way is
// timed by running the step on zeros, and the cache keeps the winner under `problem`: a text with
// all that matters besides the sizes, the options and the GPU. Later sizes take the same way if it
// `carries_over`. Otherwise, and with `deterministic`, the first way that suits is taken.
template <class Prepare>
Preparation prepare_fastest(const char* problem, int count, bool carries_over, Prepare prepare) {
  const auto call = [](void* context, int i) { return (*static_cast<Prepare*>(context))(i); };
  return services->prepare_fastest({problem, count, carries_over, call, &prepare});
}

// An object that all functions on this device share, made on first use and never freed.
// `create` returns null after setting an error.
inline void* resource(const char* name, void* (*create)()) {
  return services->resource(name, create);
}

// The CUDA stream to queue work on. It differs between steps, so do not keep it.
inline CUstream_st* stream() { return services->stream(); }

// What `KERNEL(name)` gives: call it with a grid and the kernel's arguments. Returns 0 or 1.
template <class Signature> struct Launcher;
template <class... Parameters> struct Launcher<void(Parameters...)> {
  const char* kernel;

  [[nodiscard]] int operator()(const Grid& grid, Parameters... arguments) const {
    void* addresses[] = {(void*)&arguments..., nullptr};
    return services->launch(kernel, grid, addresses);
  }
};

// A grid for a loop over `count` items in steps of `gridDim.x * blockDim.x`.
inline Grid grid_for(int64_t count, int threads = 256) {
  const int64_t blocks = (count + threads - 1) / threads, most = 1 << 20;
  return {blocks < most ? blocks : most, threads};
}

}  // namespace sg
