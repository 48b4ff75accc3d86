#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "common/core/error.h"
#include "common/core/file.h"

namespace oarlock {
namespace {

namespace fs = std::filesystem;

// The group of a file that is made in `folder`, which need not exist yet.
gid_t group_of_new_files(Path folder) {
  struct stat info {};
  while (stat(folder.c_str(), &info) != 0 && folder.has_relative_path())
    folder = folder.parent_path();
  return (info.st_mode & S_ISGID) != 0 ? info.st_gid : getegid();
}

bool encloses(const Path& outer, const Path& inner) {
  return std::mismatch(outer.begin(), outer.end(), inner.begin(), inner.end()).first == outer.end();
}

}  // namespace

Permissions permissions_from(std::span<const Path> sources, const Path& folder) {
  if (is_url(folder)) return Permissions::all;  // The bucket's own rules apply.
  if (std::ranges::any_of(sources, is_url)) return Permissions::owner_all;
  std::error_code unreadable;
  Path target = fs::weakly_canonical(fs::current_path() / folder, unreadable);
  // A path through /proc/PID/root, into another mount namespace, has no canonical form.
  if (unreadable) target = fs::current_path() / folder;
  const gid_t group = group_of_new_files(target);
  Permissions most = Permissions::all;
  for (const Path& source : sources) {
    // A folder that others cannot enter hides the source too. A folder that encloses the target
    // hides the target equally, so the walk stops there.
    for (Path path = fs::canonical(source, unreadable); !path.empty() && !encloses(path, target);
         path = path.parent_path()) {
      struct stat info {};
      if (stat(path.c_str(), &info) != 0) break;
      const bool is_folder = S_ISDIR(info.st_mode);
      const bool others = (info.st_mode & (is_folder ? S_IXOTH : S_IROTH)) != 0;
      const bool members = (info.st_mode & (is_folder ? S_IXGRP : S_IRGRP)) != 0;
      if (!others) most &= ~Permissions::others_all;
      if (!(info.st_gid == group ? members : others)) most &= ~Permissions::group_all;
    }
  }
  return most;
}

void limit_permissions(const Path& path, Permissions most) {
  if (is_url(path)) return;
  std::error_code failure;
  const Permissions extra = fs::status(path, failure).permissions() & Permissions::all & ~most;
  if (failure || extra == Permissions::none) return;
  fs::permissions(path, extra, fs::perm_options::remove, failure);
  if (failure) {
    throw InputError("cannot make {} as private as the files that it is made from: {}",
                     path.string(), failure.message());
  }
}

}  // namespace oarlock
