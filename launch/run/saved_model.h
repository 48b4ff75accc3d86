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

// The message for a run that was stopped or failed before its end, which names the checkpoint that
// it stands for. Nothing for any other model.
std::optional<std::string> describe_interruption(const Path& path);
// For a use that makes a lasting model of another. Throws InputError if `path` is an interrupted
// run, unless the last checkpoint is asked for.
void require_finished(const Path& path, Pick pick);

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
