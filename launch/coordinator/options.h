#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/protocol/deadlines.h"
#include "common/protocol/messages.h"

namespace oarlock {

// Deadlines count at most this much between two ticks. More is the coordinator's own pause.
inline constexpr Millis kLongestTick{500};

// After a signal, how long workers get to make one more step, before the servers save without them.
inline constexpr Millis kTimeToStep{2000};

// How long scripts in lockstep get to complete a step that is under way, once the job has failed.
inline constexpr Millis kTimeToCommit{500};

// How many of `workers` are not kept as spares. One always computes.
inline size_t without_spares(size_t workers, size_t spares) {
  return workers > spares ? workers - spares : 1;
}

struct CoordinatorOptions {
  bool is(WorkerKind kind) const { return worker_kind == kind; }
  bool publishes() const { return publish_period > 0 || publish_every.count() > 0; }

  size_t workers = 1;
  size_t shards = 1;
  size_t replicas = 1;
  size_t slices = 1;
  size_t spares = 0;  // So many workers get no slices of their own, unless others fail.

  uint64_t generation = 0;
  uint64_t first_step = 0;
  uint64_t first_samples = 0;
  uint64_t steps = UINT64_MAX;

  std::vector<uint64_t> save_periods;  // Checkpoint at each multiple of any of these.
  // The save period whose checkpoints are evaluated, so none may be skipped. 0 if there is none.
  uint64_t eval_period = 0;
  Millis save_every{0};  // 0: never by the clock.
  size_t keep = 1;

  uint64_t available = UINT64_MAX;  // The steps that have their rows at the start.
  // A delta is made at each multiple of the period, or else each time that so long has passed. If
  // both are 0, the job publishes nothing.
  uint64_t publish_period = 0;
  Millis publish_every{0};

  Deadlines deadlines;
  size_t max_restarts = 10;  // Of one node, without progress in between.

  bool async = false;
  std::optional<uint64_t> staleness;
  WorkerKind worker_kind = WorkerKind::kNative;
  // In lockstep: the scripts make the checkpoints, and load the newest when they start. So the job
  // survives the loss of a node, by starting all nodes again with empty servers.
  bool scripts_save = false;
  bool in_process = false;  // The nodes run in this process, so none can be started again.
  // A checkpoint's values are verified beforehand only once a server has failed to load it.
  bool servers_verify = false;

  // Says which rows of the data some slices of a step hold.
  std::function<std::string(uint64_t step, const Range& slices)> name_rows;
};

}  // namespace oarlock
