#include "common/core/storage/object_names.h"

#include "common/core/storage/refusal.h"
#include "common/core/storage/storage.h"

namespace oarlock {

void require_file_name(const Path& file) {
  if (!is_url(file)) return;
  const Path whole = absolute_path(file);
  const auto is_bucket = [](const Path& path) { return !is_url(path.parent_path()); };
  if (is_bucket(whole) || !file.has_filename() || is_folder(whole))
    throw InputError("cannot write {}: it is a folder, and not a file", file.string());
  try {
    for (Path folder = whole.parent_path(); !is_bucket(folder); folder = folder.parent_path()) {
      if (file_info(folder))
        throw InputError("cannot write below {}: it is a file, and not a folder", folder.string());
    }
  } catch (const StoreRefused&) {
    // Our rights may end at a folder.
  }
}

}  // namespace oarlock
