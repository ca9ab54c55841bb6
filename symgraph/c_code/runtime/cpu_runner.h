// Runs steps on the CPU, one after another. cuda_runner.h has the same members.
#pragma once

#include "loops.h"
#include "meeting.h"

namespace sg {

class Runner : public Backend {
 public:
  // What a plan keeps to run its steps again. Empty until the first run.
  using Recording = std::vector<int>;

  Runner(Instance& instance, const std::string&) : instance_(instance) {}

  FaultRecord* fault_record() override { return &faults_; }

  void accept(const sg_array* arguments) {
    for (const Argument& argument : instance_.program.arguments) {
      if (argument.buffer >= 0) instance_.frame.addresses[argument.buffer] = arguments->data;
      arguments++;
    }
  }
  void release_arguments() {}

  // A recording that runs one step so many times.
  Recording repetition(int step, int count) const { return Recording(count, step); }

  void run(StageSteps& steps, Recording& recording) {
    if (recording.empty())
      for (int number = steps.begin; number < steps.end; number = instance_.next_step(number))
        recording.push_back(number);
    faults_ = {};
    cycles_ = 0;
    for (int number : recording) {
      if (!instance_.step(number).launch) instance_.frame.callers_lock.release();
      unroll(instance_, number, [&](int inner) { run_step(steps, inner); });
    }
  }

 private:
  static constexpr double operations_in_a_cycle = 8, cycles_of_a_brief_call = 20e3;

  void run_step(StageSteps& steps, int number) {
    const Step& step = instance_.step(number);
    if (step.op) {
      if (step.op->meeting) {
        const Meeting meeting(instance_, steps, {&number, 1});
        meeting.hold({});
        meeting.close();
      }
      instance_.run_op(*step.op, steps.op_plan(number), steps.stage);
    } else {
      slots_.clear();
      for (const Parameter& parameter : step.launch->parameters)
        slots_.push_back(instance_.value_of(parameter));
      const auto grid = [&](int axis) { return instance_.frame.sizes[step.launch->grid[axis]]; };
      const double cycles = double(grid(1)) * grid(2) / operations_in_a_cycle;
      if ((cycles_ += cycles) > cycles_of_a_brief_call) instance_.frame.callers_lock.release();
      ThreadPool::get().run({grid(0), cycles, step.launch->on_host, slots_.data()});
    }
    instance_.statistics.launches++;
    if (faults_.id) throw fault_messages.error_for(faults_);
  }

  Instance& instance_;
  FaultRecord faults_ = {};
  double cycles_ = 0;  // Those of this run's kernels so far.
  std::vector<Slot> slots_;
};

}  // namespace sg
