#include "launch/run/monitor_files.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include "common/core/storage/storage.h"

namespace oarlock {
namespace {

void add_matches(const Path& folder, const std::string& pattern, std::vector<Path>& found) {
  for (const FolderEntry& entry : list_folder(folder)) {
    if (fnmatch(pattern.c_str(), entry.name.c_str(), 0) == 0) found.push_back(folder / entry.name);
  }
}

}  // namespace

Path logs_folder(const Path& run) { return run / "logs"; }
Path events_folder(const Path& run) { return run / "tensorboard"; }
Path timeline_path(const Path& run) { return logs_folder(run) / "timeline.json"; }
Path trace_path(const Path& run) { return run / "trace.json"; }

Path log_path(const Path& run, const NodeId& node) {
  return logs_folder(run) / fmt::format("{}-{}.log", to_string(node.role), node.rank);
}

Path events_path(const Path& run, uint64_t generation) {
  return events_folder(run) / fmt::format("events.out.tfevents.{:010}.oarlock", generation);
}

Path trace_part_path(const Path& run, const NodeId& node, uint32_t pid) {
  return logs_folder(run) /
         fmt::format("{}-{}.{}.trace-part", to_string(node.role), node.rank, pid);
}

std::vector<Path> trace_parts(const Path& run) {
  std::vector<Path> found;
  add_matches(logs_folder(run), "*.trace-part", found);
  return found;
}

std::vector<Path> monitor_files(const Path& run) {
  std::vector<Path> found = trace_parts(run);
  for (const Role role : {Role::kCoordinator, Role::kServer, Role::kWorker})
    add_matches(logs_folder(run), fmt::format("{}-[0-9]*.log", to_string(role)), found);
  add_matches(events_folder(run), "events.out.tfevents.*.oarlock", found);
  for (const Path& path : {timeline_path(run), trace_path(run)}) {
    if (path_exists(path)) found.push_back(path);
  }
  return found;
}

}  // namespace oarlock
