#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/core/file.h"
#include "launch/job/settings.h"

namespace oarlock {

// Reads a TOML job file and applies `overrides` ("table.key=VALUE"). Paths come back absolute, and
// patterns expanded: those in the file from its folder, those in overrides from the current one.
SettingMap read_job_file(const Path& path, std::span<const std::string> overrides);

// The files that a path or a glob names, sorted. Empty if there are none.
std::vector<Path> expand_pattern(const Path& base, const std::string& pattern);

}  // namespace oarlock
