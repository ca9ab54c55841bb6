// The threads that all of a process's CPU functions share.
//
// The caller works too, and takes over whatever another thread has not begun. So where other
// programs or libraries keep the cores busy, a job never waits for a thread to be scheduled, as it
// would at the end of an OpenMP region.
#pragma once

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <vector>

#include "symgraph_op.h"

namespace sg {

// What the caller and one worker tell each other.
class Mailbox {
 public:
  // The caller's side. After `withdraw`, the worker has finished the job or will not begin it.
  void offer() {
    if (state_.exchange(OFFERED) == ASLEEP) wake();
  }
  void withdraw() {
    if (!change(OFFERED, IDLE)) wait_while(WORKING, AWAITED);
  }

  // The worker's side.
  void accept() {
    while (!change(OFFERED, WORKING)) wait_while(IDLE, ASLEEP);
  }
  void finish() {
    if (state_.exchange(IDLE) == AWAITED) wake();
  }

  void reset() { state_ = IDLE; }

 private:
  enum State : int { IDLE, ASLEEP, OFFERED, WORKING, AWAITED };

  // Long enough to bridge the steps between two jobs, and too short to hold up a call to NumPy.
  static constexpr int64_t spinning_nanoseconds = 200'000;

  bool change(State from, State to) { return state_.compare_exchange_strong(from, to); }
  void wake() { syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 1); }

  void wait_while(State state, State sleeping) {
    for (const int64_t end = now() + spinning_nanoseconds; now() < end;)
      for (int look = 0; look < 32; look++, relax())
        if (state_ != state) return;
    if (!change(state, sleeping)) return;
    while (state_ == sleeping) syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, sleeping, nullptr);
  }

  static int64_t now() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1'000'000'000 + time.tv_nsec;
  }

  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

  std::atomic<State> state_{IDLE};
};

class ThreadPool {
 public:
  static ThreadPool& get() {
    static ThreadPool& pool = *new ThreadPool;
    return pool;
  }

  int threads_for(int64_t count, double cycles) const {
    if (count < 2 || cycles < 2 * cycles_for_a_thread) return 1;
    return std::min({double(most_), double(count), cycles / cycles_for_a_thread});
  }

  // From now on, jobs take no more threads than this, unless it is 0.
  void limit(int threads) {
    if (threads && threads < most_) most_ = threads;
  }

  // While the pool is busy, the job runs on the calling thread alone.
  void run(const Job& job) {
    const int wanted = threads_for(job.count, job.cycles);
    if (wanted > 1 && !is_busy_.exchange(true)) {
      share_out(job, started(wanted));
      is_busy_.store(false, std::memory_order_release);
    } else if (job.count > 0) {
      job.work(job.context, 0, job.count, 0);
    }
  }

 private:
  static constexpr double cycles_for_a_thread = 12e3, cycles_for_a_chunk = 4e3;
  static constexpr int most_chunks_for_a_thread = 32, most_threads = 1024;

  // Each thread has a share of the job. It is the same from one job to the next, so that a thread
  // finds in its cache what it wrote before.
  struct Member {
    alignas(64) Mailbox mailbox;
    alignas(64) std::atomic<int64_t> next;
    int64_t end;
  };

  // Those that the process may run on. A thread that calls may be held to fewer.
  struct Processors {
    cpu_set_t set[8] = {};
    const bool are_known = !sched_getaffinity(getpid(), sizeof set, set);

    int count() const { return are_known ? CPU_COUNT_S(sizeof set, set) : 1; }
  };

  ThreadPool() {
    pthread_atfork(nullptr, nullptr, [] { get().forget_workers(); });
  }

  // 0 if the user has not chosen.
  static int chosen_threads() {
    const char* setting = getenv("OMP_NUM_THREADS");
    return std::clamp<long>(setting ? strtol(setting, nullptr, 10) : 0, 0, most_threads);
  }

  // The child of a fork has only the thread that called it.
  void forget_workers() {
    for (Member& member : members_) member.mailbox.reset();
    running_ = 1, can_grow_ = true, is_busy_ = false;
  }

  // Starts workers as far as the system lets it. Returns how many of those threads there are.
  int started(int wanted) {
    if (running_ >= wanted || !can_grow_) return std::min(running_, wanted);
    const Processors processors;
    const int allowed = chosen_ ? wanted : std::min(wanted, processors.count());
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);  // Signals are for the program's own threads.
    for (pthread_t thread; running_ < allowed; running_++) {
      if (pthread_create(&thread, nullptr, serve, &members_[running_])) break;
      if (processors.are_known)
        pthread_setaffinity_np(thread, sizeof processors.set, processors.set);
      pthread_setname_np(thread, "symgraph");
      pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    can_grow_ = running_ == wanted;
    return running_;
  }

  static void* serve(void* given) {
    ThreadPool& pool = get();
    for (Member& member = *static_cast<Member*>(given);; member.mailbox.finish()) {
      member.mailbox.accept();
      pool.work(&member - pool.members_.data());
    }
  }

  void share_out(const Job& job, int team) {
    const int64_t share = job.count / team, rest = job.count % team;
    job_ = job, team_ = team;
    chunk_ = std::max<int64_t>(job.count * (cycles_for_a_chunk / job.cycles),
                               (share - 1) / most_chunks_for_a_thread + 1);
    int64_t begin = 0;
    for (int thread = 0; thread < team; thread++) {
      members_[thread].next.store(begin, std::memory_order_relaxed);
      members_[thread].end = begin += share + (thread < rest);
    }
    for (int thread = 1; thread < team; thread++) members_[thread].mailbox.offer();
    work(0);
    for (int thread = 1; thread < team; thread++) members_[thread].mailbox.withdraw();
  }

  // Takes chunks of this thread's share, and then of the others'.
  void work(int thread) noexcept {
    for (int offset = 0; offset < team_; offset++) {
      Member& owner = members_[(thread + offset) % team_];
      while (owner.next.load(std::memory_order_relaxed) < owner.end)
        if (const int64_t begin = owner.next.fetch_add(chunk_); begin < owner.end)
          job_.work(job_.context, begin, std::min(begin + chunk_, owner.end), thread);
    }
  }

  const int chosen_ = chosen_threads();
  // The first is whichever thread calls.
  std::vector<Member> members_ = std::vector<Member>(chosen_ ? chosen_ : Processors().count());
  std::atomic<int> most_{int(members_.size())};
  int running_ = 1;
  bool can_grow_ = true;
  std::atomic<bool> is_busy_{false};
  alignas(64) Job job_ = {};
  int team_ = 0;
  int64_t chunk_ = 0;
};

}  // namespace sg
