// Runs steps on a GPU: captures them once for each plan, and then replays the graph.
//
// Capture fixes addresses. Steps that only launch our kernels get new ones patched in before a
// replay. Other ops work in the arena and on shared storage, and are captured again in the rare
// case that those move. A loop is unrolled into the graph if the plan knows its length.
#pragma once

#include "cuda_arguments.h"
#include "cuda_graph.h"
#include "cuda_tuner.h"
#include "loops.h"
#include "meeting.h"

namespace sg {

class Runner : public Backend {
  // One captured run of a kernel or an op.
  struct Captured {
    bool can_change;  // Whether `values` may differ in the next call.
    std::vector<int64_t> values;
    std::vector<Launches::Node> nodes, stamp;
  };

  // A step that a replay may have to patch. A loop has many runs.
  struct Changing {
    int step;
    std::vector<Captured> runs;
  };

  // A run of steps that is one graph, or else is launched directly.
  struct Segment {
    bool is_graph;
    std::vector<int> steps = {};
    std::vector<std::vector<int>> after = {};  // The positions in `steps` that each waits for.
    std::unique_ptr<Graph> graph = {};
    std::vector<Changing> changing = {};
    char* arena = nullptr;  // Where it was at capture.
    int runs_before_capture = 0;
    std::vector<int> meetings = {};  // The steps that all ranks take together.
    int64_t joint_capture = 0;       // The number that the ranks gave the graph.
  };

 public:
  // What a plan keeps to run its steps again. Empty until the first run.
  using Recording = std::vector<Segment>;

  Runner(Instance& instance, const std::string& folder)
      : instance_(instance),
        device_(instance.device),
        launches_(folder, device_.compute_stream()),
        arguments_(instance),
        tuner_(instance, launches_) {}

  FaultRecord* fault_record() override { return device_.faults; }
  cudaStream_t stream() override { return launches_.stream(); }
  void launch(const char* name, const Grid& grid, void** arguments) override {
    launches_.launch(name, grid, arguments);
  }
  Preparation prepare_fastest(OpPlan& plan, const Candidates& candidates) override {
    return tuner_.prepare_fastest(plan, candidates);
  }

  void accept(const sg_array* arguments) { arguments_.accept(arguments); }
  void release_arguments() { arguments_.release(); }

  // A recording that runs one step so many times.
  Recording repetition(int step, int count) const {
    Recording recording;
    recording.push_back({is_capturable(step), std::vector<int>(count, step), {{}}});
    for (int copy = 1; copy < count; copy++) recording[0].after.push_back({copy - 1});
    return recording;
  }

  void run(StageSteps& steps, Recording& recording) {
    if (recording.empty()) recording = split(steps);
    if (instance_.program.can_fault) device_.expect_faults();
    for (Segment& segment : recording) {
      if (!segment.is_graph || segment.runs_before_capture) {
        if (segment.runs_before_capture) segment.runs_before_capture--;
        for (int number : segment.steps)
          unroll(instance_, number, [&](int inner) {
            queue(steps, inner);
            if (needs_stamp(steps, inner)) stamp();
            instance_.statistics.launches++;
          });
        continue;
      }
      if (!segment.meetings.empty()) prepare_jointly(steps, segment);
      else if (!patch(steps, segment)) capture(steps, segment);
      SG_REQUIRE(cudaGraphLaunch(segment.graph->executable(), device_.compute_stream()));
      instance_.statistics.replays++;
    }
    if (instance_.program.can_fault) device_.expect_faults();  // A step may have synchronized.
  }

 private:
  static constexpr double longest_capture = 1 << 14;  // Steps, for one loop.

  bool is_capturable(int number) const {
    for (int inner = number; inner < instance_.next_step(number); inner++)
      if (const OpCall* op = instance_.step(inner).op; op && !op->capturable) return false;
    return unrolled_length(instance_, number) <= longest_capture;
  }

  Recording split(const StageSteps& steps) const {
    Recording segments;
    std::vector<int> positions(steps.end);  // Of each step, or of its loop, in its segment.
    for (int number = steps.begin; number < steps.end; number = instance_.next_step(number)) {
      if (segments.empty() || segments.back().is_graph != is_capturable(number))
        segments.push_back({is_capturable(number)});
      Segment& segment = segments.back();
      segment.steps.push_back(number);
      if (const OpCall* op = instance_.step(number).op; op && op->meeting)
        segment.meetings.push_back(number);
      std::vector<int>& after = segment.after.emplace_back();
      for (int inner = number; inner < instance_.next_step(number); inner++) {
        positions[inner] = segment.steps.size() - 1;
        for (int earlier : steps.order.just_before(inner, segment.steps[0]))
          if (earlier < number) after.push_back(positions[earlier]);
      }
    }
    // A replay costs the host less than even one launch, but one or two kernels have to recur often
    // for that to pay for their capture.
    for (Segment& segment : segments) {
      const std::vector<int>& numbers = segment.steps;
      const bool are_kernels =
          instance_.step(numbers.front()).launch && instance_.step(numbers.back()).launch;
      if (numbers.size() <= 2 && are_kernels) segment.runs_before_capture = 32;
    }
    return segments;
  }

  void queue(StageSteps& steps, int number) {
    const Step& step = instance_.step(number);
    if (step.op) return instance_.run_op(*step.op, steps.op_plan(number), steps.stage);
    const auto size = [&](int i) { return instance_.frame.sizes[step.launch->grid[i]]; };
    read_values(steps, number);
    value_addresses_.clear();
    for (int64_t& value : values_) value_addresses_.push_back(&value);
    launches_.launch(step.launch->on_device, {size(0), {size(1), size(2)}},
                     value_addresses_.data());
  }

  // Whether the step may raise a fault that does not tell in which call.
  bool needs_stamp(StageSteps& steps, int number) const {
    return instance_.step(number).op && instance_.has_undated_faults(steps.op_plan(number));
  }

  void stamp() {
    uint64_t date = dated(0, instance_.frame.call);
    void* arguments[] = {&device_.faults, &date};
    launches_.launch("sg_stamp", {1, 1}, arguments);
  }

  // Sets `values_` to a kernel's arguments, or to all that those of an op's kernels depend on.
  void read_values(StageSteps& steps, int number) {
    values_.clear();
    const Step& step = instance_.step(number);
    if (step.launch) {
      const auto size = [&](int i) { return instance_.frame.sizes[step.launch->grid[i]]; };
      for (const Parameter& parameter : step.launch->parameters)
        values_.push_back(parameter.kind == Parameter::RESIDENT_BLOCKS
                              ? launches_.resident_blocks(step.launch->on_device, size(1) * size(2))
                              : instance_.value_of(parameter).integer);
      return;
    }
    for (const Operand& operand : step.op->operands)
      values_.push_back(intptr_t(instance_.address(operand.buffer)));
    if (steps.op_plan(number).has_dated_faults) values_.push_back(instance_.frame.call);
  }

  bool can_change(StageSteps& steps, int number) const {
    const auto can_move = [&](int index) {
      const Buffer& buffer = instance_.buffer(index);
      return buffer.place == Place::ARENA ? buffer.stage != steps.stage
                                          : buffer.place != Place::CONSTANT;
    };
    const Step& step = instance_.step(number);
    for (List<int> buffers : {step.reads, step.writes})
      for (int buffer : buffers)
        if (can_move(buffer)) return true;
    if (step.op) return steps.op_plan(number).has_dated_faults;
    for (const Parameter& parameter : step.launch->parameters)
      if (parameter.kind == Parameter::SIZE || parameter.kind == Parameter::FAULT) return true;
    return false;
  }

  // Brings a captured graph up to date. Returns false if that takes a new capture.
  bool patch(StageSteps& steps, Segment& segment) {
    if (!segment.graph || segment.arena != instance_.frame.arenas[steps.stage]) return false;
    const cudaGraphExec_t graph = segment.graph->executable();
    bool is_current = true;
    for (Changing& part : segment.changing) {
      Captured* run = part.runs.data();
      unroll(instance_, part.step, [&](int number) {
        is_current = is_current && patch_run(graph, steps, number, *run++);
      });
    }
    return is_current;
  }

  bool patch_run(cudaGraphExec_t graph, StageSteps& steps, int number, Captured& run) {
    if (!run.stamp.empty()) launches_.patching(graph, run.stamp, [&] { stamp(); });
    if (!run.can_change) return true;
    read_values(steps, number);
    if (values_ == run.values) return true;
    const OpCall* op = instance_.step(number).op;
    if (op && !op->only_launches) return false;
    run.values.clear();  // If the step fails halfway, the nodes have neither old nor new ones.
    if (!launches_.patching(graph, run.nodes, [&] { queue(steps, number); })) return false;
    run.values = values_;
    return true;
  }

  // NCCL needs all ranks to launch graphs from one capture, so if one needs a new one, all do.
  // Nothing that can fail comes between the last meeting and the launch.
  void prepare_jointly(StageSteps& steps, Segment& segment) {
    const Meeting meeting(instance_, steps, {segment.meetings.data(), segment.meetings.size()});
    if (!patch(steps, segment)) segment.joint_capture = 0;
    const Meeting::News news = meeting.hold({segment.joint_capture, device_.has_reported_fault});
    const int64_t number = news.capture ? 0 : ++instance_.ranks->captures;
    if (news.has_reported_fault) {  // Until all have cleared it, a fault voids every call.
      device_.has_reported_fault = false;
      device_.check_faults();
    }
    if (number) {
      segment.joint_capture = 0;
      capture(steps, segment);
      segment.joint_capture = number;
    }
    if (number || news.has_reported_fault) meeting.hold({});
    meeting.close();
  }

  void capture(StageSteps& steps, Segment& segment) {
    const cudaStream_t stream = device_.capture_stream;
    segment.graph.reset();
    segment.changing.clear();
    segment.arena = instance_.frame.arenas[steps.stage];
    segment.graph = std::make_unique<Graph>(stream, segment.after, [&](int position) {
      Changing part = {segment.steps[position], {}};
      bool is_changing = false;
      unroll(instance_, part.step, [&](int number) {
        Captured& run = part.runs.emplace_back();
        run.nodes = launches_.capturing(stream, [&] { queue(steps, number); });
        if ((run.can_change = can_change(steps, number)))
          read_values(steps, number), run.values = values_;
        if (needs_stamp(steps, number)) run.stamp = launches_.capturing(stream, [&] { stamp(); });
        is_changing |= run.can_change || !run.stamp.empty();
      });
      if (is_changing) segment.changing.push_back(std::move(part));
    });
    instance_.statistics.captures++;
  }

  Instance& instance_;
  Device& device_;
  Launches launches_;
  Arguments arguments_;
  Tuner tuner_;
  std::vector<int64_t> values_;
  std::vector<void*> value_addresses_;
};

}  // namespace sg
