#pragma once

#include "common/formats/checkpoint.h"
#include "launch/job/job.h"
#include "worker/graph/program.h"

namespace oarlock {

// Which of a run's checkpoints to open.
enum class Pick {
  kBest,  // That of early stopping; for a run without it, the newest.
  kLast,
};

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

// A checkpoint with its manifest's parts parsed.
struct SavedModel {
  // `path` is a checkpoint, or a run. Every file is verified: damage throws
  // InputError, and never falls back on an older checkpoint.
  explicit SavedModel(const Path& path, const Poll& poll = {}, Pick pick = Pick::kBest);

  // These throw InputError for a model that a script trained, which has neither.
  Job job() const;
  Schema schema() const;

  Checkpoint checkpoint;
  Program program;
};

}  // namespace oarlock
