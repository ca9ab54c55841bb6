// A loaded module with its state: runs single steps, and serves the sections that they contain.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <exception>
#include <memory>
#include <stdexcept>
#include <utility>

#include "errors.h"
#include "held_outputs.h"
#include "order.h"
#include "ranks.h"

namespace sg {

// What one node keeps for one set of sizes.
struct OpPlan {
  const OpCall* op = nullptr;
  std::vector<int64_t> shapes, sizes;
  std::vector<Array> arrays;
  std::string input_shapes;  // For errors.
  void* state = nullptr;
  size_t workspace_bytes = 0, workspace_offset = 0;
  OwnedFaults faults;
  bool has_dated_faults = false, has_undated_faults = false;
};

// See sg_call_unlocking.
struct CallersLock {
  void (*unlock)(void*);
  void* lock;

  void release() {
    if (unlock) std::exchange(unlock, nullptr)(lock);
  }
};

// The memory and the sizes of the call in progress, for its steps to look up.
struct Frame {
  std::vector<int64_t> sizes;
  std::vector<void*> addresses;        // Of the buffers outside the arenas.
  std::vector<char*> arenas;           // One for each stage.
  std::vector<const size_t*> offsets;  // For each stage, those of its current plan.
  const uint32_t* faults = nullptr;    // The numbers of the current plan's messages.
  uint64_t call = 0;
  CallersLock callers_lock = {};
  std::vector<int64_t> turns;  // The position of each running loop, outermost first.
  std::vector<int> stand_ins;  // For each buffer, itself or the spare that it has traded with.
};

inline std::string read_file(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(fopen(path.c_str(), "rb"), fclose);
  if (!file) throw Error{RuntimeError, "cannot read " + path};
  std::string data;
  char chunk[1 << 14];
  while (size_t count = fread(chunk, 1, sizeof chunk, file.get())) data.append(chunk, count);
  return data;
}

// What differs between devices in the services to sections.
struct Backend {
  virtual ~Backend() = default;
  virtual FaultRecord* fault_record() = 0;
  virtual CUstream_st* stream() { return nullptr; }
  virtual void launch(const char*, const Grid&, void**) {
    throw Error{RuntimeError, "kernels can be launched only on a GPU"};
  }
  virtual Preparation prepare_fastest(OpPlan&, const Candidates&) {
    throw Error{RuntimeError, "candidates can be timed only on a GPU"};
  }
};

class Instance {
 public:
  Instance(const std::string& folder, const sg_options& given)
      : device(Device::get(given.device)),
        program(open(folder)),
        options{bool(given.allow_tf32), bool(given.deterministic), Kernels(given.kernels),
                given.limits_workspace ? given.workspace_limit : size_t(-1)},
        tuning_folder(given.tuning_folder ? given.tuning_folder : ""),
        is_interrupted(given.is_interrupted),
        callback_(given.callback) {
    for (int i = 0; i < given.origin_count; i++)
      labels_.push_back({given.origins[2 * i] + std::string(": "),
                         std::string(" (") + given.origins[2 * i + 1] + ")"});
    frame.sizes.assign(program.sizes.begin(), program.sizes.end());
    frame.addresses.resize(program.buffers.size());
    for (size_t number = 0; number < program.buffers.size(); number++)
      frame.stand_ins.push_back(number);
    frame.arenas.resize(program.stages.size());
    frame.offsets.resize(program.stages.size());
  }

  // Runs the init sections. `stop` cleans up after those that began, also if one failed.
  void start(Backend& backend) {
    backend_ = &backend;
    {
      static std::mutex loading;
      const std::lock_guard<std::mutex> lock(loading);
      serve(-1, nullptr, [&] { return program.load(); });
    }
    state_ = program.new_state();
    for (const Step& step : program.steps) {
      if (!step.op) continue;
      started_.push_back(step.op);
      run_hook(step.op->init, *step.op, nullptr);
    }
  }

  void stop() {
    for (; !started_.empty(); started_.pop_back())
      run_cleanup(started_.back()->cleanup, *started_.back(), nullptr);
    if (state_) program.delete_state(state_);
    state_ = nullptr;
  }

  void evaluate_sizes(int stage, const sg_array* arguments, const int64_t* measured) {
    int origin = -1;
    try {
      serve(-1, nullptr, [&] {
        return program.evaluate(stage, arguments, measured, frame.sizes.data(), &origin);
      });
    } catch (Error& error) {
      throw Error{error.kind, label(origin).around(error.message)};
    }
  }

  const Buffer& buffer(int number) const { return program.buffers.begin()[number]; }
  const Step& step(int number) const { return program.steps.begin()[number]; }
  // The step after `number` and all that are nested in it.
  int next_step(int number) const {
    const Loop* loop = step(number).loop;
    return number + 1 + (loop ? loop->body + loop->settling : 0);
  }
  size_t bytes_of(int number) const { return frame.sizes[buffer(number).bytes]; }

  void* address(int number) const {
    number = frame.stand_ins[number];
    const Buffer& found = buffer(number);
    if (found.place != Place::ARENA) return frame.addresses[number];
    return in_arena(found.stage, frame.offsets[found.stage][number]);
  }

  void* in_arena(int stage, size_t offset) const {
    return reinterpret_cast<void*>(uintptr_t(frame.arenas[stage]) + offset);
  }

  Slot value_of(const Parameter& parameter) const {
    Slot slot;
    switch (parameter.kind) {
      case Parameter::BUFFER: slot.pointer = address(parameter.index); break;
      case Parameter::SIZE: slot.integer = frame.sizes[parameter.index]; break;
      case Parameter::TURN: slot.integer = frame.turns[parameter.index]; break;
      case Parameter::FAULT: slot.integer = dated(frame.faults[parameter.index], frame.call); break;
      default: slot.pointer = backend_->fault_record();
    }
    return slot;
  }

  // A GPU reports a fault long after the call, so its message gets the present sizes now.
  std::vector<uint32_t> register_faults(OwnedFaults& owner) const {
    std::vector<uint32_t> numbers;
    for (const FaultSite& site : program.faults) {
      std::string shapes;
      for (List<SizeRef> shape : site.shapes) show_shape(shapes, shape);
      numbers.push_back(owner.number_of(numbers.size(), site.kind, site.format,
                                        [&] { return label(site.origin, shapes); }));
    }
    return numbers;
  }

  bool has_undated_faults(const OpPlan& plan) const {
    return plan.has_undated_faults || !faults_.empty();
  }

  void init_plan(const OpCall& op, OpPlan& plan) {
    for (const Operand& operand : op.operands)
      for (SizeRef size : operand.shape) plan.shapes.push_back(frame.sizes[size]);
    const int64_t* shape = plan.shapes.data();
    for (const Operand& operand : op.operands) {
      plan.arrays.push_back({nullptr, shape, int(operand.shape.size())});
      shape += operand.shape.size();
    }
    for (SizeRef size : op.sizes) plan.sizes.push_back(frame.sizes[size]);
    for (int i = 0; i < op.inputs; i++) show_shape(plan.input_shapes, op.operands.begin()[i].shape);
    plan.op = &op, plan.state = op.new_plan();
    run_hook(op.init_plan, op, &plan);
  }

  void cleanup_plan(const OpCall& op, OpPlan& plan) {
    if (!plan.state) return;
    for (Array& array : plan.arrays) array.data = nullptr;
    run_cleanup(op.cleanup_plan, op, &plan);
    op.delete_plan(plan.state);
  }

  void run_op(const OpCall& op, OpPlan& plan, int stage) {
    for (size_t i = 0; i < plan.arrays.size(); i++) {
      const Operand& operand = op.operands.begin()[i];
      plan.arrays[i].data =
          static_cast<char*>(address(operand.buffer)) + frame.sizes[operand.offset];
    }
    for (size_t i = op.inputs; !held.empty() && i < plan.arrays.size(); i++)
      if (plan.arrays[i].size()) held.forget(plan.arrays[i].data);  // A dead handle lay there.
    workspace_ = in_arena(stage, plan.workspace_offset);
    run_hook(op.step, op, &plan, op.only_launches);
  }

  // From within `init_plan`: runs the step on the arrays that the plan has been lent.
  void run_trial(OpPlan& plan, void* workspace) {
    workspace_ = workspace;
    serve(plan.op->origin, &plan, [&] { return plan.op->step(state_); });
  }

  // Gives an output of the step that this thread is running its memory. See `sg::allocate`.
  static void* allocate_output(const void* handle, size_t itemsize, int rank,
                               const int64_t* shape) {
    if (!context_ || !context_->plan || !handle)
      throw Error{RuntimeError, "only a step can allocate an output"};
    const OpPlan& plan = *context_->plan;
    Instance& instance = *context_->instance;
    for (size_t i = plan.op->inputs; i < plan.arrays.size(); i++)
      if (plan.arrays[i].data == handle &&
          instance.bytes_of(plan.op->operands.begin()[i].buffer) == itemsize)
        return instance.held.allocate(handle, itemsize, rank, shape);
    throw Error{TypeError, "sg::allocate needs an output that the op sizes, and its element type"};
  }

  Label label(int origin, const std::string& shapes = "") const {
    const Label found = origin >= 0 && size_t(origin) < labels_.size() ? labels_[origin] : Label{};
    return {found.before + shapes, found.after};
  }

  Device& device;
  const Program program;
  Options options;
  const std::string tuning_folder;
  int (*const is_interrupted)();
  int64_t next_check = 0;  // When to ask that again, in nanoseconds.
  sg_ranks* ranks = nullptr;
  Frame frame;
  HeldOutputs held{device};
  sg_statistics statistics = {};

 private:
  // The section that this thread is running.
  struct Context {
    Instance* instance;
    int origin;
    OpPlan* plan;
    bool can_be_patched;  // It is a step that runs again when its kernels need new arguments.
    Error error;
  };
  static inline thread_local Context* context_ = nullptr;

  struct ContextServices : Device::Services {
    void set_error(ErrorKind kind, const char* format, va_list values) override {
      char text[2048];
      vsnprintf(text, sizeof text, format, values);
      if (context_) context_->error = {kind, text};
    }
    Fault fault(ErrorKind kind, const char* format) override {
      Instance& instance = *context_->instance;
      OpPlan* plan = context_->plan;
      uint64_t id =
          (plan ? plan->faults : instance.faults_).number_of(context_->origin, kind, format, [&] {
            return instance.label(context_->origin, plan ? plan->input_shapes : "");
          });
      if (context_->can_be_patched)
        id = dated(id, instance.frame.call), plan->has_dated_faults = true;
      else if (plan) plan->has_undated_faults = true;
      return {instance.backend_->fault_record(), id};
    }
    Options options() override { return context_->instance->options; }
    void request_workspace(size_t bytes) override {
      if (OpPlan* plan = context_->plan)
        plan->workspace_bytes = std::max(plan->workspace_bytes, bytes);
    }
    void* workspace() override { return context_->instance->workspace_; }
    void* resource(const char* name, void* (*create)()) override {
      Device& device = context_->instance->device;
      const std::lock_guard<std::recursive_mutex> lock(device.resources_mutex);
      void*& found = device.resources[name];
      return found ? found : found = create();
    }
    CUstream_st* stream() override {
      if (context_->can_be_patched)
        throw std::logic_error("the op declares only_launches, but its step asks for the stream");
      return context_->instance->backend_->stream();
    }
    int launch(const char* kernel, const Grid& grid, void** arguments) override {
      return attempt([&] { context_->instance->backend_->launch(kernel, grid, arguments); });
    }
    int allocate(const Array& output, size_t itemsize, int rank, const int64_t* shape,
                 void** data) override {
      return attempt([&] { *data = allocate_output(output.data, itemsize, rank, shape); });
    }
    const Array* held_output(const Array& handle) override {
      const Array* found = nullptr;
      attempt([&] { found = &context_->instance->held.find(handle.data); });
      return found;
    }
    int call_back(int number) override {
      return attempt([&] { context_->instance->call_back(number, *context_->plan); });
    }
    const void* ranks() override { return context_->instance->ranks; }
    Preparation prepare_fastest(const Candidates& candidates) override {
      try {
        if (!context_->plan) throw Error{RuntimeError, "prepare_fastest belongs in init_code_plan"};
        return context_->instance->backend_->prepare_fastest(*context_->plan, candidates);
      } catch (const Error& error) {
        context_->error = error;
        return Preparation::failed;
      }
    }
  };

  // Does the work of a service, and turns an exception into the section's error.
  template <class Work> static int attempt(Work work) {
    try {
      return work(), 0;
    } catch (const Error& error) {
      context_->error = error;
      return 1;
    }
  }

  void call_back(int number, const OpPlan& plan) const {
    if (!callback_) throw Error{RuntimeError, "it is written in Python, so it needs a callback"};
    std::vector<sg_array> operands;
    for (const Array& array : plan.arrays) {
      operands.push_back({array.data, array.rank, Device::is_gpu, {}});
      std::copy(array.shape, array.shape + array.rank, operands.back().shape);
    }
    if (callback_(number, plan.op->origin, operands.data(), plan.sizes.data()))
      throw Error{Interrupted, "its callback failed"};
  }

  // Modules stay loaded: threads and libraries may hold on to their code.
  static const Module& open(const std::string& folder) {
    void* library = dlopen((folder + "/module.so").c_str(), RTLD_NOW | RTLD_LOCAL);
    void* symbol = library ? dlsym(library, "sg_module") : nullptr;
    if (!symbol) throw Error{RuntimeError, std::string("cannot load the module: ") + dlerror()};
    const Module& module = *static_cast<const Module*>(symbol);
    if (module.is_gpu != Device::is_gpu)
      throw Error{RuntimeError, "the module was built for another kind of device than the runtime"};
    static ContextServices services;
    *module.services = &services;
    return module;
  }

  // Runs module code, and throws the error that it sets.
  template <class Code>
  void serve(int origin, OpPlan* plan, Code code, bool can_be_patched = false) {
    Context context{this, origin, plan, can_be_patched, {RuntimeError, ""}};
    Context* const outer = context_;
    context_ = &context;
    int status = 1;
    try {
      status = code();
    } catch (const std::exception& exception) {
      context.error = {RuntimeError, exception.what()};
    } catch (...) {
    }
    context_ = outer;
    if (!status) return;
    if (context.error.message.empty())
      context.error.message = "it failed without calling sg::error";
    throw context.error;
  }

  void run_hook(Hook hook, const OpCall& op, OpPlan* plan, bool can_be_patched = false) {
    if (!hook) return;
    state_->sg_current =
        plan ? Current{plan->arrays.data(), plan->sizes.data(), plan->state, op.params} : Current{};
    try {
      serve(op.origin, plan, [&] { return hook(state_); }, can_be_patched);
    } catch (const Error& error) {
      throw Error{error.kind,
                  label(op.origin, plan ? plan->input_shapes : "").around(error.message)};
    }
  }

  void run_cleanup(Hook hook, const OpCall& op, OpPlan* plan) {
    try {
      run_hook(hook, op, plan);
    } catch (const Error& error) {
      fprintf(stderr, "symgraph: a cleanup failed: %s\n", error.message.c_str());
    }
  }

  // Appends a shape to the list that opens an error, which reads "(2, 3) and (4,): ".
  void show_shape(std::string& shown, List<SizeRef> shape) const {
    if (!shape.size()) return;
    if (!shown.empty()) shown.replace(shown.size() - 2, 2, " and ");
    const char* separator = "(";
    for (SizeRef size : shape)
      shown += separator + std::to_string(frame.sizes[size]), separator = ", ";
    shown += shape.size() == 1 ? ",): " : "): ";
  }

  const decltype(sg_options::callback) callback_;
  std::vector<Label> labels_;
  std::vector<const OpCall*> started_;
  OwnedFaults faults_;  // Those from sections that belong to no plan.
  Backend* backend_ = nullptr;
  StateBase* state_ = nullptr;
  void* workspace_ = nullptr;
};

// The steps of one stage, with what each node has prepared for the current sizes.
struct StageSteps {
  int stage, begin, end;
  std::vector<OpPlan> ops;  // For each step.
  Order order = {};         // Only on a GPU.

  OpPlan& op_plan(int step) { return ops[step - begin]; }
};

}  // namespace sg
