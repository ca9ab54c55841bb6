// Errors travel as exceptions inside the runtime, and become return codes at its C interface.
#pragma once

#include <cstdio>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "program.h"

namespace sg {

struct Error {
  ErrorKind kind;
  std::string message;
};

// The caller's own code ended the call, and knows why.
constexpr ErrorKind Interrupted = ErrorKind(8);

// The text around a problem that names the user's operation and line.
struct Label {
  std::string before, after;

  std::string around(const std::string& problem) const { return before + problem + after; }
};

// The id of a fault has the number of its message in the low half. The high half has a date, from
// which the host can tell the call, or is 0.
constexpr uint64_t dates = 0xffffffff;
inline uint64_t dated(uint32_t message, uint64_t call) {
  return (call % dates + 1) << 32 | message;
}

// The call, of those up to `latest`, that raised the fault.
inline uint64_t call_of(const FaultRecord& record, uint64_t latest) {
  const uint64_t date = record.id >> 32;
  return date ? latest - (latest + dates - (date - 1)) % dates : latest;
}

// What each fault that a kernel may raise means.
class FaultMessages {
 public:
  uint32_t add(ErrorKind kind, const char* format, const Label& label) {
    const std::lock_guard<std::mutex> lock(mutex_);
    do last_ += fault_kinds;
    while (!last_ || messages_.count(last_ / fault_kinds));
    messages_[last_ / fault_kinds] = {format, label};
    return last_ + kind % fault_kinds;
  }

  void remove(uint32_t number) {
    const std::lock_guard<std::mutex> lock(mutex_);
    messages_.erase(number / fault_kinds);
  }

  Error error_for(const FaultRecord& record) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto found = messages_.find(uint32_t(record.id) / fault_kinds);
    if (found == messages_.end()) return {RuntimeError, "an op raised a fault of a dropped plan"};
    Message message = found->second;
    for (const int64_t value : {record.a, record.b}) {
      const size_t place = message.format.find("%lld");
      if (place != std::string::npos) message.format.replace(place, 4, std::to_string(value));
    }
    return {ErrorKind(record.id % fault_kinds), message.label.around(message.format)};
  }

 private:
  struct Message {
    std::string format;
    Label label;
  };
  std::mutex mutex_;
  std::unordered_map<uint32_t, Message> messages_;
  uint32_t last_ = 0;
};

inline FaultMessages& fault_messages = *new FaultMessages;

// The messages that live as long as one plan, or one function.
class OwnedFaults {
 public:
  OwnedFaults() = default;
  OwnedFaults(const OwnedFaults&) = delete;
  ~OwnedFaults() {
    for (const Entry& entry : entries_) fault_messages.remove(entry.number);
  }

  // Adds the message if it is new. `site` tells apart those whose `label()` differs.
  template <class MakeLabel>
  uint32_t number_of(int site, ErrorKind kind, const char* format, MakeLabel label) {
    for (const Entry& entry : entries_)
      if (entry.site == site && entry.kind == kind && entry.format == format) return entry.number;
    entries_.push_back({site, kind, format, fault_messages.add(kind, format, label())});
    return entries_.back().number;
  }

  bool empty() const { return entries_.empty(); }

 private:
  struct Entry {
    int site;
    ErrorKind kind;
    std::string format;
    uint32_t number;
  };
  std::vector<Entry> entries_;
};

inline Error out_of_memory(size_t bytes, const std::string& where) {
  return {MemoryError, "cannot allocate " + std::to_string(bytes) + " bytes on " + where};
}

}  // namespace sg
