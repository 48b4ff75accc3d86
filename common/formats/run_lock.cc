#include "common/formats/run_lock.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "common/core/error.h"

namespace oarlock {

RunLock::RunLock(const Path& run, const Path& file, const char* taken) {
  refuse_unknown_url(run);
  if (is_url(run)) {
    lease_ = Lease::acquire(file);
    if (!lease_) throw InputError("cannot use the run folder {}: {}", run.string(), taken);
    return;
  }
  std::error_code failure;
  std::filesystem::create_directories(run, failure);
  if (!failure) descriptor_ = open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0) {
    throw InputError("cannot write the run folder {}: {}", run.string(),
                     failure ? failure.message() : system_reason());
  }
  struct flock whole {
    .l_type = F_WRLCK
  };
  if (fcntl(descriptor_, F_OFD_SETLK, &whole) != 0) {
    const std::string reason = errno == EAGAIN ? taken : system_reason();
    close(descriptor_);
    throw InputError("cannot use the run folder {}: {}", run.string(), reason);
  }
  held_.emplace(file);
}

RunLock::~RunLock() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool RunLock::is_lost() const { return lease_ ? lease_->is_lost() : held_->is_lost(); }

bool RunLock::is_held(const Path& run) {
  if (is_url(run)) return Lease::is_held(path(run));
  const int descriptor = open(path(run).c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  struct flock whole {
    .l_type = F_RDLCK
  };
  const bool held = fcntl(descriptor, F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
  close(descriptor);
  return held;
}

}  // namespace oarlock
