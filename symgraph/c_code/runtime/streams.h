// Streams, events and uploads beside the compute stream, for the Python package. Only the CUDA
// runtime has them, and they are no public interface. They do not wait for other threads' calls.
#pragma once

#include "symgraph.h"

#pragma GCC visibility push(default)
extern "C" {

// BEGIN DECLARATIONS, which Python reads too.
int sg_create_stream(int device, void** stream);
int sg_destroy_stream(int device, void* stream);

// An event after the work queued on `stream` by now.
int sg_record_event(int device, void* stream, void** event);
int sg_destroy_event(int device, void* event);
int sg_query_event(int device, void* event, int* is_reached);
int sg_host_awaits_event(int device, void* event);
int sg_stream_awaits_event(int device, void* stream, void* event);

int sg_allocate_pinned(int device, size_t bytes, void** data);
int sg_release_pinned(int device, void* data, size_t bytes);
// Queues a copy of pinned memory into new memory on the device, which sg_release takes back.
int sg_start_upload(int device, void* stream, const void* pinned, size_t bytes, void** data);

// These two do wait for other threads' calls.
// As sg_synchronize, but returns at once if no queued call is able to find a fault.
int sg_check_faults(int device);
// Waits for the work on all of the device's streams, also those of other libraries.
int sg_wait_for_all_streams(int device);
// END DECLARATIONS
}
#pragma GCC visibility pop
