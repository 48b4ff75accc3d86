#pragma once

#include "common/core/file.h"

namespace oarlock {

// An object store lets a file and a folder have one name, and some then lose the file. This throws
// InputError if `file` is a URL that names a folder, or lies below a file.
void require_file_name(const Path& file);

}  // namespace oarlock
