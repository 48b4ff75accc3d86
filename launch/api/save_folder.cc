#include "launch/api/save_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "common/core/error.h"
#include "common/formats/checkpoint_series.h"

namespace oarlock {

void keep_private(const Path& folder, std::span<const Path> sources) {
  if (is_url(folder)) return;
  const Path checkpoints = CheckpointFolder(folder).path();
  std::error_code ignored;  // The save reports it.
  std::filesystem::create_directories(checkpoints, ignored);
  limit_permissions(checkpoints, permissions_from(sources, checkpoints));
}

Path script_state_path(const Path& checkpoint) { return checkpoint / "script.pt"; }

SaveFolder::SaveFolder(Path folder) : folder_(std::move(folder)) {
  const CheckpointFolder checkpoints(folder_);
  if (is_url(folder_)) {
    while (!lease_) lease_ = Lease::acquire(folder_ / ".saving");  // A refusal takes a second.
    checkpoints.remove_pending();
    return;
  }
  try {
    std::filesystem::create_directories(checkpoints.path());
    lock_ = open((folder_ / ".saving").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    while (lock_ < 0 || flock(lock_, LOCK_EX) != 0) {
      if (errno != EINTR) throw std::system_error(errno, std::generic_category());
    }
    checkpoints.remove_pending();
    std::filesystem::create_directory(pending(folder_));
  } catch (const std::system_error& error) {
    if (lock_ >= 0) close(lock_);
    throw InputError("cannot save in {}: {}", folder_.string(), error.code().message());
  }
}

SaveFolder::~SaveFolder() {
  if (lock_ >= 0) close(lock_);
}

Path SaveFolder::pending(const Path& folder) { return CheckpointFolder(folder).pending(0); }

void SaveFolder::commit(const Manifest& manifest, const SaveOptions& options) const {
  if (!options.script_state.empty()) {
    write_file(script_state_path(pending(folder_)), options.script_state,
               Durability::kSurvivesPowerLoss);
  }
  CheckpointSeries(folder_).commit(0, manifest, options.keep, options.spared);
}

}  // namespace oarlock
