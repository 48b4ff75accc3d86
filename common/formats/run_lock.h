#pragma once

#include "common/core/file.h"

namespace oarlock {

// Makes this process the only coordinator of a run folder, which it creates if need be. The system
// lets go of the lock however the process ends.
class RunLock {
 public:
  // Throws InputError if the folder cannot be written or another coordinator has it.
  explicit RunLock(const Path& run) : RunLock(run, path(run), "a job is running in it") {}
  // The same on another file of the run. `taken` says what it means if that is held.
  RunLock(const Path& run, const Path& file, const char* taken);
  ~RunLock();
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;

  // Does not disturb the holder, or one who is about to be.
  static bool is_held(const Path& run);

  static Path path(const Path& run) { return run / "lock"; }

 private:
  int descriptor_ = -1;
};

}  // namespace oarlock
