// The C interface of symgraph.h. This file is the whole runtime: build it as it is for the CPU,
// or with SG_CUDA defined.
// clang-format off
#ifdef SG_CUDA
#include "cuda_device.h"
#include "cuda_runner.h"
#else
#include "cpu_device.h"
#include "cpu_runner.h"
#endif
#include "function.h"
// clang-format on

struct sg_function : sg::Function {
  using Function::Function;
};

namespace {

thread_local std::string last_message;
thread_local sg_error last_error;

int report(const sg::Error& error) {
  last_message = error.message;
  last_error = {error.kind, last_message.c_str(), error.first_failed_call, error.last_failed_call};
  return 1;
}

// Does some work with a device, and turns an exception into a status.
template <class Work> int with(sg::Device& device, Work work) {
  try {
    const sg::Device::Use use(device);
    work(device);
    return 0;
  } catch (const sg::Error& error) {
    return report(error);
  } catch (const std::bad_alloc&) {
    return report({sg::MemoryError, "the host is out of memory"});
  } catch (const std::exception& error) {
    return report({sg::RuntimeError, error.what()});
  }
}
template <class Work> int with(int ordinal, Work work) { return with(sg::Device::get(ordinal), work); }

}  // namespace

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

int sg_call(sg_function* function, const sg_array* arguments, sg_array* results, uint64_t* call) {
  return with(function->device(), [&](auto&) {
    const uint64_t number = function->call(arguments, results);
    if (call) *call = number;
  });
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

int sg_synchronize(int device) {
  return with(device, [](auto& on) { on.synchronize(); });
}

int sg_check_faults(int device) {
  return with(device, [](auto& on) { on.check_faults(); });
}

int sg_wait_for_all_streams(int device) {
  return with(device, [](auto& on) { on.wait_for_all_streams(); });
}

int sg_compute_stream(int device, void** stream) {
  return with(device, [&](auto& on) { *stream = on.compute_stream(); });
}

int sg_order_streams(int device, void* waiting, void* awaited) {
  return with(device, [&](auto& on) { on.order_streams(waiting, awaited); });
}

int sg_mark(int device, void* stream, void** mark) {
  return with(device, [&](auto& on) { *mark = on.mark(stream); });
}

int sg_is_reached(int device, void* mark) {
  bool is_reached = true;
  with(device, [&](auto& on) { is_reached = on.is_reached(mark); });
  return is_reached;
}
