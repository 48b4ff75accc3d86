#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "launch/job/job.h"

namespace oarlock {

// All that a node needs to take part in a run. It is kept in RUN/run.json, whose
// presence also marks the folder as a run.
struct Setup {
  Path run;
  uint64_t job_id = 0;
  uint64_t generation = 0;
  uint64_t build = 0;  // As own_build, in the coordinator.
  Job job;
  std::string program;  // JSON
  Path data;            // The training rows' cache.

  // For `oarlock launch`, each worker's command. The program then comes from worker 0, in the file
  // `script_program_path`, and the members up to `workers` do not apply.
  std::vector<std::string> command;

  uint64_t steps_per_epoch = 1;
  uint64_t steps = 0;
  uint64_t first_step = 0;  // If not 0, the checkpoint to start from.
  uint64_t first_samples = 0;

  size_t workers = 1;
  size_t servers = 1;  // Shards. These two are as the job began.
  size_t replicas = 1;
  size_t worker_threads = 1;
  size_t server_threads = 1;
  std::string device = "cpu";  // As DeviceChoice::parse takes it.
};

// A hash of this program's file.
uint64_t own_build();

// Checkpoints are due at each multiple of any of these steps.
std::vector<uint64_t> save_periods(const Setup& setup);
// Throws InputError past the limit of servers.
void check_layout(size_t shards, size_t replicas);

// For worker `rank`.
BackendOptions backend_options(const Setup& setup, size_t rank);

Path setup_path(const Path& run);
// Where the scripts of `oarlock launch` leave files for each other and for the servers.
Path script_folder(const Path& run);
Path script_program_path(const Path& run);
void write_setup(const Setup& setup);
Setup read_setup(const Path& run);

}  // namespace oarlock
