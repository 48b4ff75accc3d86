#pragma once

#include <sys/types.h>

#include <map>
#include <vector>

#include "launch/runtime/cluster.h"

namespace oarlock {

// A job's processes on this host. They die with the thread that started them, even if it is killed,
// and with this object.
class Children {
 public:
  // With `scripts`, the workers are users' scripts.
  explicit Children(bool scripts);
  ~Children();
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;

  // One that cannot be started shows as having ended.
  void start(const ChildOptions& options);
  void kill(uint64_t incarnation);
  // Those that have ended since the last call.
  std::vector<ExitStatus> reap();
  // Of those that have not been reaped.
  std::vector<uint64_t> incarnations() const;

 private:
  bool scripts_;
  std::map<pid_t, ExitStatus> running_;
  std::vector<ExitStatus> unborn_;
};

}  // namespace oarlock
