#pragma once

// Turning a job file and a run folder into the setup of a new generation.

#include <memory>
#include <optional>

#include "common/core/log.h"
#include "common/formats/run_lock.h"
#include "launch/run/held_path.h"
#include "launch/run/setup.h"
#include "launch/run/status.h"
#include "serving/saved_model.h"

namespace oarlock {

// Holds a run folder for a `train` command. If that ends before a run has begun there, the folder
// is left as it was found, but for data already parsed.
class RunClaim {
 public:
  // Throws InputError rather than overwrite anything.
  // `how_to_resume` is for the message.
  RunClaim(const Path& run, bool resume,
           const char* how_to_resume = "add --resume to continue it, or choose another --out");
  ~RunClaim();
  RunClaim(const RunClaim&) = delete;
  RunClaim& operator=(const RunClaim&) = delete;

  // Throws Error if the folder has been removed or moved since the claim.
  void require_folder() const;

  // A generation has begun, so the earlier one's status is not put back.
  void keep() { earlier_status_.reset(); }

 private:
  Path run_;
  bool made_folder_;
  bool was_ours_;
  RunLock lock_;
  HeldPath held_lock_;
  std::optional<Status> earlier_status_;
};

// What trained a checkpoint. An Executor's has no job, and the first then throws InputError.
Job job_of(const Manifest& manifest);
Optimizers optimizers_of(const Manifest& manifest, const Program& program);

// The run's newest sound checkpoint, or null if it has none at all. Damaged ones are named to
// `warn`. Throws InputError if all are damaged.
std::unique_ptr<SavedModel> newest_sound_checkpoint(
    const Path& run, const std::function<void(const std::string&)>& warn, const Poll& poll);
// The same, but it also throws if `job` would not continue the same training.
std::unique_ptr<SavedModel> find_resume_point(const Path& run, const Job& job,
                                              const std::function<void(const std::string&)>& warn,
                                              const Poll& poll);

// A run keeps the model that it began from, whether or not the command names it again. Copies that
// from `before` to `job`. Throws InputError if `job` names another.
void keep_warm_start(const Job& before, Job& job);

// For the run's next generation, with nothing yet of the model or the data.
RunSpec new_run_spec(const Path& run, const Job& job);

// Throws InputError if the model is a script's.
void require_own_model(const Job& job);
// The job's model, which is not a script's. Throws InputError if the data cannot feed it.
Program program_for(const Job& job, const Schema& schema);

// Fills in all but the caches. Throws InputError if the program or the rows are not
// what `from` was trained on.
RunSpec make_run_spec(const Path& run, const Job& job, const Program& program, uint64_t rows,
                      const std::string& fingerprint, const SavedModel* from, Log& log);

// Claims a generation that starts at `step`, and clears away what earlier ones have left. Throws
// Error if a later checkpoint is sound: another coordinator has written it meanwhile.
void begin_generation(const Path& run, uint64_t generation, uint64_t step);

// Begins the setup's generation, and writes the setup last. If an earlier coordinator has made
// another checkpoint meanwhile, the setup starts there. `write_start` is as Prepared's.
void begin_run(Setup& setup, const std::function<void()>& write_start = {});

}  // namespace oarlock
