// Remembers between processes which candidate was the fastest: a small file for each problem.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <optional>

#include "instance.h"

namespace sg {

class TuningRecords {
 public:
  // Without a folder, nothing is remembered.
  explicit TuningRecords(std::string folder) : folder_(std::move(folder)) {}

  // Only the very text that `store` would write counts, so no damage can pass for a choice.
  std::optional<int> find(const std::string& problem, int count) const try {
    if (folder_.empty()) return {};
    const std::string text = read_file(path_for(problem));
    for (int candidate = 0; candidate < count; candidate++)
      if (text == record(problem, candidate)) return candidate;
    return {};
  } catch (const Error&) {
    return {};
  }

  // The file appears by a rename. A failure to write it only means timing again next time.
  void store(const std::string& problem, int candidate) const {
    if (folder_.empty()) return;
    mkdir(folder_.c_str(), 0700);
    const std::string path = path_for(problem), text = record(problem, candidate);
    std::string draft = path + ".XXXXXX";
    const int file = mkstemp(draft.data());
    if (file < 0) return;
    const bool is_written = write(file, text.data(), text.size()) == ssize_t(text.size());
    if (close(file) || !is_written || rename(draft.c_str(), path.c_str())) unlink(draft.c_str());
  }

 private:
  static std::string digest(const std::string& text) {
    return std::to_string(std::hash<std::string>()(text));
  }
  static std::string record(const std::string& problem, int candidate) {
    const std::string text = problem + "\nfastest: " + std::to_string(candidate) + "\n";
    return text + "checksum: " + digest(text) + "\n";
  }
  std::string path_for(const std::string& problem) const { return folder_ + "/" + digest(problem); }

  const std::string folder_;
};

}  // namespace sg
