// A callable function: for each set of sizes a plan, and one arena that all plans share.
#pragma once

#include <deque>
#include <map>

#include "arena.h"
#include "instance.h"
#include "profiler.h"

namespace sg {

// Everything that one stage derives from its sizes.
struct Plan {
  explicit Plan(Instance& instance) : instance(instance) {}
  ~Plan() {
    instance.device.drain();
    for (int number = steps.end - 1; number >= steps.begin; number--)
      if (const OpCall* op = instance.step(number).op)
        instance.cleanup_plan(*op, steps.op_plan(number));
    for (void* data : separate) instance.device.release_arena(data);
  }

  Instance& instance;
  StageSteps steps = {};
  std::vector<size_t> offsets;  // For each buffer of this stage's arena.
  OwnedFaults faults;
  std::vector<uint32_t> fault_numbers;
  std::vector<void*> separate;  // In place of the arena, with `separates_buffers`.
  size_t arena_bytes = 0;
  bool has_workspace = false;
  uint64_t last_use = 0;
  Runner::Recording recording;
};

class Function {
 public:
  Function(const std::string& folder, const sg_options& options)
      : instance_(folder, options),
        runner_(instance_, folder),
        profiler_(instance_, runner_),
        program_(instance_.program) {
    try {
      load_constants(read_file(folder + "/constants.bin"));
      int begin = 0;
      for (const Stage& stage : program_.stages) {
        stages_.push_back({begin, begin + stage.steps});
        begin += stage.steps;
        measured_.resize(measured_.size() + stage.measures.size());
      }
      instance_.start(runner_);
    } catch (...) {
      close();
      throw;
    }
  }
  ~Function() { close(); }

  Device& device() { return instance_.device; }

  void join(sg_ranks* ranks) {
    instance_.ranks = ranks;
    device().limit_threads(ranks->threads);
  }

  void bind(int index, void* data) {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (index < 0 || size_t(index) >= program_.state.size())
      throw Error{IndexError, "the function has no shared variable " + std::to_string(index)};
    if (Device::is_gpu && uintptr_t(data) % alignment)
      throw Error{ValueError, "shared storage on a GPU must be aligned to 256 bytes"};
    instance_.frame.addresses[program_.state.begin()[index]] = data;
  }

  uint64_t call(const sg_array* arguments, sg_array* results, CallersLock callers_lock) {
    std::unique_lock<std::mutex> lock(mutex_, std::try_to_lock);
    if (!lock) callers_lock.release(), lock.lock();
    instance_.frame.callers_lock = callers_lock;
    run_stages(arguments, results, [&](Plan& plan) { runner_.run(plan.steps, plan.recording); });
    for (const Operand& result : program_.results) {
      results->rank = 0, results->on_device = Device::is_gpu;
      for (SizeRef size : result.shape)
        results->shape[results->rank++] = instance_.frame.sizes[size];
      results++;
    }
    return instance_.frame.call;
  }

  sg_timings profile(const sg_array* arguments) {
    const std::lock_guard<std::mutex> lock(mutex_);
    device().synchronize();
    profiler_.clear();
    instance_.frame.callers_lock = {};
    std::vector<sg_array> results(program_.results.size());
    run_stages(arguments, results.data(),
               [&](Plan& plan) { profiler_.time_stage(plan.steps, plan.recording); });
    for (const sg_array& result : results) device().release(result.data);
    return profiler_.timings();
  }

  sg_statistics statistics() {
    const std::lock_guard<std::mutex> lock(mutex_);
    sg_statistics counts = instance_.statistics;
    for (const StagePlans& stage : stages_) counts.arena_bytes += stage.arena_bytes;
    counts.device_bytes = device().held_bytes(), counts.peak_device_bytes = device().peak_bytes();
    return counts;
  }

 private:
  static constexpr size_t most_plans = 256;  // For each stage. The least recently used goes.

  struct StagePlans {
    int begin, end;
    size_t arena_bytes = 0;
    std::map<std::vector<int64_t>, Plan> plans = {};
  };

  void load_constants(const std::string& data) {
    constants_ = static_cast<char*>(device().allocate(data.size()));
    device().upload(constants_, data.data(), data.size());
    for (size_t number = 0; number < program_.buffers.size(); number++)
      if (instance_.buffer(number).place == Place::CONSTANT)
        instance_.frame.addresses[number] = constants_ + instance_.buffer(number).index;
  }

  void close() {
    device().drain();
    stages_.clear();
    instance_.stop();
    for (char* arena : instance_.frame.arenas) device().release_arena(arena);
    device().release(constants_);
  }

  void check(const sg_array* arguments) const {
    for (size_t i = 0; i < program_.arguments.size(); i++) {
      const Argument& wanted = program_.arguments.begin()[i];
      const sg_array& given = arguments[i];
      const auto refuse = [&](const std::string& problem) {
        throw Error{ValueError, "argument " + std::to_string(i) + " " + problem};
      };
      if (given.rank != wanted.rank) refuse("must have rank " + std::to_string(wanted.rank));
      if (std::any_of(given.shape, given.shape + given.rank, [](int64_t size) { return size < 0; }))
        refuse("has a negative size");
      if (Device::is_gpu && wanted.is_size && given.on_device)
        refuse("is a size, so it must be on the host");
    }
    for (int buffer : program_.state)
      if (!instance_.frame.addresses[buffer])
        throw Error{ValueError, "a shared variable needs sg_bind"};
  }

  // Makes each stage ready in turn, and has `run` do its steps.
  template <class Run> void run_stages(const sg_array* arguments, sg_array* results, Run run) {
    check(arguments);
    for (size_t i = 0; i < program_.results.size(); i++) results[i].data = nullptr;
    instance_.evaluate_sizes(0, arguments, nullptr);
    instance_.frame.call = device().next_call();
    instance_.statistics.calls++;
    try {
      runner_.accept(arguments);
      for (size_t stage = 0; stage < stages_.size(); stage++) {
        if (stage) instance_.evaluate_sizes(stage, arguments, measured_.data());
        run(enter_stage(stage, results));
        for (const Measure& measure : program_.stages.begin()[stage].measures)
          device().download(&measured_[measure.index], instance_.address(measure.buffer),
                            sizeof(int64_t));
      }
    } catch (...) {
      for (size_t i = 0; i < program_.results.size(); i++) device().release(results[i].data);
      end_call();
      throw;
    }
    end_call();
  }

  void end_call() { runner_.release_arguments(), instance_.held.clear(); }

  Plan& enter_stage(int stage, sg_array* results) {
    for (const Operand& result : program_.results) {
      const Buffer& buffer = instance_.buffer(result.buffer);
      if (buffer.stage != stage) continue;
      results[buffer.index].data = device().allocate(instance_.frame.sizes[buffer.bytes]);
      instance_.frame.addresses[result.buffer] = results[buffer.index].data;
    }
    Plan& plan = plan_for(stage);
    plan.last_use = instance_.statistics.calls;
    instance_.frame.offsets[stage] = plan.offsets.data();
    instance_.frame.faults = plan.fault_numbers.data();
    return plan;
  }

  Plan& plan_for(int stage) {
    key_.clear();
    for (SizeRef size : program_.stages.begin()[stage].key)
      key_.push_back(instance_.frame.sizes[size]);
    auto& plans = stages_[stage].plans;
    const auto found = plans.find(key_);
    if (found != plans.end()) {
      reserve_arena(stage, found->second.arena_bytes);
      return found->second;
    }
    instance_.frame.callers_lock.release();
    if (plans.size() >= most_plans)
      plans.erase(std::min_element(plans.begin(), plans.end(), [](const auto& a, const auto& b) {
        return a.second.last_use < b.second.last_use;
      }));

    // If memory is short, ops get one more chance, to do without a workspace.
    const Options options = instance_.options;
    for (bool is_frugal = false;; is_frugal = true) {
      Plan& plan = plans.try_emplace(key_, instance_).first->second;
      try {
        if (is_frugal) instance_.options.workspace_limit = 0;
        prepare(plan, stage);
        instance_.options = options;
        reserve_arena(stage, plan.arena_bytes);
        instance_.statistics.plans++;
        return plan;
      } catch (const Error& error) {
        instance_.options = options;
        const bool may_help = error.kind == MemoryError && plan.has_workspace;
        plans.erase(key_);
        if (!may_help || is_frugal || options.deterministic) throw;
      }
    }
  }

  void prepare(Plan& plan, int stage) {
    const int begin = stages_[stage].begin, end = stages_[stage].end;
    plan.steps = {stage, begin, end, std::vector<OpPlan>(end - begin)};
    plan.fault_numbers = instance_.register_faults(plan.faults);
    std::vector<Block> blocks = buffer_blocks(plan);
    for (int number = begin; number < end; number++) {
      const OpCall* op = instance_.step(number).op;
      if (!op) continue;
      OpPlan& op_plan = plan.steps.op_plan(number);
      instance_.init_plan(*op, op_plan);
      if (!op_plan.workspace_bytes) continue;
      blocks.push_back(
          {op_plan.workspace_bytes, number, number, &op_plan.workspace_offset, {number}});
      plan.has_workspace = true;
    }

    Order* order = Device::is_gpu ? &(plan.steps.order = order_of_data(begin, end)) : nullptr;
    if (separates_buffers) return allocate_separately(plan, blocks);
    plan.arena_bytes = lay_out(blocks, order);
    if (order) order_reuse(blocks, *order);
  }

  std::vector<Block> buffer_blocks(Plan& plan) const {
    std::vector<std::vector<int>> users(program_.buffers.size());
    for (int number = plan.steps.begin; number < plan.steps.end; number++)
      for (List<int> buffers : {instance_.step(number).reads, instance_.step(number).writes})
        for (int buffer : buffers) users[buffer].push_back(number);
    plan.offsets.resize(users.size());
    std::vector<Block> blocks;
    for (size_t number = 0; number < users.size(); number++) {
      const Buffer& buffer = instance_.buffer(number);
      if (buffer.place == Place::ARENA && buffer.stage == plan.steps.stage)
        blocks.push_back({instance_.bytes_of(number), buffer.first_step, buffer.last_step,
                          &plan.offsets[number], users[number]});
    }
    return blocks;
  }

  Order order_of_data(int begin, int end) const {
    Order order(begin, end);
    for (int number = begin; number < end; number++)
      for (int earlier : instance_.step(number).after) order.require(earlier, number);
    order.complete();
    return order;
  }

  void allocate_separately(Plan& plan, const std::vector<Block>& blocks) {
    const int stage = plan.steps.stage;
    reserve_arena(stage, 0);
    for (const Block& block : blocks) {
      plan.separate.push_back(device().allocate_arena(block.bytes));
      *block.offset = uintptr_t(plan.separate.back()) - uintptr_t(instance_.frame.arenas[stage]);
    }
  }

  // Moving the arena voids all captures. If it cannot grow in place, it gets room to spare.
  void reserve_arena(int stage, size_t bytes) {
    char*& arena = instance_.frame.arenas[stage];
    size_t& capacity = stages_[stage].arena_bytes;
    if (arena && bytes <= capacity) return;
    if (device().extend_arena(arena, bytes)) {
      capacity = bytes;
      return;
    }
    const size_t roomy = std::max(bytes, capacity + capacity / 4);
    device().release_arena(arena);
    arena = nullptr, capacity = 0;
    try {
      arena = static_cast<char*>(device().allocate_arena(roomy)), capacity = roomy;
    } catch (const Error&) {
      arena = static_cast<char*>(device().allocate_arena(bytes)), capacity = bytes;
    }
  }

  Instance instance_;
  Runner runner_;
  Profiler profiler_;
  const Program& program_;
  std::mutex mutex_;
  std::deque<StagePlans> stages_;
  std::vector<int64_t> key_, measured_;
  char* constants_ = nullptr;
};

}  // namespace sg
