#pragma once

// Runs that were stopped, or failed, before their end.

#include <optional>
#include <string>

#include "serving/saved_model.h"

namespace oarlock {

// Of a run that ended before its last step.
struct Interruption {
  std::string message;      // Names the checkpoint that the run stands for.
  bool on_request = false;  // A signal stopped it, and it saved all that it had learnt.
};

// Nothing if `path` is a finished or a live run, or no run at all.
std::optional<Interruption> find_interruption(const Path& path);
// For a use that makes a lasting model of another. Throws InputError if `path` is a run that failed
// or was killed, unless the last checkpoint is asked for. Returns what to tell the user of a run
// that was stopped.
std::optional<std::string> require_orderly_end(const Path& path, Pick pick);

}  // namespace oarlock
