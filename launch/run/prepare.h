#pragma once

// Turning a job file and a run folder into the setup of a new generation.

#include <memory>
#include <optional>

#include "launch/log.h"
#include "launch/run/run_lock.h"
#include "launch/run/saved_model.h"
#include "launch/run/setup.h"
#include "launch/run/status.h"

namespace oarlock {

// Holds a run folder for a `train` command. If that ends before a run has begun there, the folder
// is left as it was found, but for data already parsed.
class RunClaim {
 public:
  // Throws InputError rather than overwrite anything.
  // `resume` is unset for a command that cannot resume.
  RunClaim(const Path& run, std::optional<bool> resume);
  ~RunClaim();
  RunClaim(const RunClaim&) = delete;
  RunClaim& operator=(const RunClaim&) = delete;

  // A generation has begun, so the earlier one's status is not put back.
  void keep() { earlier_status_.reset(); }

 private:
  Path run_;
  bool made_folder_;
  bool was_ours_;
  RunLock lock_;
  std::optional<Status> earlier_status_;
};

// The run's newest sound checkpoint, or null if it has none at all. Damaged ones are named to
// `warn`. Throws InputError if all are damaged, or if `job` would not continue the same training.
std::unique_ptr<SavedModel> find_resume_point(const Path& run, const Job& job,
                                              const std::function<void(const std::string&)>& warn,
                                              const Poll& poll);

// With a new job id.
Setup new_setup(const Path& run, const Job& job);

// Fills in all but the layout. Throws InputError if `data` is not what `from` was trained on.
Setup make_setup(const Path& run, const Job& job, const Dataset& data, const Path& cache,
                 const SavedModel* from, Log& log);

// Claims a generation that starts at `step`, and clears away what earlier ones have left.
void begin_generation(const Path& run, uint64_t generation, uint64_t step);

// The same for the setup's, which it writes.
void begin_run(const Setup& setup);

}  // namespace oarlock
