// Before ranks exchange data or commit, their hosts meet to make sure that all are at one place.
//
// A rank that has failed, or ended, goes to one meeting with a topic that matches none. Wherever
// the others are, that is their next, and they fail too. runtime/ranks/mpi.py has that side.
#pragma once

#include "instance.h"

namespace sg {

class Meeting {
 public:
  // What each rank brings along on a GPU, and what they make of it.
  struct News {
    int64_t capture = 0;  // The number of its graph, or 0. Afterwards 0 unless all have the same.
    bool has_reported_fault = false;  // Afterwards, whether any has.
  };

  // For the collectives that these steps are.
  Meeting(Instance& instance, StageSteps& steps, List<int> numbers)
      : instance_(instance), steps_(steps), numbers_(numbers) {
    if (!instance.ranks) throw Error{RuntimeError, "a function with collectives needs Python"};
    topic_ = instance.ranks->function;
    for (int number : numbers) {
      mix(instance.step(number).op->meeting);
      for (int64_t size : steps.op_plan(number).shapes) mix(size);
    }
  }

  News hold(News own) const {
    sg_ranks& ranks = *instance_.ranks;
    const int64_t topic = topic_;
    const int64_t given[] = {topic, ~topic, own.capture, ~own.capture, own.has_reported_fault};
    int64_t most[5];
    sg_handle request = 0;
    ranks.MPI_Iallreduce(given, most, 5, ranks.mpi_elements[nccl::int64],
                         ranks.mpi_reductions[nccl::max], ranks.mpi, &request);
    await(ranks, request, true);
    if (most[0] == ~most[1]) return {most[2] == ~most[3] ? most[2] : 0, bool(most[4])};
    ranks.outcome = SG_DISAGREED;
    throw Error{RuntimeError, agenda()};
  }

  // The steps will now run. After the last of a call, no rank waits for news of another.
  void close() const {
    if (instance_.step(numbers_.end()[-1]).op->meeting < 0) instance_.ranks->outcome = SG_AGREED;
  }

 private:
  void mix(uint64_t value) {
    topic_ = (topic_ ^ value) * 0x9e3779b97f4a7c15;
    topic_ ^= topic_ >> 29;
  }

  // For Python to compare: a line for each step, with its shapes, operation and place between tabs.
  std::string agenda() const {
    std::string lines;
    for (int number : numbers_) {
      const OpPlan& plan = steps_.op_plan(number);
      lines += plan.input_shapes + "\t" + instance_.label(plan.op->origin).around("\t") + "\n";
    }
    return lines;
  }

  Instance& instance_;
  StageSteps& steps_;
  const List<int> numbers_;
  uint64_t topic_;
};

}  // namespace sg
