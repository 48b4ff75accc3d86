#pragma once

#include <sys/types.h>

#include <map>
#include <vector>

#include "launch/runtime/cluster.h"

namespace oarlock {

// A job's processes on this host. They die with the thread that started them, even if it is killed,
// and with this object. A ProcessCluster owns it on the coordinator's thread, or an agent on its
// own.
class Children {
 public:
  // With `scripts`, the workers are users' scripts.
  explicit Children(bool scripts);
  ~Children();
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;

  // A process that cannot be started shows in `reap` as having ended.
  void start(const ChildOptions& options);
  void kill(uint64_t incarnation);
  // The processes that have ended since the last call.
  std::vector<ExitStatus> reap();
  // The incarnations of the processes that have not been reaped.
  std::vector<uint64_t> incarnations() const;

 private:
  bool scripts_;
  std::map<pid_t, ExitStatus> running_;
  std::vector<ExitStatus> unborn_;
};

}  // namespace oarlock
