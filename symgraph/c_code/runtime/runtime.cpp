// The C interface of symgraph.h. This file includes the whole runtime: build it as it is for the
// CPU, or with SG_CUDA defined.
// clang-format off
#ifdef SG_CUDA
#include "cuda_device.h"
#include "cuda_runner.h"
#else
#include "cpu_device.h"
#include "cpu_runner.h"
#endif
#include "function.h"
#include "status.h"
#ifdef SG_CUDA
#include "streams.cpp"
#endif
// clang-format on

struct sg_function : sg::Function {
  using Function::Function;
};

const sg_error* sg_last_error() { return &last_error; }

int sg_open(const char* folder, const sg_options* given, sg_function** function) {
  const sg_options options = given ? *given : sg_options{};
  return with(options.device, [&](auto&) { *function = new sg_function(folder, options); });
}

void sg_close(sg_function* function) {
  if (function) with(function->device(), [&](auto&) { delete function; });
}

int sg_bind(sg_function* function, int index, void* data) {
  return with(function->device(), [&](auto&) { function->bind(index, data); });
}

void sg_join(sg_function* function, sg_ranks* ranks) { function->join(ranks); }

int sg_call(sg_function* function, const sg_array* arguments, sg_array* results, uint64_t* call) {
  return sg_call_unlocking(function, arguments, results, call, nullptr, nullptr);
}

int sg_call_unlocking(sg_function* function, const sg_array* arguments, sg_array* results,
                      uint64_t* call, void (*unlock)(void*), void* lock) {
  sg::CallersLock callers_lock{unlock, lock};
  if (sg::Device::is_gpu) callers_lock.release();  // Even a launch waits if the queue is full.
  return with(function->device(), [&](auto&) {
    const uint64_t number = function->call(arguments, results, callers_lock);
    if (call) *call = number;
  });
}

int sg_profile(sg_function* function, const sg_array* arguments, sg_timings* timings) {
  return with(function->device(), [&](auto&) { *timings = function->profile(arguments); });
}

void sg_get_statistics(sg_function* function, sg_statistics* statistics) {
  *statistics = function->statistics();
}

int sg_allocate(int device, size_t bytes, void** data) {
  return with(device, [&](auto& on) { *data = on.allocate(bytes); });
}

void sg_release(int device, void* data) { sg::Device::get(device).release(data); }

int sg_upload(int device, void* destination, const void* source, size_t bytes) {
  return with(device, [&](auto& on) { on.upload(destination, source, bytes); });
}

int sg_download(int device, void* destination, const void* source, size_t bytes) {
  return with(device, [&](auto& on) { on.download(destination, source, bytes); });
}

int sg_allocate_output(int device, const void* handle, size_t itemsize, int rank,
                       const int64_t* shape, void** data) {
  return with(device,
              [&](auto&) { *data = sg::Instance::allocate_output(handle, itemsize, rank, shape); });
}

int sg_synchronize(int device) {
  return with(device, [](auto& on) { on.synchronize(); });
}

int sg_check_call(int device, uint64_t call) {
  return with<sg::Device&>(device, [&](auto& on) { on.check_call(call); });
}

int sg_compute_stream(int device, void** stream) {
  return with(device, [&](auto& on) { *stream = on.compute_stream(); });
}
