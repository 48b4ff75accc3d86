#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/core/instructions.h"
#include "common/core/limits.h"
#include "common/core/prior_steps.h"
#include "common/formats/run_file.h"
#include "launch/config/job.h"

namespace oarlock {

// What one start of a run trains, and from where. It is the same on any layout.
struct RunSpec {
  // The step that the run ends at, or 0 if it follows a stream until it is stopped.
  uint64_t planned_steps() const { return steps < limits::kSteps || !job.follow ? steps : 0; }
  bool lockstep() const { return job.is(WorkerKind::kLockstep); }

  Path run;
  uint64_t generation = 0;
  Job job;
  // The overrides of this start and the earlier ones, kept for the next start.
  std::vector<std::string> overrides;

  // In lockstep the program comes from worker 0, as notes::kProgram, and the data is the script's
  // own. The caches' paths are those of the host that has built them; see `fetch_cache`.
  std::string program = "null";  // JSON
  Path data;                     // The training rows' cache.
  Path valid_data;               // Empty if there is none.
  Path candidate_data;           // The cache of eval.candidates, or empty.
  uint64_t rows = 0;
  // Divides every step's summed gradient. 0: the count of the step's own terms.
  double divisor = 0;

  uint64_t steps_per_epoch = 1;
  uint64_t steps = 0;
  uint64_t first_step = 0;  // If not 0, the checkpoint to start from.
  uint64_t first_samples = 0;
  bool has_start = false;  // Step 0 is a checkpoint too, and not the initial values.
  PriorSteps prior;
};

// The processes that carry out a RunSpec, and how they know each other.
struct Deployment {
  uint64_t job_id = 0;
  uint64_t build = 0;  // The coordinator's own_build().
  Path key_file;
  bool encrypt = false;
  // For `oarlock launch`, each worker's command. The script applies RunSpec::overrides to its job
  // file.
  std::vector<std::string> command;

  size_t workers = 1;  // The count at the job's start. A resize changes neither this nor `servers`.
  size_t servers = 1;  // Shards.
  size_t replicas = 1;
  size_t worker_threads = 1;
  size_t server_threads = 1;
  std::string device = "cpu";                    // For DeviceChoice::parse.
  std::string instructions = instruction_set();  // The coordinator's instruction set.

  // The rest is particular to the node that reads the run, and is not stored. `place` and `sharers`
  // come from its ProcessAssignment if an agent has started it, and are 0 otherwise.
  size_t place = 0;
  size_t sharers = 0;
  size_t task_gpus = 0;  // For BackendOptions.
  bool own_process = false;
};

// All that a node needs to take part in a run. It comes as notes::kSetup, and RUN/run.json
// has a copy.
struct Setup : RunSpec, Deployment {};

// A hash of this program's file.
uint64_t own_build();

// The steps between two evaluations, or 0.
uint64_t eval_period(const RunSpec& spec);
// Checkpoints are due at each multiple of any of these steps.
std::vector<uint64_t> save_periods(const RunSpec& spec);
// Throws InputError past the limit of servers.
void check_layout(size_t shards, size_t replicas);
// Throws InputError if the job cannot have that many replicas: an asynchronous job has only one.
void require_replicas_fit(const Job& job, size_t replicas);

// The run's program. In lockstep, call it only once worker 0's has been put into `spec`.
Program program_of(const RunSpec& spec);

// Whether dense weights and gradients are allocated in shared memory, to be sent without a copy.
// Shared memory usually lacks huge pages, and writing to a buffer that a peer still reads forces a
// new segment. So it is used only when all peers are on this host and release each buffer before
// the next update: in synchronous jobs with native workers.
bool dense_in_shm(const Setup& setup);

// The options of worker `rank`'s back end.
BackendOptions backend_options(const Setup& setup, size_t rank);
DeviceChoice validation_device(const Setup& setup);

// What a job that follows a stream scores as it trains. Nothing for any other job.
ScoredNodes scored_nodes(const Job& job, const Program& program);
// Where such a job keeps its log, its segments and its spool.
inline Path stream_folder(const Path& run) { return run / "stream"; }

// Where the scripts of `oarlock launch` leave weights for the servers, and the servers for them.
Path script_folder(const Path& run);

std::string setup_to_json(const Setup& setup);
// For the text of a note, which this build has written.
Setup setup_from_json(const Path& run, const std::string& text);

void write_setup(const Setup& setup);
Setup read_setup(const Path& run);

}  // namespace oarlock
