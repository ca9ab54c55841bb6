// A module's buffers and steps, read from the text that compiler/tables.py writes.
#pragma once

#include <cstdlib>
#include <cstring>
#include <new>
#include <vector>

#include "symgraph_module.h"

namespace sg {

template <class T> struct List {
  const T* items;
  size_t count;

  const T* begin() const { return items; }
  const T* end() const { return items + count; }
  size_t size() const { return count; }
};

using SizeRef = int;  // A position in the table of sizes.

enum class Place { ARGUMENT, STATE, CONSTANT, RESULT, ARENA };

struct Buffer {
  Place place;
  int64_t index;  // Among the arguments, state or results; for a constant, its byte offset.
  SizeRef bytes;
  int stage, first_step, last_step;
};

struct Operand {
  int buffer;
  List<SizeRef> shape;
  SizeRef offset;  // In bytes. Only the inputs of the CPU's matrix products have any.
};

struct Argument {
  int rank;
  int buffer;    // -1 if no step reads its elements.
  bool is_size;  // The host reads its value.
};

struct Parameter {
  enum Kind { BUFFER, SIZE, TURN, FAULT, FAULT_RECORD, RESIDENT_BLOCKS } kind;
  int index;
};

struct Launch {
  decltype(Job::work) on_host;  // Its context is the slots.
  const char* on_device;
  // On a GPU: blocks, and threads along x and y. On the CPU: tasks, elements, and the operations
  // for each element.
  SizeRef grid[3];
  List<Parameter> parameters;
};

struct OpCall : EntryPoints {
  int origin;
  bool capturable, only_launches;
  int meeting;  // Not 0 if all ranks take the step together, and negative for the last such.
  int inputs;
  List<Operand> operands;  // The inputs, then the outputs.
  List<SizeRef> sizes;
};

// A carried value is in `buffer` as a turn begins, and the next one in `spare` as it ends.
struct Carry {
  int buffer, spare;
};

// In the table it is followed by its body, and then by the steps that copy each spare to its
// buffer.
struct Loop {
  int body, settling;  // Numbers of steps.
  SizeRef length;
  int limit;  // -1, or a buffer with the number of turns to take in place of `length`.
  bool reverse;
  bool stops;  // Whether it ends as soon as the first carry is false.
  List<Carry> carries;
};

struct Step {
  const Launch* launch;  // One of these three is set.
  const OpCall* op;
  const Loop* loop;
  const char* name;
  List<int> origins;
  List<int> reads, writes;  // Buffers.
  List<int> after;          // On a GPU, the steps that it waits for.
};

struct Measure {
  int index, buffer;
};

struct Stage {
  int steps;
  List<SizeRef> key;       // The sizes that select a plan.
  List<Measure> measures;  // What the host reads back afterwards.
};

struct FaultSite : Message {
  int origin;
  List<List<SizeRef>> shapes;  // Of the operands that the user gave the operation.
};

// Reads the members of structs in their order. Only integers and the brackets of lists count.
class TableReader {
 public:
  explicit TableReader(const Module& module) : module_(module), at_(module.tables) {}
  TableReader(const TableReader&) = delete;
  ~TableReader() {
    for (void* memory : owned_) free(memory);
  }

  template <class... T> void operator()(T&... values) { (read(values), ...); }

 private:
  char next() { return *(at_ = strpbrk(at_, "[]-0123456789")); }
  int64_t number() { return next(), strtoll(at_, const_cast<char**>(&at_), 10); }

  // Changes the size of an allocation that lives as long as the reader.
  void* resize(size_t allocation, size_t bytes) {
    void* memory = realloc(owned_[allocation], bytes);
    if (!memory) throw std::bad_alloc();
    return owned_[allocation] = memory;
  }
  size_t new_allocation() { return owned_.push_back(nullptr), owned_.size() - 1; }
  template <class T> T& make() { return *new (resize(new_allocation(), sizeof(T))) T(); }

  template <class T> void read(T& value) { value = T(number()); }
  template <class T> void read(List<T>& list) {
    const size_t allocation = new_allocation();
    T* items = nullptr;
    size_t count = 0;
    for (next(), at_++; next() != ']'; count++) {
      if (!(count & (count - 1))) items = (T*)resize(allocation, (2 * count + 1) * sizeof(T));
      read(*new (items + count) T());
    }
    at_++;
    list = {items, count};
  }

  void read(Buffer& b) { (*this)(b.place, b.index, b.bytes, b.stage, b.first_step, b.last_step); }
  void read(Operand& operand) { (*this)(operand.buffer, operand.shape, operand.offset); }
  void read(Argument& argument) { (*this)(argument.rank, argument.buffer, argument.is_size); }
  void read(Parameter& parameter) { (*this)(parameter.kind, parameter.index); }
  void read(Carry& carry) { (*this)(carry.buffer, carry.spare); }
  void read(Measure& measure) { (*this)(measure.index, measure.buffer); }
  void read(Stage& stage) { (*this)(stage.steps, stage.key, stage.measures); }
  void read(FaultSite& site) {
    static_cast<Message&>(site) = module_.messages.begin()[number()];
    (*this)(site.origin, site.shapes);
  }
  void read(Step& step) {
    enum { LAUNCH, CALL, LOOP };
    const int kind = number();
    const StepName& name = module_.names.begin()[number()];
    step.name = name.text;
    if (kind == LAUNCH) step.launch = &read_launch(name);
    if (kind == CALL) step.op = &read_call();
    if (kind == LOOP) step.loop = &read_loop();
    (*this)(step.origins, step.reads, step.writes, step.after);
  }

  const Launch& read_launch(const StepName& name) {
    Launch& launch = make<Launch>();
    launch.on_host = name.on_host, launch.on_device = name.text;
    (*this)(launch.grid[0], launch.grid[1], launch.grid[2], launch.parameters);
    return launch;
  }
  const OpCall& read_call() {
    OpCall& op = make<OpCall>();
    static_cast<EntryPoints&>(op) = module_.entry_points.begin()[number()];
    (*this)(op.origin, op.capturable, op.only_launches, op.meeting, op.inputs, op.operands,
            op.sizes);
    return op;
  }
  const Loop& read_loop() {
    Loop& loop = make<Loop>();
    (*this)(loop.body, loop.settling, loop.length, loop.limit, loop.reverse, loop.stops);
    read(loop.carries);
    return loop;
  }

  const Module& module_;
  const char* at_;
  std::vector<void*> owned_;
};

struct Program : Module {
  explicit Program(const Module& module) : Module(module), read_(module) {
    read_(sizes, arguments, state, results, buffers, steps, stages, faults);
  }

  List<int64_t> sizes;
  List<Argument> arguments;
  List<int> state;
  List<Operand> results;
  List<Buffer> buffers;
  List<Step> steps;
  List<Stage> stages;
  List<FaultSite> faults;

 private:
  TableReader read_;  // It owns the lists.
};

}  // namespace sg
