#pragma once

#include "common/formats/checkpoint.h"
#include "launch/job/job.h"
#include "worker/graph/program.h"

namespace oarlock {

// A checkpoint with its manifest's parts parsed.
struct SavedModel {
  // `path` is a checkpoint, or a run, which means its newest. Every file is verified: damage throws
  // InputError, and never falls back on an older checkpoint.
  explicit SavedModel(const Path& path, const Poll& poll = {});

  // These throw InputError for a model that a script trained, which has neither.
  Job job() const;
  Schema schema() const;

  Checkpoint checkpoint;
  Program program;
};

}  // namespace oarlock
