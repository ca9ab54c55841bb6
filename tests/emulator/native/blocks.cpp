// Runs a kernel's blocks one after another, and a block's threads as fibers.
//
// The first thread that can run always does, so it gets as far ahead as its barriers allow.
// A thread that ends hands its stack to the next, so only waiting costs a switch.
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdarg>
#include <cstring>
#include <vector>

#include "emulator.h"

namespace emulator {

constexpr size_t margin_bytes = 1024;  // Watched for writes, after the dynamic shared memory.

Index thread_index, block_index, block_size, grid_size;
unsigned lane;
alignas(1024) unsigned char dynamic_shared[most_shared_bytes + margin_bytes];

namespace {

constexpr size_t stack_bytes = 256 << 10;

struct Thread {
  Index index;
  bool has_started;
  const char* waits_in;  // The warp function, or null.
  unsigned mask;
  unsigned long long met[32];
  jmp_buf context;
};

struct Warp {
  unsigned ready, waiting;  // A bit for each lane.
  unsigned long long offered[32];
};

Thread threads[1024];
Warp warps[32];
unsigned thread_count, warp_count, current, ended;
unsigned first_ready_warp;  // Between barriers a thread wakes only its own warp, so this moves on.
struct {
  unsigned arrived;
  int line, votes, result;
} barrier;
std::vector<void*> shared_variables;
size_t shared_bytes;

const Launch* launch;  // Null between launches.
void** arguments;
bool is_reversed;
jmp_buf launcher;
char failure[512];

struct Idle {
  jmp_buf context;
};
std::vector<Idle*> idle_fibers;  // Each waits on its own stack.
std::vector<void*> stacks;
size_t stacks_in_use;

void make_all_ready() {
  first_ready_warp = is_reversed ? warp_count - 1 : 0;
  for (unsigned warp = 0; warp < warp_count; warp++)
    warps[warp].ready = ~0u >> (32 - std::min(32u, thread_count - 32 * warp));
}

// Makes the first ready thread the current one. Returns false if the block has ended.
bool choose_thread() {
  if (ended == thread_count) return false;
  for (unsigned& warp = first_ready_warp; warp < warp_count; warp += is_reversed ? -1 : 1) {
    unsigned& ready = warps[warp].ready;
    if (!ready) continue;
    lane = is_reversed ? 31 - __builtin_clz(ready) : __builtin_ctz(ready);
    ready &= ~(1u << lane);
    thread_index = threads[current = 32 * warp + lane].index;
    return true;
  }
  for (const Thread& thread : threads)
    if (&thread < threads + thread_count && thread.waits_in) {
      thread_index = thread.index;
      fail("the mask %#x of %s names a thread that never arrives", thread.mask, thread.waits_in);
    }
  fail("only %u of %u threads reach the barrier on line %d", barrier.arrived, thread_count,
       barrier.line);
}

void run_fiber() {
  for (Idle self;;) {
    threads[current].has_started = true;
    launch->entry->run(arguments);
    ended++;
    const bool has_next = choose_thread();
    if (has_next && !threads[current].has_started) continue;
    idle_fibers.push_back(&self);
    if (!_setjmp(self.context)) _longjmp(has_next ? threads[current].context : launcher, 1);
  }
}

[[noreturn]] void enter_current_thread() {
  if (threads[current].has_started) _longjmp(threads[current].context, 1);
  if (!idle_fibers.empty()) {
    Idle* fiber = idle_fibers.back();
    idle_fibers.pop_back();
    _longjmp(fiber->context, 1);
  }
  if (stacks_in_use == stacks.size()) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    stacks.push_back(mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE, flags, -1, 0));
    mprotect(stacks.back(), 1, PROT_NONE);
  }
  ucontext_t fiber;
  getcontext(&fiber);
  // Stacks that all ended at a page's edge would compete for the same cache lines.
  fiber.uc_stack = {stacks[stacks_in_use], 0, stack_bytes - stacks_in_use % 64 * 448};
  stacks_in_use++;
  makecontext(&fiber, run_fiber, 0);
  setcontext(&fiber);
  abort();
}

void wait() {
  if (_setjmp(threads[current].context)) return;
  choose_thread();
  enter_current_thread();
}

void run_block() {
  for (unsigned thread = 0; thread < thread_count; thread++)
    threads[thread].has_started = false, threads[thread].waits_in = nullptr;
  for (Warp& warp : warps) warp.waiting = 0;
  make_all_ready();
  barrier = {}, ended = 0;
  shared_variables.clear(), shared_bytes = launch->dynamic_bytes;
  unsigned char* margin = dynamic_shared + launch->dynamic_bytes;
  memset(dynamic_shared, poison, launch->dynamic_bytes + margin_bytes);
  choose_thread();
  if (!_setjmp(launcher)) enter_current_thread();
  if (!*failure && std::count(margin, margin + margin_bytes, poison) != margin_bytes)
    strcpy(failure, "a write beyond the dynamic shared memory");
}

void on_signal(int signal, siginfo_t* details, void*) {
  if (signal == SIGFPE) fail("an integer division by zero");
  fail("an illegal access at %p", details->si_addr);
}

struct SourceLine {
  const char* file;
  unsigned line;
};

}  // namespace

void fail(const char* format, ...) {
  va_list values;
  va_start(values, format);
  const int length = vsnprintf(failure, sizeof failure / 2, format, values);
  va_end(values);
  sprintf(failure + std::min<int>(length, sizeof failure / 2 - 1),
          ", in thread (%u, %u, %u) of block (%u, %u, %u)", thread_index.x, thread_index.y,
          thread_index.z, block_index.x, block_index.y, block_index.z);
  idle_fibers.clear(), stacks_in_use = 0;
  _longjmp(launcher, 1);
}

bool share(void* data, unsigned long bytes) {
  if (!launch || std::count(shared_variables.begin(), shared_variables.end(), data)) return true;
  shared_variables.push_back(memset(data, poison, bytes));
  shared_bytes += bytes;
  if (shared_bytes > launch->shared_limit ||
      shared_bytes - launch->dynamic_bytes > default_shared_bytes)
    fail("%zu bytes of shared memory are too many", shared_bytes);
  return true;
}

int meet_block(int line, bool vote) {
  if (barrier.arrived && barrier.line != line)
    fail("threads wait at different barriers, on lines %d and %d", barrier.line, line);
  barrier.line = line, barrier.votes += vote;
  if (++barrier.arrived == thread_count) barrier = {0, 0, 0, barrier.votes}, make_all_ready();
  wait();
  return barrier.result;
}

const unsigned long long* meet_lanes(const char* function, unsigned mask,
                                     unsigned long long value) {
  if (!(mask >> lane & 1)) fail("the mask %#x of %s leaves out its caller", mask, function);
  Warp& warp = warps[current / 32];
  Thread* lanes = threads + current / 32 * 32;
  lanes[lane].waits_in = function, lanes[lane].mask = mask;
  warp.offered[lane] = value, warp.waiting |= 1u << lane;
  bool have_met = (warp.waiting & mask) == mask;
  for (int other = 0; have_met && other < 32; other++)
    have_met = !(mask >> other & 1) ||
               (lanes[other].mask == mask && !strcmp(lanes[other].waits_in, function));
  if (have_met) {
    unsigned long long met[32];
    for (int other = 0; other < 32; other++)
      met[other] = mask >> other & 1 ? warp.offered[other] : ~0ull;
    for (int other = 0; other < 32; other++)
      if (mask >> other & 1)
        lanes[other].waits_in = nullptr, memcpy(lanes[other].met, met, sizeof met);
    warp.waiting &= ~mask, warp.ready |= mask;
  }
  wait();
  return threads[current].met;
}

std::string run_blocks(const Launch& given, void** given_arguments) {
  const char* order = getenv("EMULATOR_ORDER");
  is_reversed = order && !strcmp(order, "reversed");
  launch = &given, arguments = given_arguments, *failure = 0;
  const auto [width, height, depth] =
      block_size = {given.threads.x, given.threads.y, given.threads.z};
  const auto [columns, rows, layers] = grid_size = {given.blocks.x, given.blocks.y, given.blocks.z};
  thread_count = width * height * depth, warp_count = (thread_count + 31) / 32;
  for (unsigned thread = 0; thread < thread_count; thread++)
    threads[thread].index = {thread % width, thread / width % height, thread / width / height};

  struct sigaction ours = {}, on_access, on_division;
  ours.sa_sigaction = on_signal, ours.sa_flags = SA_SIGINFO | SA_NODEFER;
  sigaction(SIGSEGV, &ours, &on_access), sigaction(SIGFPE, &ours, &on_division);
  const size_t count = size_t(columns) * rows * layers;
  for (size_t done = 0; done < count && !*failure; done++) {
    const size_t block = is_reversed ? count - 1 - done : done;
    block_index = {unsigned(block % columns), unsigned(block / columns % rows),
                   unsigned(block / columns / rows)};
    run_block();
  }
  sigaction(SIGSEGV, &on_access, nullptr), sigaction(SIGFPE, &on_division, nullptr);
  launch = nullptr;
  return find_overrun() && !*failure ? "a write beyond an allocation" : failure;
}

// Called by the checks that -fsanitize adds to kernels.
extern "C" void __ubsan_handle_type_mismatch_v1(const void* check, void* address) {
  const auto [file, line] = *static_cast<const SourceLine*>(check);
  fail("a misaligned access at %p (%s:%u)", address, file, line);
}

extern "C" void __ubsan_handle_out_of_bounds(const void* check, long index) {
  const auto [file, line] = *static_cast<const SourceLine*>(check);
  fail("the index %ld is outside its array (%s:%u)", index, file, line);
}

}  // namespace emulator
