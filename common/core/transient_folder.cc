#include "common/core/transient_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "common/core/error.h"

namespace oarlock {
namespace {

constexpr std::string_view kTransientPrefix = "oarlock-transient-";

// Negative, with errno set, unless `path` is a folder of this user, and no link.
int open_own_folder(const Path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  struct stat info {};
  if (descriptor < 0 || (fstat(descriptor, &info) == 0 && info.st_uid == geteuid()))
    return descriptor;
  close(descriptor);
  errno = EPERM;
  return -1;
}

bool is_removed(int descriptor) {
  struct stat info {};
  return fstat(descriptor, &info) == 0 && info.st_nlink == 0;
}

void remove_unless_held(const Path& path, int descriptor) {
  std::error_code ignored;
  if (flock(descriptor, LOCK_EX | LOCK_NB) == 0 && !is_removed(descriptor))
    std::filesystem::remove_all(path, ignored);
  close(descriptor);
}

}  // namespace

TransientFolder::TransientFolder(const Path& parent, uint64_t number)
    : path_(parent / fmt::format("{}{}-{:016x}", kTransientPrefix, geteuid(), number)),
      process_(getpid()) {
  std::error_code error;
  std::filesystem::create_directories(parent, error);
  if (error) throw InputError("cannot write in {}: {}", parent.string(), error.message());
  sweep(parent);
  // Another process may sweep a new folder away before it is locked.
  while (descriptor_ < 0) {
    if (mkdir(path_.c_str(), S_IRWXU) != 0 && errno != EEXIST)
      throw InputError("cannot write in {}: {}", parent.string(), system_reason());
    descriptor_ = open_own_folder(path_);
    if (descriptor_ < 0 && errno == ENOENT) continue;
    if (descriptor_ < 0) throw InputError("cannot use {}: {}", path_.string(), system_reason());
    TEMP_FAILURE_RETRY(flock(descriptor_, LOCK_SH));
    if (is_removed(descriptor_)) close(std::exchange(descriptor_, -1));
  }
}

TransientFolder::~TransientFolder() {
  process_ == getpid() ? remove_unless_held(path_, descriptor_) : void(close(descriptor_));
}

void TransientFolder::sweep(const Path& parent) noexcept {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(parent, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!entry->path().filename().native().starts_with(kTransientPrefix)) continue;
    if (const int descriptor = open_own_folder(entry->path()); descriptor >= 0)
      remove_unless_held(entry->path(), descriptor);
  }
}

}  // namespace oarlock
