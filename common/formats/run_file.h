#pragma once

// RUN/run.json describes the latest start of a run. Its presence also marks the folder as a run.

#include "common/core/file.h"
#include "common/core/json_fwd.h"

namespace oarlock {

inline constexpr int kRunFileVersion = 2;

Path setup_path(const Path& run);

// Calls `read` with the content of `file`, a run.json. Throws
// InputError, naming the file, if it is absent or damaged, or lacks a member that `read` asks for.
void read_run_file(const Path& file, const std::function<void(const Json&)>& read);

// The same for a JSON file that has no version, or one of its own.
void read_json_file(const Path& file, const std::function<void(const Json&)>& read);

// For a log that may grow without limit, before it is read. Throws InputError if one of its lines
// passes limits::kLineBytes.
void refuse_long_lines(const Path& path);

}  // namespace oarlock
