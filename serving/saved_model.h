#pragma once

#include "common/formats/checkpoint.h"
#include "worker/data/schema.h"
#include "worker/graph/program.h"

namespace oarlock {

// Which of a run's checkpoints to open.
enum class Pick {
  kBest,  // The one that early stopping chose; for a run without it, the newest.
  kLast,
};

// The folder of the checkpoint that `path`, a run or a checkpoint, stands for. Throws InputError.
Path find_checkpoint(const Path& path, Pick pick);

// An open checkpoint with its program parsed. An OpenModel owns one, as does any code
// that resumes from a checkpoint or evaluates one. Any thread may read it.
struct SavedModel {
  // `path` is a checkpoint, or a run. Every file is verified: damage throws
  // InputError, and never falls back on an older checkpoint.
  explicit SavedModel(const Path& path, const Poll& poll = {}, Pick pick = Pick::kBest);
  // Takes a checkpoint whose files are verified only as they are read.
  explicit SavedModel(Checkpoint opened);

  // Throws InputError for a model that a script trained on its own data.
  Schema schema() const;

  Checkpoint checkpoint;
  Program program;
};

}  // namespace oarlock
