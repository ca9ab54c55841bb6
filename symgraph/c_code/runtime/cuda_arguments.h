// Brings the arguments of a call into the GPU's memory, aligned for the widest loads.
#pragma once

#include "instance.h"

namespace sg {

class Arguments {
 public:
  explicit Arguments(Instance& instance) : instance_(instance), device_(instance.device) {}

  void accept(const sg_array* arguments) {
    uploads_.clear();
    size_t total = 0;
    for (const Argument& argument : instance_.program.arguments) {
      const sg_array& given = *arguments++;
      if (argument.buffer < 0) continue;
      void*& address = instance_.frame.addresses[argument.buffer];
      const size_t bytes = instance_.bytes_of(argument.buffer);
      if (given.on_device) {
        address =
            uintptr_t(given.data) % widest_load ? aligned_copy(given.data, bytes) : given.data;
      } else if (separates_buffers) {
        device_.upload(address = borrow(bytes), given.data, bytes);
      } else {
        uploads_.push_back({&address, static_cast<const char*>(given.data), total, bytes});
        total += aligned(bytes);
      }
    }
    if (!uploads_.empty()) upload_together(total);
  }

  // Once the call's steps are queued, later work may have their memory.
  void release() {
    for (void* data : borrowed_) device_.release(data);
    borrowed_.clear();
  }

 private:
  static constexpr size_t widest_load = 16;
  // Between these sizes, an upload runs beside the previous call. A smaller one is not worth the
  // events, and a larger one not the memory of a second block.
  static constexpr size_t least_overlapped = 32 << 10, most_overlapped = 64 << 20;

  struct Upload {
    void** address;
    const char* source;
    size_t offset, bytes;
  };

  void* borrow(size_t bytes) { return borrowed_.emplace_back(device_.allocate(bytes)); }

  void* aligned_copy(const void* data, size_t bytes) {
    void* copy = borrow(bytes);
    if (bytes)
      SG_REQUIRE(
          cudaMemcpyAsync(copy, data, bytes, cudaMemcpyDeviceToDevice, device_.compute_stream()));
    return copy;
  }

  void upload_together(size_t total) {
    const bool overlaps = least_overlapped <= total && total <= most_overlapped;
    const cudaStream_t stream = overlaps ? device_.copy_stream : device_.compute_stream();
    char* block = static_cast<char*>(
        overlaps ? borrowed_.emplace_back(device_.transfers.allocate(total, stream, 2))
                 : borrow(total));
    for (const Upload& upload : uploads_) *upload.address = block + upload.offset;

    cudaEvent_t sent = nullptr;
    for (size_t begin = 0; begin < total; begin += Staging::chunk) {
      const size_t end = std::min(total, begin + Staging::chunk);
      sent = device_.staging.send(block + begin, end - begin, stream,
                                  [&](char* pinned) { gather(pinned, begin, end); });
    }
    if (overlaps) SG_REQUIRE(cudaStreamWaitEvent(device_.compute_stream(), sent));
  }

  // Writes what belongs between two offsets of the block.
  void gather(char* pinned, size_t begin, size_t end) const {
    for (const Upload& upload : uploads_) {
      const size_t from = std::max(begin, upload.offset);
      const size_t to = std::min(end, upload.offset + upload.bytes);
      if (from < to) memcpy(pinned + from - begin, upload.source + from - upload.offset, to - from);
    }
  }

  Instance& instance_;
  Device& device_;
  std::vector<Upload> uploads_;
  std::vector<void*> borrowed_;
};

}  // namespace sg
