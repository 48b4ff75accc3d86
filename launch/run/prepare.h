#pragma once

// Turning a job file and a run folder into the setup of a new generation.

#include <memory>
#include <optional>

#include "common/core/log.h"
#include "common/formats/run_lock.h"
#include "launch/run/setup.h"
#include "launch/run/status.h"
#include "serving/saved_model.h"

namespace oarlock {

// Locks a run folder for one job. If the job ends before a run has begun there, the folder is left
// as it was found, but for data already parsed. The `train` or `launch` command owns it, or a
// ScriptJob that nothing has launched. For one thread at a time.
class RunClaim {
 public:
  // Throws InputError rather than overwrite anything.
  RunClaim(const Path& run, bool resume);
  ~RunClaim();
  RunClaim(const RunClaim&) = delete;
  RunClaim& operator=(const RunClaim&) = delete;

  // Throws Error if the folder has been removed or moved since the claim.
  void require_folder() const;

  // Call it once a generation has begun, so that the destructor does not put the earlier status
  // back.
  void keep() { earlier_status_.reset(); }

 private:
  void clear_unless_begun() const;

  Path run_;
  bool made_folder_;
  bool was_ours_;
  RunLock lock_;
  std::optional<Status> earlier_status_;
};

// The job that trained a checkpoint. Throws InputError for an Executor's checkpoint, which has
// none.
Job job_of(const Manifest& manifest);
// The optimizers that trained a checkpoint: its job's or, for an Executor's, those of `program`.
Optimizers optimizers_of(const Manifest& manifest, const Program& program);

// Whether a start leaves it to the servers to verify the checkpoint, each its own parts as it loads
// them. Otherwise the coordinator would first fetch all of it from an object store. Jobs whose
// coordinator or scripts read the checkpoint themselves gain nothing by that.
bool servers_verify(const Path& run, const Job& job);

// With kHeaders, damage to a file's values goes unnoticed.
enum class Verify { kAll, kHeaders };

// The run's newest sound checkpoint, or null if it has none at all. Damaged ones are named to
// `warn`. Throws InputError if all are damaged.
std::unique_ptr<SavedModel> newest_sound_checkpoint(
    const Path& run, const std::function<void(const std::string&)>& warn, const Poll& poll,
    Verify verify = Verify::kAll);
// Returns newest_sound_checkpoint, and also throws InputError if `job` would not continue the same
// training.
std::unique_ptr<SavedModel> find_resume_point(const Path& run, const Job& job,
                                              const std::function<void(const std::string&)>& warn,
                                              const Poll& poll, Verify verify);

// A run keeps the model that it began from, whether or not the command names it again. Copies the
// warm start's keys from `before` to `job`. Throws InputError if `job` names another.
void keep_warm_start(const Job& before, Job& job);

// A RunSpec for the run's next generation, with nothing yet of the model or the data.
RunSpec new_run_spec(const Path& run, const Job& job);

// Throws InputError if the model is a script's.
void require_own_model(const Job& job);
// The job's model, which is not a script's. Throws InputError if the data cannot feed it.
Program program_for(const Job& job, const Schema& schema);

// A RunSpec for the run's next generation, with all but the caches and the divisor filled in.
// `from` is the checkpoint to resume from, or null. Throws InputError if the program or the rows
// are not what `from` was trained on.
RunSpec make_run_spec(const Path& run, const Job& job, const Program& program, uint64_t rows,
                      const std::string& fingerprint, const SavedModel* from, Log& log);

// Clears away what earlier generations have left, for a claimed one that starts at `step`. Throws
// Error if a later checkpoint is sound: another coordinator has written it meanwhile.
void prepare_rollback(const Path& run, uint64_t step);

// Begins the setup's generation, and writes the setup last. If an earlier coordinator has made
// another checkpoint meanwhile, the setup starts there. `write_start`, if set, writes the
// checkpoint of step 0; see PreparedRun.
void begin_run(Setup& setup, const std::function<void()>& write_start = {});

}  // namespace oarlock
