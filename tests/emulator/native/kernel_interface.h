// What compiled kernels and the emulator's library know of each other.
#pragma once

namespace emulator {

struct Index {
  unsigned x, y, z;
};

// Exported as `entry_NAME` for each kernel.
struct Entry {
  void (*run)(void** arguments);
  const unsigned* parameter_bytes;  // Ends with 0.
  unsigned most_threads;
};

constexpr unsigned char poison = 0xff;  // NaN in every float type.

// The running thread.
extern Index thread_index, block_index, block_size, grid_size;
extern unsigned lane;
extern unsigned char dynamic_shared[];

// Declares a static `__shared__` variable. A block's first thread to do so poisons it.
bool share(void* data, unsigned long bytes);

// Waits for the block's threads, and returns how many of them voted.
int meet_block(int line, bool vote);

// Waits for the lanes in `mask`, and returns the value of each lane: poison for the others.
const unsigned long long* meet_lanes(const char* function, unsigned mask, unsigned long long value);

// Abandons the launch, which returns an error with this message.
[[noreturn]] void fail(const char* format, ...);

}  // namespace emulator
