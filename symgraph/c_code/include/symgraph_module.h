// How a generated module describes itself to the runtime. This is no public interface.
#pragma once

#include <initializer_list>

#include "symgraph.h"
#include "symgraph_op.h"

namespace sg {

// Each parameter of a generated kernel takes 8 bytes.
union Slot {
  void* pointer;
  int64_t integer;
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

struct EntryPoints {
  Hook init, cleanup, init_plan, cleanup_plan, step;
  void* (*new_plan)();
  void (*delete_plan)(void*);
  const void* params;  // Null if the hooks have them as constants.
};
template <class Base, class T> Base* create() { return new T(); }
template <class Base, class T> void destroy(Base* object) { delete static_cast<T*>(object); }

struct StepName {
  const char* text;
  decltype(Job::work) on_host;  // For a generated kernel on the CPU.
};

struct Message {
  ErrorKind kind;
  const char* format;
};

struct Module {
  bool is_gpu, can_fault;
  Services** services;
  int (*load)();
  StateBase* (*new_state)();
  void (*delete_state)(StateBase*);
  // Checks and fills in the sizes of all stages up to `stage`. A failure may set `origin`.
  int (*evaluate)(int stage, const sg_array* arguments, const int64_t* measured, int64_t* table,
                  int* origin);
  std::initializer_list<StepName> names;
  std::initializer_list<EntryPoints> entry_points;
  std::initializer_list<Message> messages;
  const char* tables;  // They refer to those three by position. runtime/program.h reads them.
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
