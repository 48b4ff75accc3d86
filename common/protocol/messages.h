#pragma once

// What nodes say to each other, as plain structs. docs/architecture.md explains the exchange.
// Steps count from 0; "at step s" means that s steps have been applied.

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "common/core/clock.h"
#include "common/core/ids.h"
#include "common/core/layout.h"
#include "common/core/rates.h"
#include "common/core/shared.h"
#include "common/core/slices.h"
#include "common/protocol/scores.h"

namespace oarlock {

enum class Role : uint8_t { kCoordinator, kServer, kWorker };

struct NodeId {
  Role role = Role::kCoordinator;
  uint32_t rank = 0;

  auto operator<=>(const NodeId&) const = default;  // NOLINT(modernize-use-nullptr): its hidden 0
};

const char* to_string(Role role);
std::string to_string(const NodeId& node);  // "pserver 1"

// Who computes a job's gradients.
enum class WorkerKind : uint8_t {
  kNative,  // Our own processes, which train the job file's model.
  // Users' scripts that have declared a job, as with `oarlock.connect`. They follow plans like
  // native workers, but join when they like, may leave their loop, and go on once the job is over.
  kScript,
  // Users' scripts with a loop of their own. Every worker makes every step and gives every Command,
  // and the job ends when they all have. Once they have begun, no single node is started again,
  // because a script cannot be taken back to a checkpoint.
  kLockstep,
};

// The sender of a message.
struct Identity {
  uint64_t job = 0;
  uint64_t incarnation = 0;  // Differs between any two processes of a job.
  NodeId node;

  bool operator==(const Identity&) const = default;
};

// Names the plan under which a message between workers and servers was sent, so that a message from
// an outdated plan can be rejected.
struct FencingToken {
  uint64_t generation = 0;       // Rises each time the job starts from a checkpoint.
  uint64_t replica_version = 0;  // The version of the last plan that made a replica kJoining.

  bool operator==(const FencingToken&) const = default;
};

// ---- Between workers and shards. Ids are distinct and in ascending order of their keys. ----

// Orders a table's rows for eviction, the first to go first.
struct RowAge {
  uint64_t date = 0;  // The step that last used the row.
  Id id = 0;

  auto operator<=>(const RowAge&) const = default;  // NOLINT(modernize-use-nullptr): its hidden 0
};

// Where a step would leave one shard's part of a table, if max_rows evicted nothing.
struct Surplus {
  // The rows beyond the shard's share of max_rows; negative if it has fewer. The table is over its
  // limit if the sum over all shards is positive.
  int64_t rows = 0;
  Array<RowAge> candidates;  // The rows that may go; at least as many as the step adds.

  bool operator==(const Surplus&) const = default;
};

// What to do with a step's gradient. Every worker derives the same one from the shards' Prepared.
struct CommitDecision {
  bool apply = true;  // False if a value is not finite.
  bool save = false;  // Checkpoint once the step is applied.
  bool stop = false;  // No step follows.
  double clip = 1;    // Multiplies the gradient.
  double loss = 0;    // The step's mean loss.
  // For each table, the oldest of its Surplus::candidates that stays. Empty if all stay.
  std::vector<RowAge> oldest_kept;
  bool publish = false;  // Make a delta once the step is applied.

  bool operator==(const CommitDecision&) const = default;
};

// What a Pull is for, which decides what it returns.
enum class Purpose : uint8_t {
  // An id without a row reads as its initial values, or as zeros if its table has a min_count.
  kTraining,
  kScoring,  // An id without a row reads as zeros, unless its table has a fixed number of rows.
  // kTrainingRows and kScoringRows return the tables' rows without the dense parameters, which the
  // worker has or does not need.
  kTrainingRows,
  kScoringRows,
  // What kTraining gave one step earlier. Only the shards of a job with a delay keep that.
  kEarlier,
};

// Whether the worker will compute a gradient from the answer.
constexpr bool is_for_gradient(Purpose purpose) {
  return purpose == Purpose::kTraining || purpose == Purpose::kEarlier;
}
constexpr bool wants_dense(Purpose purpose) {
  return is_for_gradient(purpose) || purpose == Purpose::kScoring;
}
constexpr bool is_scoring(Purpose purpose) {
  return purpose == Purpose::kScoring || purpose == Purpose::kScoringRows;
}

struct Pull {
  uint64_t step = 0;
  uint64_t request = 0;  // Echoed in Params, whose rows fit only this request's ids.
  // The commit decision of step - 1. A lone shard needs none.
  std::optional<CommitDecision> previous;
  std::vector<Array<Id>> ids;  // For each table.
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

// Tells a shard that spills rows which ids a coming step will pull. It is only a hint, and has no
// answer.
struct Prefetch {
  uint64_t step = 0;
  std::vector<Array<Id>> ids;  // For each table.

  bool operator==(const Prefetch&) const = default;
};

// How far ahead workers send it. With two steps the disk has work while a shard takes in the first.
inline constexpr uint64_t kPrefetchSteps = 2;

struct SparseRows {
  Array<Id> ids;
  Array<float> values;     // [ids, dim]
  Array<uint32_t> counts;  // How often each id occurred. Empty unless its table has a min_count.

  bool operator==(const SparseRows&) const = default;
};

// Sums over samples, not yet divided.
struct Totals {
  double loss = 0;
  double count = 0;  // The number of terms in the loss, each counted by its weight.
  uint64_t samples = 0;

  Totals& operator+=(const Totals& other);
  bool operator==(const Totals&) const = default;
};

// The gradient of one slice range. Every shard gets one, even if its part is empty.
struct Push {
  uint64_t step = 0;
  SliceRange slice_range;
  Totals totals;
  Array<float> dense;  // May be short, if GradientBuckets have carried the rest.
  std::vector<SparseRows> tables;
  // `slices` and `batch` are set in lockstep only, where a worker without a slice pushes an empty
  // slice range and no gradient.
  size_t slices = 0;   // The number of slices in this step.
  uint64_t batch = 0;  // A hash of the whole batch, which every worker must have been given.
  double clip = 1;     // In asynchronous mode, the worker's own clipping factor for this gradient.
  // Whether each dense parameter has a gradient; empty if all do. One without is left alone.
  Array<uint8_t> used;
  bool save = false;  // From scripts that save by themselves: it asks for CommitDecision::save.
  Array<RowScore> scores;  // [rows, outputs]. Only shard 0 of a job that follows a stream gets any.

  // Such scripts leave `dense` empty if none of it is used.
  bool omits_dense() const {
    return dense.empty() && !used.empty() && std::ranges::count(used, 0) == std::ssize(used);
  }
  bool operator==(const Push&) const = default;
};

// The end of a push's dense array, or the stretch just before an earlier bucket. It is sent ahead,
// while the backward pass is still at work on the rest.
struct GradientBucket {
  uint64_t step = 0;
  SliceRange slice_range;
  size_t first = 0;
  Array<float> values;

  bool operator==(const GradientBucket&) const = default;
};

// A shard's answer to a push, once it holds the step's whole gradient. It never changes this
// answer.
struct Prepared {
  uint64_t step = 0;
  bool finite = true;
  bool save = false;
  bool stop = false;
  double count = 0;
  // Sums of squares, for each block and partition that the shard owns. Empty without clipping.
  std::vector<double> block_norms;
  std::vector<double> partition_norms;
  double loss = 0;
  uint64_t digest = 0;             // With replicas, a hash of a sample of the shard's state.
  std::vector<Surplus> surpluses;  // For each table. Empty unless one has a max_rows.
  bool publish = false;

  bool operator==(const Prepared&) const = default;
};

// In asynchronous mode, the answer to a push: the shard has applied that slice.
struct SliceAck {
  uint64_t step = 0;
  size_t slice = 0;

  bool operator==(const SliceAck&) const = default;
};

// The answer to a request for a past step, and to any request once the shard has stopped.
struct StaleStep {
  uint64_t step = 0;
  CommitDecision previous;

  bool operator==(const StaleStep&) const = default;
};

// A worker that has waited long sends a Probe, and the shard sends it back. A connection keeps its
// order, so by then all that was sent before has arrived or is lost. Large messages are therefore
// repeated only when they have to be, however slow the link.
struct Probe {
  uint64_t number = 0;
  uint64_t step = 0;  // The step of the pushes that await an answer.
  Range slices;       // The slices that those pushes cover.
  bool held = false;  // In the reply: the shard has the pushes, and waits for other workers'.

  bool operator==(const Probe&) const = default;
};

// An operation other than a step, from a script in lockstep. Every worker sends every command. A
// shard executes a command once, when all workers have sent it, so a command is also a barrier.
struct Command {
  enum class Kind : uint8_t { kWait, kAssign, kSave, kRestore, kRestoreWeights, kSetRates };

  uint64_t number = 0;  // Commands are numbered from 1.
  Kind kind = Kind::kWait;
  std::string path;                  // A safetensors file of parameters to assign, or a checkpoint.
  std::vector<std::string> skipped;  // The parameters whose weights kRestoreWeights leaves alone.
  Rates rates;                       // For kSetRates. They replace those of any earlier command.

  bool only_reads() const { return kind == Kind::kWait || kind == Kind::kSave; }
  bool operator==(const Command&) const = default;
};

struct CommandAck {
  uint64_t number = 0;
  uint64_t bytes = 0;  // The size and checksum of the file that kSave wrote.
  uint64_t checksum = 0;

  bool operator==(const CommandAck&) const = default;
};

// Computes CommitDecision::oldest_kept: just enough of the oldest candidates are evicted to leave
// each table with its max_rows.
std::vector<RowAge> oldest_kept(std::span<const Prepared> all_prepared);

// `all_prepared` has one answer from each shard, in order. A `clip_norm` of 0 means no clipping.
// The summed gradient is divided by `divisor` or, if that is 0, by the count of its own terms.
CommitDecision decide_commit(std::span<const Prepared> all_prepared, double clip_norm,
                             double divisor = 0);

// One server's file of its shard.
struct SavedPart {
  uint64_t step = 0;
  uint64_t samples = 0;
  uint64_t bytes = 0;
  uint64_t checksum = 0;
  uint64_t model_step = 0;  // Differs from `step` once a script has loaded another model.
  uint64_t writer = 0;      // The incarnation of the server that wrote the file.
  bool last = false;        // The shard has stopped at this step.
  std::string error;        // Empty unless the file could not be written.
  Totals trained;           // The totals of all steps so far.
  // If the file holds only changes, the step of the checkpoint that they apply to.
  std::optional<uint64_t> base;

  bool operator==(const SavedPart&) const = default;
};

// One server's Delta of its shard, for the publisher. Every replica hashes it, and they take turns
// to write it.
struct DeltaPart {
  enum class State : uint8_t { kUnderWay, kHashed, kWritten };

  uint64_t from = 0;
  uint64_t step = 0;
  uint64_t writer = 0;  // The server's incarnation.
  State state = State::kUnderWay;
  uint64_t checksum = 0;

  bool operator==(const DeltaPart&) const = default;
};

// ---- Between a replica of a shard that is being resynced, and its source. ----

// Asks the source for its ResyncSnapshot or, if `step` is set, for the Replay of that step.
struct ResyncRequest {
  uint64_t since = 0;  // Names the resync: the Replica::since of the replica that asks.
  std::optional<uint64_t> step;

  bool operator==(const ResyncRequest&) const = default;
};

// The source's state at some step, in a file. The source keeps each later step until that has been
// fetched.
struct ResyncSnapshot {
  uint64_t since = 0;
  SavedPart part;
  CommitDecision previous;

  bool operator==(const ResyncSnapshot&) const = default;
};

// A step as the source applied it.
struct Replay {
  uint64_t step = 0;
  std::vector<Push> pushes;
  CommitDecision decision;

  bool operator==(const Replay&) const = default;
};

// The answer to a request for a step that the source has not applied either.
struct CaughtUp {
  uint64_t step = 0;

  bool operator==(const CaughtUp&) const = default;
};

// ---- Between the coordinator and the other nodes. ----

enum class Activity : uint8_t {
  kStarting,
  kStandingBy,
  kComputing,
  kAwaitingParams,    // From server `subject`.
  kAwaitingPrepared,  // From server `subject`.
  kAwaitingSlice,     // Slice number `subject`.
  kAwaitingDecision,  // From any worker.
  kAwaitingWorker,    // Worker number `subject`, in lockstep.
  kSaving,
  kRestoring,
  kResyncing,  // From server `subject`.
  kHeld,       // Waits for a resyncing replica to catch up, or obeys Directive::kHold.
  kDiverged,   // A worker has seen server `subject` differ from another replica of its shard.
  kLeft,       // A script has left its loop, holding the parameters of `step`.
  kStopped,
  kNotFinite,  // Stopped, with the gradient of `step` refused.
};

// Where a server keeps its tables. Those that have outgrown its GPU are on the host, and stay
// there.
enum class TablePlace : uint8_t { kHost, kGpu, kOutgrewGpu };

// A shard's part of one table.
struct TableSize {
  uint64_t rows = 0;
  uint64_t bytes = 0;

  bool operator==(const TableSize&) const = default;
};

// What a server has moved out of its memory.
struct SpillProgress {
  uint64_t rows = 0;           // Of the model's tables, in files.
  uint64_t disk_bytes = 0;     // The files' size.
  uint64_t movable_bytes = 0;  // The part of ServerProgress::bytes that could go there too.
  double miss_rate = 0;        // The share of the latest steps' distinct ids that came from files.
  std::string problem;         // Why no more can be spilled. Empty if it can.

  bool operator==(const SpillProgress&) const = default;
};

// The part of a node's Progress that only a server fills in.
struct ServerProgress {
  uint64_t samples = 0;  // The samples of all steps so far.
  double loss = 0;       // A moving average.
  uint64_t rows = 0;
  uint64_t dropped_messages = 0;
  uint64_t since = 0;     // The Replica::since of the replica that this report is about.
  uint64_t snapshot = 0;  // The latest step that the server has begun to save.
  bool writing = false;
  uint64_t bytes = 0;       // The size of the server's parameters and their optimizer state.
  bool full = false;        // Another step might pass the server's memory limit.
  uint64_t lone_limit = 0;  // The memory limit that the server would have if the job had one shard.
  TablePlace table_place = TablePlace::kHost;
  // Once the server obeys Directive::kFinish or kHalt, the commit decision of the step before
  // Progress::step.
  std::optional<CommitDecision> halted;
  uint64_t delta = 0;  // The step from which the server's next delta will count.
  std::vector<TableSize> tables;
  std::map<std::string, double> recent;  // The metrics of the latest Push::scores, by name.
  SpillProgress spill;
  std::vector<uint32_t> late_slices;  // Those that have kept holding steps up, in ascending order.

  bool operator==(const ServerProgress&) const = default;
};

// The part of a node's Progress that only a worker fills in.
struct WorkerProgress {
  double pace = 0;        // The milliseconds that the worker's latest slice took.
  uint64_t finished = 0;  // The latest Plan::task that every shard has applied.
  // The servers that have left one of its probes unanswered, in ascending order.
  std::vector<uint32_t> unreached;

  bool operator==(const WorkerProgress&) const = default;
};

struct Progress {
  Activity activity = Activity::kStarting;
  uint64_t subject = 0;
  uint64_t step = 0;
  FencingToken token;  // Names the plan that the node follows.
  ServerProgress server;
  WorkerProgress worker;

  bool operator==(const Progress&) const = default;
};

std::string describe(const Progress& progress);  // "waiting for slice 3 of step 7"

// Why a server whose parameters take `bytes` must stop. It completes "pserver 0: ...".
std::string describe_full(size_t bytes, const SpillProgress& spill);

struct Failure {
  std::string message;
  bool bad_input = false;
  // The failure matters only while the plan has the server hold the replica that failed.
  bool of_replica = false;

  bool operator==(const Failure&) const = default;
};

// The exception that is being handled, in users' terms.
Failure current_failure();

// What a process has used since it began.
struct Usage {
  enum Phase : uint8_t { kData, kCompute, kPull, kPush, kWaiting, kPhases };

  std::array<double, kPhases> seconds{};  // The working thread's time in each phase.
  uint64_t samples = 0;                   // Computed or applied, repeats included.
  uint64_t resident_bytes = 0;            // The present value, not a total.
  uint64_t sent_bytes = 0;
  uint64_t received_bytes = 0;
  bool operator==(const Usage&) const = default;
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
  uint64_t number = 0;  // Rises with each heartbeat, so that one that arrives late is recognised.
  uint64_t work = 0;    // Rises while a long step, save or restore gets further.
  uint64_t turns = 0;   // Counts iterations of the working thread's loop, even idle ones.
  uint64_t plan = 0;    // The version of the latest plan that the node has.
  Usage usage;
  std::vector<DeltaPart> deltas;  // Repeated until a plan acknowledges them.

  bool operator==(const Heartbeat&) const = default;
};

// Whether a node's report has changed in a way that the coordinator has to act on, as against what
// changes in every step. It is then sent at once.
bool is_urgent(const Heartbeat& before, const Heartbeat& now);

// The bounds of the time between a node's heartbeats, while it has nothing urgent to report.
inline constexpr Millis kShortestBeat{50};
inline constexpr Millis kLongestBeat{500};

// The answer to a heartbeat from a node that has its latest plan. A plan names every server, so
// sending one each time would cost the coordinator nodes times servers.
struct HeartbeatAck {
  Millis next = kShortestBeat;  // The time until the node's next heartbeat.

  bool operator==(const HeartbeatAck&) const = default;
};

// Tells a node to exit. It overrides any plan.
struct Dismissal {
  bool finished = false;  // The job has ended well, so a script goes on to what follows its loop.
  // Empty unless the job goes on without this process; then it says why.
  std::string reason;

  bool operator==(const Dismissal&) const = default;
};

// A server's place in the plan. Server r holds a replica of shard r / replicas.
struct Replica {
  enum class State : uint8_t {
    kAbsent,
    kCatchingUp,  // The replica catches up from `source`, and workers leave it out.
    kJoining,     // Workers wait for the replica, but it may still need a step from `source`.
    kInSync,
  };

  bool serves() const { return state == State::kJoining || state == State::kInSync; }
  bool resyncs() const { return state == State::kCatchingUp || state == State::kJoining; }

  State state = State::kAbsent;
  std::string endpoint;
  uint64_t incarnation = 0;
  uint64_t since = 0;  // The version of the plan that had the replica start afresh.
  uint32_t source = 0;

  bool operator==(const Replica&) const = default;
};

// What the servers are to do next. Each value overrides those before it.
enum class Directive : uint8_t {
  kTrain,
  kHold,    // Complete no step for now: evaluations have to catch up.
  kStop,    // Checkpoint soon, and stop.
  kFinish,  // No script in lockstep will make another step: checkpoint now, and stop.
  kHalt,    // Ignore the workers, so that the job can checkpoint and end without them.
};

// The coordinator's instructions to a node. A plan is valid until one with a higher version
// replaces it.
struct Plan {
  bool stops() const { return directive >= Directive::kStop; }
  bool halts() const { return directive == Directive::kHalt; }
  size_t shards() const { return servers.size() / replicas; }
  FencingToken token() const { return {generation, replica_version}; }

  uint64_t version = 0;
  uint64_t generation = 0;
  uint64_t first_step = 0;  // If not 0, the checkpoint that the generation starts from.
  uint64_t first_samples = 0;
  size_t replicas = 1;
  std::vector<Replica> servers;
  bool started = false;  // All servers have loaded their shards, so workers may begin.
  // The version that last made a replica kJoining. A worker with an older plan would leave it out.
  uint64_t replica_version = 0;

  Range slices;  // The slices that the receiving worker is to compute.
  // In asynchronous mode `slices` is one slice, and `task` is its number among the slices of all
  // steps, counting from 1.
  uint64_t task = 0;

  uint64_t acknowledged = 0;           // Saved parts up to this step need not be reported again.
  std::optional<uint64_t> save_after;  // Checkpoint soon, unless one later than this was made.
  std::optional<uint64_t> save_at;     // No shard will pass this step; those at it checkpoint now.
  Directive directive = Directive::kTrain;
  // With kFinish or kHalt, and `save_at`: the commit decision for a shard that is one step short of
  // `save_at`.
  CommitDecision last_decision;

  // The steps that have their rows so far. Nodes wait at this step until it rises.
  uint64_t available = UINT64_MAX;
  uint64_t published = 0;  // Deltas up to this step need not be reported again.
  // A delta is due at each multiple of `publish_period`, unless that is 0; soon, unless there is
  // one later than `publish_after`; and from the shards that wait at `publish_at`.
  uint64_t publish_period = 0;
  std::optional<uint64_t> publish_after;
  std::optional<uint64_t> publish_at;

  bool operator==(const Plan&) const = default;
};

// The step of a Plan::task.
constexpr uint64_t step_of_task(uint64_t task, size_t slices) { return (task - 1) / slices; }

// ---- Between the coordinator and the agents, which start and end nodes on other hosts. ----

// How one of a job's processes has ended.
struct ExitStatus {
  NodeId node;
  uint64_t incarnation = 0;
  std::string how;  // "was killed by signal 9"
  // For a user's script, either the exit status or the signal that killed it.
  std::optional<int> status;
  int signal = 0;
  bool operator==(const ExitStatus&) const = default;
};

// An agent's whole state. It speaks as the node that it was started for.
struct AgentReport {
  std::string host;
  uint32_t pid = 0;
  std::vector<ExitStatus> exits;  // Only for processes that the agent's plan still names.
  uint32_t signal = 0;            // The agent got this signal, and asks the job to stop.
  bool leaving = false;           // The agent has obeyed AgentPlan::exit.
  uint64_t memory = 0;            // Bytes for the parameters of all servers on its host.
  bool operator==(const AgentReport&) const = default;
};

struct ProcessAssignment {
  NodeId node;
  uint64_t incarnation = 0;
  // The process is number `place` of the `sharers` nodes of its role on its host.
  uint32_t place = 0;
  uint32_t sharers = 1;
  bool operator==(const ProcessAssignment&) const = default;
};

// All the processes that an agent is to have. Valid until one with a higher version replaces it.
struct AgentPlan {
  uint64_t version = 0;
  std::vector<ProcessAssignment> processes;
  std::optional<int> exit;  // If set, the agent is to exit with this status.
  std::string reason;       // The message to exit with, if there is one.
  bool operator==(const AgentPlan&) const = default;
};

// ---- Between any process of a job and the coordinator's NoteBoard. ----

struct NoteRequest {
  // kAwait is a read that is answered only once the note is there.
  enum class Kind : uint8_t { kRead, kAwait, kPost, kRemove };

  uint64_t number = 0;  // Rises with each request of one sender, from 1.
  Kind kind = Kind::kRead;
  std::string name;
  Array<char> text;  // For kPost.

  bool operator==(const NoteRequest&) const = default;
};

struct NoteReply {
  uint64_t number = 0;
  bool found = false;
  Array<char> text;

  bool operator==(const NoteReply&) const = default;
};

using Message = std::variant<Pull, Params, Push, GradientBucket, Prepared, SliceAck, StaleStep,
                             Probe, Command, CommandAck, ResyncRequest, ResyncSnapshot, Replay,
                             CaughtUp, Heartbeat, HeartbeatAck, Plan, Dismissal, AgentReport,
                             AgentPlan, Prefetch, NoteRequest, NoteReply>;

struct Envelope {
  Identity sender;
  FencingToken token;
  Message message;
};

// What a state machine wants sent. Its driver delivers and clears these.
struct Outgoing {
  NodeId to;
  Message message;
  FencingToken token;
  uint64_t incarnation = 0;  // 0: whichever process last spoke as `to`.
};
using Outbox = std::vector<Outgoing>;

}  // namespace oarlock
