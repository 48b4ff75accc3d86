#pragma once

#include "common/core/file.h"
#include "common/core/held_path.h"
#include "common/core/storage/lease.h"

namespace oarlock {

// Makes this process the only coordinator of a run folder, which it creates if need be. The system
// releases the lock however the process ends; in an object store it is a Lease. A RunClaim holds it
// while the job runs.
class RunLock {
 public:
  // Throws InputError if the folder cannot be written or another coordinator has it.
  explicit RunLock(const Path& run) : RunLock(run, path(run), "a job is running in it") {}
  // Locks `file`, another file of the run, instead of the coordinator's lock. If that is already
  // held, the InputError gives `taken` as the reason.
  RunLock(const Path& run, const Path& file, const char* taken);
  ~RunLock();
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;

  // Whether a coordinator holds the run's lock. It takes no lock itself, so it cannot make a
  // coordinator that is starting fail.
  static bool is_held(const Path& run);

  // Whether the lock's file has been removed or moved, or is another process's.
  bool is_lost() const;

  static Path path(const Path& run) { return run / "lock"; }

 private:
  int descriptor_ = -1;
  std::optional<HeldPath> held_;
  std::unique_ptr<Lease> lease_;  // For an object store, in place of the other two.
};

}  // namespace oarlock
