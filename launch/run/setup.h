#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/core/instructions.h"
#include "common/core/prior_steps.h"
#include "common/formats/run_file.h"
#include "launch/config/job.h"

namespace oarlock {

// All that a node needs to take part in a run. It is kept in RUN/run.json, whose
// presence also marks the folder as a run.
struct Setup {
  // Whether the workers are scripts that have declared no job.
  bool lockstep() const { return !command.empty() && !job.script; }

  Path run;
  uint64_t job_id = 0;
  uint64_t generation = 0;
  uint64_t build = 0;  // As own_build, in the coordinator.
  Job job;
  std::string program;  // JSON
  Path data;            // The training rows' cache.

  // For `oarlock launch`, each worker's command. It applies `overrides` to its job file.
  // In lockstep the program comes from worker 0, in the file `script_program_path`, and the members
  // up to `workers` do not apply.
  std::vector<std::string> command;
  std::vector<std::string> overrides;  // Of this start and the earlier ones, for the next.
  Path valid_data;                     // Empty if there is none.
  uint64_t rows = 0;
  double divisor = 0;  // As ShardOptions'.

  uint64_t steps_per_epoch = 1;
  uint64_t steps = 0;
  uint64_t first_step = 0;  // If not 0, the checkpoint to start from.
  bool has_start = false;   // Step 0 is one too.
  PriorSteps prior;
  uint64_t first_samples = 0;

  size_t workers = 1;
  size_t servers = 1;  // Shards. These two are as the job began.
  size_t replicas = 1;
  size_t worker_threads = 1;
  size_t server_threads = 1;
  std::string device = "cpu";  // As DeviceChoice::parse takes it.

  std::string instructions = instruction_set();  // The coordinator's. Empty if it is not known.

  Path key_file;
  bool encrypt = false;
  // Not stored: as in the ProcessAssignment of the node that reads it, if the job spans hosts.
  size_t place = 0;
  size_t sharers = 0;
  bool own_process = false;  // Not stored: the node that reads it has one.
};

// A hash of this program's file.
uint64_t own_build();

// The steps between two evaluations, or 0.
uint64_t eval_period(const Setup& setup);
// Checkpoints are due at each multiple of any of these steps.
std::vector<uint64_t> save_periods(const Setup& setup);
// Throws InputError past the limit of servers.
void check_layout(size_t shards, size_t replicas);
// Throws InputError if the job cannot have so many.
void require_replicas_fit(const Job& job, size_t replicas);

// For worker `rank`.
BackendOptions backend_options(const Setup& setup, size_t rank);

// Where the scripts of `oarlock launch` leave files for each other and for the servers.
Path script_folder(const Path& run);
Path script_program_path(const Path& run);
Path declaration_path(const Path& run);  // The setup that worker 0 proposes for its job.

// By default in `setup_path`.
void write_setup(const Setup& setup, const Path& file = {});
Setup read_setup(const Path& run, const Path& file = {});

}  // namespace oarlock
