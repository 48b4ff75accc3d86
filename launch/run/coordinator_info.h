#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/core/file.h"
#include "common/formats/settings.h"

namespace oarlock {

inline constexpr int kFailed = 1;  // Exit statuses.
inline constexpr int kBadInput = 2;

// How a job has ended: its exit status, and its error if it has one.
struct JobEnd {
  int status = 0;
  std::string reason;
};

// RUN/coordinator.json: how to reach the run's latest coordinator, and what it expects of a node.
// A coordinator that uses agents writes it before reading the data.
struct CoordinatorInfo {
  uint64_t job_id = 0;
  uint64_t build = 0;
  Path run;                        // The run folder's path on the coordinator's host.
  std::vector<std::string> hosts;  // Names or addresses, best first.
  uint16_t port = 0;
  bool any_host = false;  // The coordinator listens on every interface.
  Path key_file;
  bool encrypt = false;
  // The processes that agents are to start. Both 0 if the coordinator starts them itself.
  size_t workers = 0;
  size_t servers = 0;
  SettingMap job;
  std::vector<std::string> command;
  std::string host_name;  // The coordinator's host.
  // The coordinator's instruction_set().
  std::string instructions;
  bool colocate = false;  // The workers' agents run the servers.
  std::optional<JobEnd> end;
};

Path coordinator_info_path(const Path& run);
Path key_path(const Path& run);

void write_coordinator_info(const CoordinatorInfo& info);
// Returns nothing if the run has no coordinator.json. Throws InputError if the file is damaged.
std::optional<CoordinatorInfo> read_coordinator_info(const Path& run);

}  // namespace oarlock
