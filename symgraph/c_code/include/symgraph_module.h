// How a generated module describes itself to the runtime. This is no public interface.
#pragma once

#include <initializer_list>

#include "symgraph.h"
#include "symgraph_op.h"

namespace sg {

template <class T> using List = std::initializer_list<T>;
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
};

struct Argument {
  int rank;
  int buffer;    // -1 if no step reads its elements.
  bool is_size;  // The host reads its value.
};

// Each parameter of a generated kernel takes 8 bytes.
struct Parameter {
  enum Kind { BUFFER, SIZE, TURN, FAULT, FAULT_RECORD, RESIDENT_BLOCKS } kind;
  int index;
};
union Slot {
  void* pointer;
  int64_t integer;
};

struct Launch {
  decltype(Job::work) on_host;  // Its context is the slots.
  const char* on_device;
  // On a GPU: blocks, and threads along x and y. On the CPU: tasks, elements, and the operations
  // for each element.
  SizeRef grid[3];
  List<Parameter> parameters;
};

// The operands of the node whose section is running.
struct Current {
  const Array* arrays;
  const int64_t* sizes;
  void* plan;
  const void* params;
};
struct StateBase {
  Current sg_current;
};

using Hook = int (*)(StateBase*);
template <class State, int (State::*method)()> int hook(StateBase* state) {
  return (static_cast<State*>(state)->*method)();
}

struct OpCall {
  Hook init, cleanup, init_plan, cleanup_plan, step;
  void* (*new_plan)();
  void (*delete_plan)(void*);
  const void* params;  // Null if the hooks have them as constants.
  int origin;
  bool capturable, only_launches;
  int inputs;
  List<Operand> operands;  // The inputs, then the outputs.
  List<SizeRef> sizes;
};
template <class Base, class T> Base* create() { return new T(); }
template <class Base, class T> void destroy(Base* object) { delete static_cast<T*>(object); }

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

struct FaultSite {
  ErrorKind kind;
  const char* format;
  int origin;
  List<List<SizeRef>> shapes;  // Of the operands that the user gave the operation.
};

struct Program {
  bool is_gpu, can_fault;
  Services** services;
  int (*load)();
  StateBase* (*new_state)();
  void (*delete_state)(StateBase*);
  // Checks and fills in the sizes of all stages up to `stage`. A failure may set `origin`.
  int (*evaluate)(int stage, const sg_array* arguments, const int64_t* measured, int64_t* table,
                  int* origin);
  List<int64_t> sizes;
  List<Argument> arguments;
  List<int> state;
  List<Operand> results;
  List<Buffer> buffers;
  List<Step> steps;
  List<Stage> stages;
  List<FaultSite> faults;
};

// An integer whose arithmetic throws where it would overflow.
struct Size {
  struct Overflow {};
  int64_t value;

  operator int64_t() const { return value; }
};
#define SG_CHECKED(symbol, name)                                             \
  __attribute__((noinline)) inline Size name##_sizes(int64_t a, int64_t b) { \
    if (__builtin_##name##_overflow(a, b, &a)) throw Size::Overflow{};       \
    return {a};                                                              \
  }                                                                          \
  inline Size operator symbol(Size a, Size b) { return name##_sizes(a, b); } \
  template <class T> Size operator symbol(Size a, T b) { return name##_sizes(a, b); }
SG_CHECKED(+, add)
SG_CHECKED(-, sub)
SG_CHECKED(*, mul)
#undef SG_CHECKED
inline Size operator-(int64_t a, Size b) { return sub_sizes(a, b); }
inline Size operator-(int a, Size b) { return sub_sizes(a, b); }
inline Size operator-(Size a) { return sub_sizes(0, a); }

inline int wrong_size(int argument, int axis, long long actual, long long wanted) {
  return error(ValueError, "argument %d has size %lld on axis %d, where %lld is expected", argument,
               actual, axis, wanted);
}

}  // namespace sg
