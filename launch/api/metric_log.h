#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/core/storage/late_writer.h"
#include "launch/monitor/tensorboard.h"

namespace oarlock {

// The metrics that a script logs: lines of FOLDER/metrics.jsonl, and TensorBoard's events. A
// Session owns it, and calls it on its caller's thread. Its methods throw Error if they cannot
// write.
class MetricLog {
 public:
  using Values = std::map<std::string, double>;

  // Reads what earlier starts have logged. Throws InputError if the file is another program's.
  MetricLog(const Path& folder, bool with_events);

  // Forgets the later steps, which are about to be trained again.
  void go_on_from(uint64_t step);
  // Replaces a line of the same step and names, so that a resumed script repeats nothing.
  void add(uint64_t step, const Values& values);

 private:
  using Key = std::pair<uint64_t, std::vector<std::string>>;

  void rewrite();

  Path folder_;
  bool with_events_;
  std::unique_ptr<LateWriter> remote_;  // Set if the folder is in an object store.
  std::vector<std::pair<Key, std::string>> lines_;
  std::map<Key, size_t> places_;     // In `lines_`.
  bool is_cut_ = false;              // A kill has left part of a line.
  std::optional<uint64_t> restart_;  // A step that the events have yet to mark.
  std::optional<EventFile> events_;
};

}  // namespace oarlock
