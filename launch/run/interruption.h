#pragma once

// Runs that were stopped, or failed, before their end.

#include <optional>
#include <string>

#include "serving/saved_model.h"

namespace oarlock {

// Describes a run that ended before its last step.
struct Interruption {
  std::string message;      // Names the checkpoint that the run stands for.
  bool on_request = false;  // A signal stopped it, and it saved all that it had learnt.
};

// Nothing if `path` is a finished or a live run, or no run at all.
std::optional<Interruption> find_interruption(const Path& path);
// Guards a use that makes a lasting model from the one at `path`: an export or a warm start. Throws
// InputError if `path` is a run that failed or was killed, unless the last checkpoint is asked for.
// Returns a warning for the user if the run was stopped on request.
std::optional<std::string> require_orderly_end(const Path& path, Pick pick);

}  // namespace oarlock
