#include "launch/runtime/run_watch.h"

#include "common/formats/run_lock.h"
#include "launch/run/generations.h"

namespace oarlock {

RunWatch::RunWatch(const Path& run)
    : run_(run),
      next_generation_(run, [run] { return next_generation(run); }),
      resizes_(run, [run] { return oarlock::take_resize(run); }) {
  if (is_url(run)) return;
  lock_.emplace(RunLock::path(run));
  generations_.emplace(generations_path(run));
}

bool RunWatch::has_folder() const {
  return lock_ ? !lock_->is_lost() || !generations_->is_lost() : !is_removed_;
}

// `ours` is read after the look, since a folder task raises it before it claims.
bool RunWatch::is_superseded(const std::atomic<uint64_t>& ours) {
  if (lock_) {
    const uint64_t before = ours;
    return is_claimed(run_, before + 1) && before == ours;
  }
  try {
    const std::optional<uint64_t> next = next_generation_.take();
    if (next == 0) is_removed_ = true;
    return next > ours + 1;
  } catch (const std::runtime_error&) {
    return false;  // If the store goes on refusing, the next checkpoint says so.
  }
}

}  // namespace oarlock
