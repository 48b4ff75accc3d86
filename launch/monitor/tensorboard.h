#pragma once

#include <string>
#include <utility>
#include <vector>

#include "common/core/log.h"

namespace oarlock {

// A TensorBoard event file. Each call appends one record, and throws Error if it cannot. The
// Monitor owns it, and calls it on the coordinator's thread.
class EventFile {
 public:
  using Scalars = std::vector<std::pair<std::string, double>>;  // By tag.

  explicit EventFile(const Path& path);

  // Marks a restart at `step`. Readers then forget what this and earlier files say of any later
  // step.
  void start_from(uint64_t step);
  void add(uint64_t step, const Scalars& scalars);

 private:
  void append(uint64_t step, const std::string& content);

  AppendFile file_;
};

}  // namespace oarlock
