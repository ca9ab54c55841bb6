// Errors travel as exceptions inside the runtime, and become return codes at its C interface.
#pragma once

#include <cstdio>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "symgraph_module.h"

namespace sg {

struct Error {
  ErrorKind kind;
  std::string message;
};

// The text around a problem that names the user's operation and line.
struct Label {
  std::string before, after;

  std::string around(const std::string& problem) const { return before + problem + after; }
};

// What each fault that a kernel may raise means. Its id is its position plus one.
class FaultMessages {
 public:
  unsigned long long id_of(ErrorKind kind, const std::string& format, const Label& label) {
    const std::lock_guard<std::mutex> lock(mutex_);
    auto& id = ids_[char('0' + kind) + label.around(format)];
    if (!id) {
      messages_.push_back({kind, format, label});
      id = messages_.size();
    }
    return id;
  }

  Error error_for(const FaultRecord& record) {
    const std::lock_guard<std::mutex> lock(mutex_);
    Message message = messages_.at(record.id - 1);
    for (const int64_t value : {record.a, record.b}) {
      const size_t place = message.format.find("%lld");
      if (place != std::string::npos) message.format.replace(place, 4, std::to_string(value));
    }
    return {message.kind, message.label.around(message.format)};
  }

 private:
  struct Message {
    ErrorKind kind;
    std::string format;
    Label label;
  };
  std::mutex mutex_;
  std::vector<Message> messages_;
  std::unordered_map<std::string, unsigned long long> ids_;
};

inline FaultMessages& fault_messages = *new FaultMessages;

inline Error out_of_memory(size_t bytes, const char* where) {
  return {MemoryError, "cannot allocate " + std::to_string(bytes) + " bytes on " + where};
}

}  // namespace sg
