#include "streams.h"

#include "cuda_device.h"
#include "status.h"

namespace {

using sg::require;

template <class Work> int beside_steps(int device, Work work) {
  return with<sg::Device::Current>(device, work);
}

}  // namespace

int sg_create_stream(int device, void** stream) {
  return beside_steps(device, [&](auto&) {
    SG_REQUIRE(cudaStreamCreateWithFlags((cudaStream_t*)stream, cudaStreamNonBlocking));
  });
}

int sg_destroy_stream(int device, void* stream) {
  return beside_steps(device, [&](auto&) { SG_REQUIRE(cudaStreamDestroy(cudaStream_t(stream))); });
}

int sg_record_event(int device, void* stream, void** event) {
  return beside_steps(device, [&](auto&) {
    SG_REQUIRE(cudaEventCreateWithFlags((cudaEvent_t*)event, cudaEventDisableTiming));
    SG_REQUIRE(cudaEventRecord(cudaEvent_t(*event), cudaStream_t(stream)));
  });
}

int sg_destroy_event(int device, void* event) {
  return beside_steps(device, [&](auto&) { SG_REQUIRE(cudaEventDestroy(cudaEvent_t(event))); });
}

int sg_query_event(int device, void* event, int* is_reached) {
  return beside_steps(device, [&](auto&) {
    *is_reached = cudaEventQuery(cudaEvent_t(event)) != cudaErrorNotReady;
  });
}

int sg_host_awaits_event(int device, void* event) {
  return beside_steps(device, [&](auto&) { SG_REQUIRE(cudaEventSynchronize(cudaEvent_t(event))); });
}

int sg_stream_awaits_event(int device, void* stream, void* event) {
  return beside_steps(device, [&](auto&) {
    SG_REQUIRE(cudaStreamWaitEvent(cudaStream_t(stream), cudaEvent_t(event)));
  });
}

int sg_allocate_pinned(int device, size_t bytes, void** data) {
  return beside_steps(device, [&](auto& on) { *data = on.pinned.allocate(bytes); });
}

int sg_release_pinned(int device, void* data, size_t bytes) {
  return beside_steps(device, [&](auto& on) { on.pinned.release(data, bytes); });
}

int sg_start_upload(int device, void* stream, const void* pinned, size_t bytes, void** data) {
  return beside_steps(device, [&](auto& on) {
    *data = on.transfers.allocate(bytes, cudaStream_t(stream));
    SG_REQUIRE(cudaMemcpyAsync(*data, pinned, bytes, cudaMemcpyHostToDevice, cudaStream_t(stream)));
  });
}

int sg_check_faults(int device) {
  return with(device, [](auto& on) { on.check_faults(); });
}

int sg_wait_for_all_streams(int device) {
  return with(device, [](auto&) { SG_REQUIRE(cudaDeviceSynchronize()); });
}
