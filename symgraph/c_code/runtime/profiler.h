// Times a stage and each of its steps, on the data of the call in progress.
#pragma once

#include "instance.h"

namespace sg {

// Keeps on the host what some steps would overwrite: shared storage, and buffers that an earlier
// step began to fill. With that put back, the steps give the same results again.
class Snapshot {
 public:
  Snapshot(Instance& instance, int begin, int end) : device_(instance.device) {
    for (int number = begin; number < end; number++) {
      for (int written : instance.step(number).writes) {
        const Buffer& buffer = instance.buffer(written);
        if (buffer.place != Place::STATE && buffer.first_step >= begin) continue;
        saved_.push_back({instance.address(written), std::string(instance.bytes_of(written), 0)});
        Saved& saved = saved_.back();
        device_.download(saved.data.data(), saved.address, saved.data.size());
      }
    }
  }

  void restore() const {
    for (const Saved& saved : saved_)
      device_.upload(saved.address, saved.data.data(), saved.data.size());
  }

 private:
  struct Saved {
    void* address;
    std::string data;
  };
  Device& device_;
  std::vector<Saved> saved_;
};

class Profiler {
 public:
  Profiler(Instance& instance, Runner& runner) : instance_(instance), runner_(runner) {}

  // Leaves the stage's buffers as one run does, and shared storage as it was.
  void time_stage(StageSteps& steps, Runner::Recording& recording) {
    const Snapshot before(instance_, steps.begin, steps.end);
    try {
      seconds_ += seconds_per_run(steps, recording, before, 256);
      for (int number = steps.begin; number < steps.end; number = instance_.next_step(number))
        time_step(steps, number);
    } catch (...) {
      before.restore();
      throw;
    }
    if (size_t(steps.end) == instance_.program.steps.size()) before.restore();
  }

  sg_timings timings() const { return {seconds_, steps_.data(), int(steps_.size())}; }
  void clear() { seconds_ = 0, steps_.clear(); }

 private:
  static constexpr double sample_seconds = 1e-3;  // Beside that, starting and stopping is nothing.
  static constexpr int samples = 5;

  static int times_within(double budget, double seconds, int most) {
    return std::clamp(budget / seconds, 1.0, double(most));
  }

  // Copies of a short step make one recording, so that launching it does not count.
  void time_step(StageSteps& steps, int number) {
    const Snapshot before(instance_, number, number + 1);
    Runner::Recording once = runner_.repetition(number, 1);
    const int most = instance_.step(number).loop ? 1 : 32;  // A loop changes where it starts.
    const int copies = times_within(sample_seconds, first_estimate(steps, once, before), most);
    Runner::Recording repeated = runner_.repetition(number, copies);
    const double seconds = seconds_per_run(steps, repeated, before, most == 1 ? 1 : 256) / copies;
    runner_.run(steps, once);

    const Step& step = instance_.step(number);
    uint64_t bytes = 0;
    for (List<int> buffers : {step.reads, step.writes})
      for (int buffer : buffers) bytes += instance_.bytes_of(buffer);
    steps_.push_back({step.name, step.origins.begin(), int(step.origins.size()), bytes, seconds});
  }

  double first_estimate(StageSteps& steps, Runner::Recording& recording, const Snapshot& before) {
    sample(steps, recording, before, 1);  // It captures, and loads kernels.
    return sample(steps, recording, before, 1);
  }

  double seconds_per_run(StageSteps& steps, Runner::Recording& recording, const Snapshot& before,
                         int most) {
    int runs = times_within(sample_seconds, first_estimate(steps, recording, before), most);
    std::vector<double> times;
    while (times.size() < samples) {
      try {
        const double time = sample(steps, recording, before, runs);
        times.insert(std::upper_bound(times.begin(), times.end(), time), time);
      } catch (const Error&) {
        if (runs == 1) throw;
        runs = 1;  // Repeated updates led to a fault, as when a counter is an index.
      }
    }
    before.restore();
    return times[samples / 2];
  }

  double sample(StageSteps& steps, Runner::Recording& recording, const Snapshot& before, int runs) {
    before.restore();
    const auto work = [&] {
      for (int run = 0; run < runs; run++) runner_.run(steps, recording);
    };
    const double seconds = instance_.device.seconds_for(work);
    instance_.device.synchronize();
    return seconds / runs;
  }

  Instance& instance_;
  Runner& runner_;
  double seconds_ = 0;
  std::vector<sg_step_timing> steps_;
};

}  // namespace sg
