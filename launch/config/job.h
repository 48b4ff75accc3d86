#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "common/formats/evaluation_options.h"
#include "common/protocol/deadlines.h"
#include "common/protocol/messages.h"
#include "launch/config/monitoring.h"
#include "launch/config/online.h"
#include "launch/config/optimizers.h"
#include "launch/config/tables.h"
#include "worker/data/dataset.h"
#include "worker/models/models.h"
#include "worker/node/trainer.h"

namespace oarlock {

struct CheckpointOptions {
  uint64_t every_steps = 0;  // 0 means never, as it does for `every_epochs` and `every`.
  uint64_t every_epochs = 0;
  Millis every{0};
  size_t keep = 3;
  bool deltas = false;
};

// What the user gave for a job. The run records it, so that a resume can tell an edit of the file
// from an override that is not repeated.
struct JobSource {
  Path file;  // Absolute. Empty if there is none.
  SettingMap in_file;
  std::vector<std::string> overrides;
  std::set<std::string> recalled;  // The keys of the overrides that come from an earlier start.
};

// A job file's settings, checked, as the options of each component. docs/job-file.md lists the
// keys.
struct Job {
  bool is(WorkerKind kind) const { return worker_kind == kind; }
  bool retrieves() const { return trainer.negatives > 0; }
  bool holds_out() const { return valid_fraction > 0 || valid_from; }

  uint64_t seed = 0;
  DataOptions data;
  DataFiles train_files;
  DataFiles valid_files;
  double valid_fraction = 0;
  std::optional<ColumnSpec> valid_by;  // These two are as in CacheRequest.
  std::optional<double> valid_from;
  std::optional<Path> cache;
  ModelOptions model;
  Path program;  // For ModelType::kProgram.
  // With kScript a script defines the model. If it also brings its own data, `train_files` is
  // empty.
  WorkerKind worker_kind = WorkerKind::kNative;
  size_t script_threads = 1;
  TableRules tables;
  Optimizers optimizers;
  TrainerOptions trainer;
  Precision precision = Precision::kF32;
  bool narrow_wire = false;  // train.wire is bf16.
  bool async = false;
  std::optional<uint64_t> staleness;
  uint64_t epochs = 0;  // At most one of `epochs` and `steps` is above 0.
  uint64_t steps = 0;
  Path init_from;
  std::vector<std::string> init_skip;
  bool init_last = false;
  std::vector<std::string> init_refit;  // The columns whose buckets are fitted again.
  EvaluationOptions evaluation;
  MetricOptions metrics;
  DataFiles candidate_files;  // eval.candidates
  CheckpointOptions checkpoint;
  std::optional<FollowOptions> follow;
  std::optional<PublishOptions> publish;
  MonitorOptions monitor;
  Deadlines deadlines;
  size_t max_restarts = 0;
  size_t spares = 0;            // How many of the workers get no slices of their own.
  size_t server_memory = 0;     // In bytes. 0: as the host allows.
  Path spill;                   // Where servers keep the rows beyond that. Empty: nowhere.
  DeviceChoice server_device;   // Where servers keep their tables.
  size_t gpu_table_memory = 0;  // As BackendOptions::table_memory.
  std::optional<DeviceChoice> eval_device;  // For validation, if not the workers' device.
  Path key_file;                            // Empty: the run makes a key.
  bool encrypt = true;                      // Between hosts.
  bool shared_memory = true;

  SettingMap resolved;  // With defaults filled in. `parse_job` of it gives the same job.
  // For each key that the user asks for in this start, where it was set: "FILE:LINE" or "--set".
  std::map<std::string, std::string> given;
  std::vector<std::string> unused;  // A message for each key in `given` that has no effect.
  JobSource source;
};

// Checks the settings and fills in defaults, without touching any file. Throws InputError naming
// the key.
Job parse_job(SettingMap settings);

// Parses the job that `oarlock launch` starts with. A script in lockstep decides all but
// [checkpoint], [cluster] and the model to start from.
Job parse_lockstep_job(SettingMap settings);

std::span<const std::string> job_keys();

// Throws InputError if the user has set a key that has no effect in the job.
void refuse_unused_keys(const Job& job);

// The job's training and validation files, with their label files.
std::vector<Path> data_files(const Job& job);

bool may_change_on_resume(const std::string& key);
// How `now` differs from `before` in ways that change what a step computes; empty if it does not.
std::vector<std::string> changes_to_training(const Job& before, const Job& now);
// How two nodes' settings differ, one message for each key. Keys in [cluster] may differ between
// nodes, and are left out.
std::vector<std::string> differences(const SettingMap& theirs, const SettingMap& ours);

}  // namespace oarlock
