#pragma once

#include <optional>
#include <string>

#include "common/core/log.h"
#include "common/protocol/messages.h"

namespace oarlock {

// A worker's or a server's log. It is shown all that the node is told and reports, and writes what
// has changed. The node's Mailbox owns it, and calls it on the node's working thread.
class NodeLog {
 public:
  NodeLog(const Path& run, const NodeId& node, const std::string& host);

  void listen(const std::string& endpoint);
  void follow(const Plan& plan);
  void report(const Heartbeat& report);
  void fail(const Failure& failure);
  // Writes the log's last line. `reason` is the Dismissal's: why the node leaves a job that goes
  // on, or empty.
  void end(const std::string& reason);

 private:
  std::string describe_work(const Plan& plan) const;
  std::string describe_progress() const;

  LogFile file_;
  NodeId node_;
  std::optional<Plan> plan_;
  Progress progress_;
  uint64_t saved_ = 0;  // The latest step saved in this generation.
  std::optional<Failure> failure_;
  time_t progress_due_;
};

}  // namespace oarlock
