#pragma once

// What nodes say to each other, as plain structs. docs/architecture.md explains the exchange.
// Steps count from 0; "at step s" means that s steps have been applied.

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "common/core/ids.h"
#include "common/core/layout.h"
#include "common/core/shared.h"

namespace oarlock {

// Time since any fixed moment. State machines are told the time; they never read a clock.
using Millis = std::chrono::milliseconds;

enum class Role : uint8_t { kCoordinator, kServer, kWorker };

struct NodeId {
  Role role = Role::kCoordinator;
  uint32_t rank = 0;

  auto operator<=>(const NodeId&) const = default;  // NOLINT(modernize-use-nullptr): its hidden 0
};

const char* to_string(Role role);
std::string to_string(const NodeId& node);  // "pserver 1"

// ---- Between workers and shards. Ids are distinct and in ascending order of their keys. ----

// What to do with a step's gradient. Every worker derives the same one from the shards' Ready.
struct Verdict {
  bool apply = true;  // False if a value is not finite.
  bool save = false;  // Checkpoint once it is applied.
  bool stop = false;  // No step follows.
  double clip = 1;    // Multiplies the gradient.
  double loss = 0;    // The step's mean.

  bool operator==(const Verdict&) const = default;
};

enum class Purpose : uint8_t {
  kTraining,  // An id without a row reads as its initial values.
  kScoring,   // It reads as zeros, unless its table is bounded.
  kCommit,    // Only the verdict matters, so the dense parameters are left out.
};

struct Pull {
  uint64_t step = 0;
  uint64_t request = 0;             // Comes back in Params, which only fit these ids.
  std::optional<Verdict> previous;  // Of step - 1. A lone shard needs none.
  std::vector<Array<Id>> ids;       // For each table.
  Purpose purpose = Purpose::kTraining;

  bool operator==(const Pull&) const = default;
};

struct Params {
  uint64_t step = 0;
  uint64_t request = 0;
  Array<float> dense;              // The shard's part of the flat array.
  std::vector<Array<float>> rows;  // For each table, [ids, dim].

  bool operator==(const Params&) const = default;
};

struct SparseRows {
  Array<Id> ids;
  Array<float> values;  // [ids, dim]

  bool operator==(const SparseRows&) const = default;
};

// Sums over samples, not yet divided.
struct Totals {
  double loss = 0;
  double count = 0;  // Of terms in the loss: the gradient's divisor.
  uint64_t samples = 0;

  Totals& operator+=(const Totals& other);
  bool operator==(const Totals&) const = default;
};

// The gradient of one run of slices. Every shard gets one, even if its part is empty.
struct Push {
  uint64_t step = 0;
  Range run;
  Totals totals;
  Array<float> dense;  // It may stop short, where Pieces have carried the rest.
  std::vector<SparseRows> tables;
  // In lockstep only, where a worker without a slice pushes an empty run and nothing else.
  size_t slices = 0;   // Of this step.
  uint64_t batch = 0;  // A hash of the whole batch, which every worker must have been given.

  bool operator==(const Push&) const = default;
};

// The end of a push's dense array, or the stretch just before an earlier piece. It is sent ahead,
// while the backward pass is still at work on the rest.
struct Piece {
  uint64_t step = 0;
  Range run;
  size_t first = 0;
  Array<float> values;

  bool operator==(const Piece&) const = default;
};

// The shard holds the step's whole gradient. It never changes this answer.
struct Ready {
  uint64_t step = 0;
  bool finite = true;
  bool save = false;
  bool stop = false;
  double count = 0;
  // Sums of squares, for each block and partition that the shard owns. Empty without clipping.
  std::vector<double> block_norms;
  std::vector<double> partition_norms;
  double loss = 0;

  bool operator==(const Ready&) const = default;
};

// The answer to a request for a past step, and to any request once the shard has stopped.
struct Ahead {
  uint64_t step = 0;
  Verdict previous;

  bool operator==(const Ahead&) const = default;
};

// Scripts run in lockstep: every worker makes every step and gives every order. A shard obeys an
// order once, when all have given it, so an order is also a barrier.
struct Order {
  enum class Kind : uint8_t { kWait, kAssign, kSave, kRestore, kRestoreWeights };

  uint64_t number = 0;  // From 1.
  Kind kind = Kind::kWait;
  std::string path;  // A safetensors file of parameters to assign, or a checkpoint.

  bool operator==(const Order&) const = default;
};

struct Done {
  uint64_t number = 0;
  uint64_t bytes = 0;  // Of the file that kSave wrote.
  uint64_t checksum = 0;

  bool operator==(const Done&) const = default;
};

// `readies` has one answer from each shard, in order. A `clip_norm` of 0 means no clipping.
Verdict verdict_of(std::span<const Ready> readies, double clip_norm);

// ---- Between the coordinator and the other nodes. ----

enum class Activity : uint8_t {
  kStarting,
  kStandingBy,
  kComputing,
  kAwaitingParams,   // From shard `subject`.
  kAwaitingReady,    // From shard `subject`.
  kAwaitingSlice,    // Number `subject`.
  kAwaitingVerdict,  // From any worker.
  kAwaitingWorker,   // Number `subject`, in lockstep.
  kSaving,
  kStopped,
  kNotFinite,  // Stopped, with the gradient of `step` refused.
};

struct Progress {
  Activity activity = Activity::kStarting;
  uint64_t subject = 0;
  uint64_t step = 0;
  // From servers only.
  uint64_t samples = 0;  // In all steps so far.
  double loss = 0;       // A moving average.
  uint64_t rows = 0;
  uint64_t dropped_messages = 0;

  bool operator==(const Progress&) const = default;
};

std::string describe(const Progress& progress);  // "waiting for slice 3 of step 7"

// One shard's file of a checkpoint, safely on disk.
struct SavedPart {
  uint64_t step = 0;
  uint64_t samples = 0;
  uint64_t bytes = 0;
  uint64_t checksum = 0;
  uint64_t model_step = 0;  // Differs from `step` once a script has loaded another model.

  bool operator==(const SavedPart&) const = default;
};

struct Failure {
  std::string message;
  bool bad_input = false;

  bool operator==(const Failure&) const = default;
};

// A node's whole state, so a lost heartbeat costs nothing.
struct Heartbeat {
  std::string host;
  uint32_t pid = 0;
  std::string endpoint;  // Where a server listens.
  Progress progress;
  std::vector<SavedPart> saved;  // Repeated until a plan acknowledges them.
  uint32_t signal = 0;           // The node got this signal, and asks the job to stop.
  std::optional<Failure> failure;

  bool operator==(const Heartbeat&) const = default;
};

// Valid until one with a higher version replaces it.
struct Plan {
  uint64_t version = 0;
  std::vector<std::string> servers;    // An endpoint for each shard; empty until all have come.
  Range slices;                        // This worker's.
  uint64_t acknowledged = 0;           // Saved parts up to this step need not be reported again.
  std::optional<uint64_t> save_after;  // Checkpoint soon, unless one later than this was made.
  bool stop = false;                   // Checkpoint soon and stop.
  bool exit = false;
  bool finish = false;  // No script will make another step: checkpoint now and stop.

  bool operator==(const Plan&) const = default;
};

using Message = std::variant<Pull, Params, Push, Ready, Ahead, Heartbeat, Plan, Order, Done, Piece>;

// What a state machine wants sent. Its driver delivers and clears these.
struct Outgoing {
  NodeId to;
  Message message;
};
using Outbox = std::vector<Outgoing>;

}  // namespace oarlock
