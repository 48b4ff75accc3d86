#pragma once

// Which files a path, a folder or a glob stands for.

#include <map>
#include <string>
#include <vector>

#include "common/core/storage/storage.h"

namespace oarlock {

// The files that `pattern` names from the folder `base`, sorted with their numbers in order. Empty
// if there are none. A folder stands for all the files below it but its markers, `**` for any
// number of folders, and "-" for standard input. Throws InputError for a folder that cannot be
// listed, or whose files alone are not its rows. `infos`, if set, gets what an object store's
// listings say of each file.
std::vector<Path> expand_pattern(const Path& base, const std::string& pattern,
                                 std::map<Path, FileInfo>* infos = nullptr);

// Expands patterns from the current folder. Throws InputError for one that matches no file.
std::vector<Path> expand_patterns(const std::vector<std::string>& patterns);

// The absolute path by which a job records a file of data. Links are resolved, except where that
// would lose what the path says of the rows: the file's ending, or a partition.
Path recorded_path(const Path& file);

}  // namespace oarlock
