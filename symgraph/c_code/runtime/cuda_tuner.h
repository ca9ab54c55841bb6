// Finds the fastest of a node's candidates, by timing its step as a graph replay.
#pragma once

#include <cmath>

#include "cuda_graph.h"
#include "tuning_records.h"

namespace sg {

class Tuner {
 public:
  Tuner(Instance& instance, Launches& launches)
      : instance_(instance),
        device_(instance.device),
        launches_(launches),
        records_(instance.tuning_folder) {}

  // Serves `sg::prepare_fastest`.
  Preparation prepare_fastest(OpPlan& plan, const Candidates& candidates) {
    const bool is_first = !choices_.count(plan.op);
    if (is_first) {
      const bool may_time = candidates.count > 1 && !instance_.options.deterministic;
      const std::optional<int> choice = may_time ? fastest(plan, candidates) : 0;
      if (!choice) return Preparation::failed;
      choices_[plan.op] = *choice;
    }
    const int preferred = is_first || candidates.carries_over ? choices_[plan.op] : 0;
    Preparation result = prepare(plan, candidates, preferred);
    for (int other = 0; other < candidates.count && result == Preparation::unsuited; other++)
      if (other != preferred) result = prepare(plan, candidates, other);
    return result;
  }

 private:
  static constexpr double budget_seconds = 0.05;  // Once this is spent, the best so far wins.
  static constexpr double sample_seconds = 2e-4;  // A sample repeats a shorter step.
  static constexpr double launch_seconds = 2e-6;  // Hardly any kernel takes less.
  static constexpr double least_gain = 0.03;      // Less than that may be noise.

  // Zeroed memory for one trial. A first plan is made before its arena, so this adds no peak.
  struct Scratch {
    Device& device;
    std::vector<void*> blocks = {};

    void* allocate(size_t bytes) {
      void* data = blocks.emplace_back(device.pool.allocate_directly(std::max<size_t>(bytes, 1)));
      SG_REQUIRE(cudaMemsetAsync(data, 0, bytes, device.compute_stream()));
      return data;
    }
    ~Scratch() {
      device.drain();
      for (void* data : blocks) device.pool.release_directly(data);
    }
  };

  static Preparation prepare(OpPlan& plan, const Candidates& candidates, int candidate) {
    plan.workspace_bytes = 0;
    return candidates.prepare(candidates.context, candidate);
  }

  // This and `race` give nothing if a candidate sets an error.
  std::optional<int> fastest(OpPlan& plan, const Candidates& candidates) {
    const std::string problem = describe(plan, candidates);
    std::optional<int> winner = records_.find(problem, candidates.count);
    if (winner) return winner;
    try {
      if ((winner = race(plan, candidates))) records_.store(problem, *winner);
    } catch (const Error& error) {
      if (error.kind != MemoryError) throw;
      winner = 0;
    }
    for (Array& array : plan.arrays) array.data = nullptr;
    return winner;
  }

  std::string describe(const OpPlan& plan, const Candidates& candidates) const {
    const Options& options = instance_.options;
    std::string text = device_.model() + "\n" + candidates.problem + "\nsizes:";
    const auto add = [&](auto number) { text += " " + std::to_string(number); };
    for (int64_t size : plan.shapes) add(size);
    for (int64_t size : plan.sizes) add(size);
    text += "\nbytes:";
    for (const Operand& operand : plan.op->operands) add(instance_.bytes_of(operand.buffer));
    text += "\noptions:";
    add(options.allow_tf32), add(int(options.kernels)), add(options.workspace_limit);
    return text;
  }

  std::optional<int> race(OpPlan& plan, const Candidates& candidates) {
    std::vector<int> entrants;
    size_t workspace_bytes = 0;
    for (int candidate = 0; candidate < candidates.count; candidate++) {
      const Preparation result = prepare(plan, candidates, candidate);
      if (result == Preparation::failed) return {};
      if (result == Preparation::unsuited) continue;
      entrants.push_back(candidate);
      workspace_bytes = std::max(workspace_bytes, plan.workspace_bytes);
    }
    if (entrants.size() < 2) return entrants.empty() ? 0 : entrants[0];

    Scratch scratch{device_};
    for (size_t i = 0; i < plan.arrays.size(); i++)
      plan.arrays[i].data =
          scratch.allocate(instance_.bytes_of(plan.op->operands.begin()[i].buffer));
    void* const workspace = scratch.allocate(workspace_bytes);
    int winner = entrants[0];
    double best = INFINITY, spent = 0;
    for (int candidate : entrants) {
      if (spent > budget_seconds || best < launch_seconds) break;
      if (prepare(plan, candidates, candidate) != Preparation::ready) return {};
      double seconds = seconds_per_step(plan, workspace, 1);
      spent += seconds;
      if (const int copies = std::min(sample_seconds / seconds, 16.0); copies > 1)
        seconds = seconds_per_step(plan, workspace, copies);
      if (seconds < best * (1 - least_gain)) best = seconds, winner = candidate;
    }
    instance_.statistics.tunings++;
    return winner;
  }

  // The best of a few replays: the first also loads the graph, and may find the caches cold.
  double seconds_per_step(OpPlan& plan, void* workspace, int copies) {
    const cudaStream_t stream = device_.capture_stream;
    const Graph graph(stream, {{}}, [&](int) {
      launches_.capturing(stream, [&] {
        for (int copy = 0; copy < copies; copy++) instance_.run_trial(plan, workspace);
      });
    });
    const auto replay = [&] {
      SG_REQUIRE(cudaGraphLaunch(graph.executable(), device_.compute_stream()));
    };
    double seconds = device_.seconds_for(replay);
    for (int more = 2; more > 0 && seconds < budget_seconds / 10; more--)
      seconds = std::min(seconds, device_.seconds_for(replay));
    return seconds / copies;
  }

  Instance& instance_;
  Device& device_;
  Launches& launches_;
  const TuningRecords records_;
  std::unordered_map<const OpCall*, int> choices_;  // Those for each node's first sizes.
};

}  // namespace sg
