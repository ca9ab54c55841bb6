// Runs steps on a GPU: captures them once for each plan, and then replays the graph.
//
// Capture fixes addresses. Our own kernels get new ones patched in before a replay. Section files
// work in the arena and on shared storage, and are captured again in the rare case that those move.
#pragma once

#include "instance.h"

namespace sg {

class Runner : public Backend {
  // One launch of a generated kernel, and in a graph the node that it became.
  struct KernelNode {
    cudaKernel_t kernel;
    dim3 blocks, threads;
    const Launch* launch;  // Null for the stamp.
    std::vector<Slot> slots;
    cudaGraphNode_t node = nullptr;
  };

  // A run of steps that is one graph, or else is launched directly.
  struct Segment {
    int begin, end;
    bool is_graph;
    int copies = 1;  // Of each step. A profile asks for several.
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    std::vector<KernelNode> patchable = {};
    std::vector<std::pair<int, void*>> fixed = {};  // Buffers, and where they were at capture.
    char* arena = nullptr;

    void discard() {
      if (executable) cudaGraphExecDestroy(executable);
      if (graph) cudaGraphDestroy(graph);
      executable = nullptr, graph = nullptr;
      patchable.clear(), fixed.clear();
    }
  };

 public:
  struct Recording {
    std::vector<Segment> segments;

    ~Recording() {
      for (Segment& segment : segments) segment.discard();
    }
  };

  Runner(Instance& instance, const std::string& folder)
      : instance_(instance),
        device_(instance.device),
        code_(read_file(folder + "/kernels.cubin")),
        stream_(device_.compute_stream()) {
    SG_REQUIRE(
        cudaLibraryLoadData(&library_, code_.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  }
  ~Runner() override { cudaLibraryUnload(library_); }

  FaultRecord* fault_record() override { return device_.faults; }
  cudaStream_t stream() override { return stream_; }

  void launch(const char* name, const Grid& grid, void** arguments) override {
    const auto [blocks, threads] = std::pair{grid.blocks, grid.threads};
    if (!blocks.x || !blocks.y || !blocks.z) return;
    require(
        cudaLaunchKernel(kernel_named(name), {blocks.x, blocks.y, blocks.z},
                         {threads.x, threads.y, threads.z}, arguments, grid.shared_bytes, stream_),
        name);
  }

  // Uploads the arguments that are on the host, small ones in a single copy.
  void accept(const sg_array* arguments) {
    uploads_.clear();
    size_t total = 0;
    for (const Argument& argument : instance_.program.arguments) {
      const sg_array& given = *arguments++;
      if (argument.buffer < 0) continue;
      instance_.frame.addresses[argument.buffer] = given.data;
      if (given.on_device) continue;
      const size_t bytes = instance_.frame.sizes[instance_.buffer(argument.buffer).bytes];
      uploads_.push_back({argument.buffer, given.data, total, bytes});
      total += aligned(bytes);
    }
    const auto borrow = [&](size_t bytes) {
      return borrowed_.emplace_back(device_.allocate(bytes));
    };
    std::vector<void*>& addresses = instance_.frame.addresses;
    if (total == 0 || total > Staging::chunk || separates_buffers) {
      for (const Upload& upload : uploads_)
        device_.upload(addresses[upload.buffer] = borrow(upload.bytes), upload.source,
                       upload.bytes);
      return;
    }
    char* block = static_cast<char*>(borrow(total));
    device_.staging.send(block, total, stream_, [&](char* pinned) {
      for (const Upload& upload : uploads_) {
        addresses[upload.buffer] = block + upload.offset;
        if (upload.bytes) memcpy(pinned + upload.offset, upload.source, upload.bytes);
      }
    });
  }

  // Once the call's steps are queued, later work may have their memory.
  void release_arguments() {
    for (void* data : borrowed_) device_.release(data);
    borrowed_.clear();
  }

  // A recording that runs one step so many times.
  Recording repetition(int step, int count) const {
    const OpCall* op = instance_.step(step).op;
    return {{{step, step + 1, !op || op->capturable, count}}};
  }

  void run(StageSteps& steps, Recording& recording) {
    if (recording.segments.empty()) recording.segments = split(steps);
    for (Segment& segment : recording.segments) {
      if (!segment.is_graph) {
        queue(steps, segment);
        instance_.statistics.launches += segment.end - segment.begin;
        continue;
      }
      if (is_valid(segment, steps.stage)) patch(segment);
      else capture(steps, segment);
      SG_REQUIRE(cudaGraphLaunch(segment.executable, stream_));
      instance_.statistics.replays++;
    }
  }

 private:
  struct Upload {
    int buffer;
    const void* source;
    size_t offset, bytes;
  };

  cudaKernel_t kernel_named(const char* name) {
    cudaKernel_t& kernel = kernels_[name];
    if (!kernel) require(cudaLibraryGetKernel(&kernel, library_, name), name);
    return kernel;
  }

  std::vector<Segment> split(const StageSteps& steps) const {
    std::vector<Segment> segments;
    for (int number = steps.begin; number < steps.end; number++) {
      const OpCall* op = instance_.step(number).op;
      const bool is_graph = !op || op->capturable;
      if (segments.empty() || segments.back().is_graph != is_graph)
        segments.push_back({number, 0, is_graph});
      segments.back().end = number + 1;
    }
    // Launching one or two kernels costs less than patching and replaying them.
    for (Segment& segment : segments) {
      const bool has_op = instance_.step(segment.begin).op || instance_.step(segment.end - 1).op;
      if (segment.end - segment.begin <= 2 && !has_op) segment.is_graph = false;
    }
    return segments;
  }

  void queue(StageSteps& steps, Segment& segment) {
    if (segment.begin == steps.begin && segment.copies == 1 && instance_.program.can_fault)
      queue_kernel({kernel_named("sg_stamp"), 1, 1, nullptr, {}}, segment, true);
    for (int i = 0; i < (segment.end - segment.begin) * segment.copies; i++) {
      const int number = segment.begin + i / segment.copies;
      const Step& step = instance_.step(number);
      if (step.op) {
        instance_.run_op(*step.op, steps.op_plan(number), steps.stage);
        if (!segment.is_graph) continue;
        for (const Operand& operand : step.op->operands)
          if (can_move(operand.buffer, steps.stage))
            segment.fixed.push_back({operand.buffer, instance_.address(operand.buffer)});
        continue;
      }
      const Launch& launch = *step.launch;
      const auto size = [&](int i) { return unsigned(instance_.frame.sizes[launch.grid[i]]); };
      const auto can_change = [&](const Parameter& parameter) {
        return parameter.kind == Parameter::SIZE ||
               (parameter.kind == Parameter::BUFFER && can_move(parameter.index, steps.stage));
      };
      if (size(0) > 0)
        queue_kernel({kernel_named(launch.on_device), size(0), {size(1), size(2)}, &launch, {}},
                     segment,
                     std::any_of(launch.parameters.begin(), launch.parameters.end(), can_change));
    }
  }

  bool can_move(int number, int stage) const {
    const Buffer& buffer = instance_.buffer(number);
    return buffer.place == Place::ARENA ? buffer.stage != stage : buffer.place != Place::CONSTANT;
  }

  void queue_kernel(KernelNode kernel, Segment& segment, bool can_change) {
    refresh(kernel);
    SG_REQUIRE(cudaLaunchKernel(kernel.kernel, kernel.blocks, kernel.threads, addresses_of(kernel),
                                0, stream_));
    if (!segment.is_graph || !can_change) return;
    cudaStreamCaptureStatus status;
    const cudaGraphNode_t* last = nullptr;
    size_t count = 0;
    SG_REQUIRE(
        cudaStreamGetCaptureInfo(stream_, &status, nullptr, nullptr, &last, nullptr, &count));
    if (count != 1) throw Error{RuntimeError, "a captured kernel did not become one node"};
    kernel.node = *last;
    segment.patchable.push_back(std::move(kernel));
  }

  // Gives the kernel's parameters their current values. Returns whether any has changed.
  bool refresh(KernelNode& kernel) {
    slots_.clear();
    if (kernel.launch) {
      for (const Parameter& parameter : kernel.launch->parameters)
        slots_.push_back(instance_.value_of(parameter));
    } else {
      slots_.resize(2);
      slots_[0].pointer = device_.faults, slots_[1].integer = instance_.frame.call;
    }
    const bool is_same = kernel.slots.size() == slots_.size() &&
                         !memcmp(kernel.slots.data(), slots_.data(), slots_.size() * sizeof(Slot));
    if (!is_same) kernel.slots = slots_;
    return !is_same;
  }

  void** addresses_of(KernelNode& kernel) {
    slot_addresses_.clear();
    for (Slot& slot : kernel.slots) slot_addresses_.push_back(&slot);
    return slot_addresses_.data();
  }

  bool is_valid(const Segment& segment, int stage) const {
    const auto is_in_place = [&](const auto& buffer) {
      return instance_.address(buffer.first) == buffer.second;
    };
    return segment.executable && segment.arena == instance_.frame.arenas[stage] &&
           std::all_of(segment.fixed.begin(), segment.fixed.end(), is_in_place);
  }

  void patch(Segment& segment) {
    for (KernelNode& kernel : segment.patchable) {
      if (!refresh(kernel)) continue;
      const cudaKernelNodeParams parameters = {
          kernel.kernel, kernel.blocks, kernel.threads, 0, addresses_of(kernel), nullptr};
      SG_REQUIRE(cudaGraphExecKernelNodeSetParams(segment.executable, kernel.node, &parameters));
    }
  }

  void capture(StageSteps& steps, Segment& segment) {
    segment.discard();
    segment.arena = instance_.frame.arenas[steps.stage];
    // Relaxed, because libraries load their kernels on first use.
    SG_REQUIRE(cudaStreamBeginCapture(device_.capture_stream, cudaStreamCaptureModeRelaxed));
    stream_ = device_.capture_stream;
    const auto finish = [&] {
      stream_ = device_.compute_stream();
      return cudaStreamEndCapture(device_.capture_stream, &segment.graph);
    };
    try {
      queue(steps, segment);
    } catch (...) {
      finish(), cudaGetLastError();
      throw;
    }
    require(finish(), "capturing the step (a capturable op may only queue work on sg::stream())");
    SG_REQUIRE(cudaGraphInstantiate(&segment.executable, segment.graph, 0));
    instance_.statistics.captures++;
  }

  Instance& instance_;
  Device& device_;
  const std::string code_;  // The driver may load it lazily.
  cudaLibrary_t library_ = nullptr;
  cudaStream_t stream_;
  std::unordered_map<const char*, cudaKernel_t> kernels_;  // By the address of the name.
  std::vector<Upload> uploads_;
  std::vector<void*> borrowed_;
  std::vector<Slot> slots_;
  std::vector<void*> slot_addresses_;
};

}  // namespace sg
