#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/protocol/messages.h"
#include "launch/job/optimizers.h"
#include "worker/data/dataset.h"
#include "worker/models/models.h"
#include "worker/trainer.h"

namespace oarlock {

struct CheckpointOptions {
  uint64_t every_steps = 0;  // For each of the three, 0 means never.
  uint64_t every_epochs = 0;
  Millis every{0};
  size_t keep = 3;
};

// 0 means no deadline.
struct Deadlines {
  Millis start{0};      // For a node's first heartbeat.
  Millis heartbeat{0};  // Between two.
  Millis stall{0};      // For any node to get further.
  Millis nccl{0};       // For an exchange between a worker's GPUs.
};

// A job file's settings, checked, as each room's own options. docs/job-file.md lists the keys.
struct Job {
  uint64_t seed = 0;
  DataOptions data;
  DataFiles train_files;
  DataFiles valid_files;
  double valid_fraction = 0;
  std::optional<Path> cache;
  ModelOptions model;
  Path program;  // For ModelType::kProgram.
  Optimizers optimizers;
  TrainerOptions trainer;
  Precision precision = Precision::kF32;
  uint64_t epochs = 0;  // One of these two is 0.
  uint64_t steps = 0;
  CheckpointOptions checkpoint;
  Deadlines deadlines;

  SettingMap resolved;  // With defaults filled in. `parse_job` of it gives the same job.
  std::vector<std::string> warnings;
};

// Touches no file. Throws InputError naming the key.
Job parse_job(SettingMap settings);

// For `oarlock launch`, where the script decides all but [checkpoint] and [cluster].
Job parse_script_job(SettingMap settings);

std::span<const std::string> job_keys();

// How `now` differs from `before` in ways that change what a step computes; empty if it does not.
std::vector<std::string> changes_to_training(const Job& before, const Job& now);

}  // namespace oarlock
