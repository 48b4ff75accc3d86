#pragma once

#include <atomic>

#include "common/core/held_path.h"
#include "common/core/storage/lookout.h"
#include "launch/run/resize.h"

namespace oarlock {

// Notices what others do to a run folder while its job runs. In an object store that takes a second
// or two. A SupervisedRun owns it, and calls it on the coordinator's thread.
class RunWatch {
 public:
  explicit RunWatch(const Path& run);

  // False once the folder is not the one that the job began in. Thread-safe.
  bool has_folder() const;
  // Whether someone has claimed a generation after `ours`, which a folder task may be raising.
  bool is_superseded(const std::atomic<uint64_t>& ours);
  // Throws InputError if the request is damaged.
  std::optional<Resize> take_resize() { return resizes_.take().value_or(std::nullopt); }

 private:
  Path run_;
  std::optional<HeldPath> lock_;  // These two are set for a local folder, and either will do.
  std::optional<HeldPath> generations_;
  std::atomic<bool> is_removed_{false};
  Lookout<uint64_t> next_generation_;
  Lookout<std::optional<Resize>> resizes_;
};

}  // namespace oarlock
