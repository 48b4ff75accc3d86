#pragma once

#include "common/formats/checkpoint.h"
#include "launch/job/job.h"
#include "worker/graph/program.h"

namespace oarlock {

// A checkpoint with its manifest's parts parsed.
struct SavedModel {
  // `path` is a checkpoint, or a run, which means its newest. Every file is verified: damage throws
  // InputError, and never falls back on an older checkpoint.
  explicit SavedModel(const Path& path);

  Checkpoint checkpoint;
  Job job;
  Schema schema;
  Program program;
};

}  // namespace oarlock
