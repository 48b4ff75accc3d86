#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/core/file.h"
#include "common/protocol/messages.h"

namespace oarlock {

// In the order of Usage::Phase.
inline constexpr std::array<const char*, Usage::kPhases> kPhaseNames = {"data", "compute", "pull",
                                                                        "push", "waiting"};

// One node's entry in a Status. docs/watching.md defines the statistics.
struct NodeStatus {
  using ByPhase = std::array<double, Usage::kPhases>;

  NodeId id() const;
  void show(const Usage& usage);

  std::string role;
  uint32_t rank = 0;
  std::string host;
  uint32_t pid = 0;
  std::string endpoint;  // Where it listens, if it does.
  std::string activity;
  uint64_t rows = 0;
  uint64_t gpu_rows = 0;
  uint64_t spilled_rows = 0;  // These four are as in SpillProgress.
  uint64_t disk_bytes = 0;
  uint64_t movable_bytes = 0;
  double miss_rate = 0;
  uint64_t dropped_messages = 0;
  uint64_t parameter_bytes = 0;
  uint64_t memory_bytes = 0;
  // Totals since the node's process began.
  uint64_t samples = 0;
  uint64_t sent_bytes = 0;
  uint64_t received_bytes = 0;
  ByPhase seconds{};
  // Over the last few seconds.
  double samples_per_second = 0;
  double sent_bytes_per_second = 0;
  double received_bytes_per_second = 0;
  double step_seconds = 0;
  ByPhase time{};  // The fraction of the time spent in each phase.
};

struct TableStatus {
  std::string name;
  uint64_t dim = 0;
  uint64_t rows = 0;  // These two do not count replicas.
  uint64_t bytes = 0;
};

// How far a job has followed its stream.
struct StreamStatus {
  uint64_t files = 0;          // All that the run has taken.
  uint64_t rows = 0;           // Theirs.
  uint64_t available = 0;      // The steps that have their rows.
  uint64_t unsettled = 0;      // Files that are still being written.
  uint64_t set_aside = 0;      // Bad files, since this start.
  std::string last_set_aside;  // Its name. The log has the cause, which may quote its rows.
};

struct PublishStatus {
  std::string folder;
  uint64_t step = 0;  // 0 until a model is published.
  double time = 0;    // In seconds since 1970.
  uint64_t deltas = 0;
  uint64_t last_bytes = 0;  // The size of the newest file.
  // The seconds from the arrival of the oldest rows that were new in the published step, until it
  // was published. 0 if the job follows no stream.
  double freshness = 0;
  std::string held_back;  // Why a later step has not been published. Empty if none was held back.
};

// RUN/status.json, which a live coordinator keeps rewriting.
struct Status {
  uint64_t rows() const;  // The rows of all tables, not counting replicas.

  // starting, running or stopping while it lives; then finished, stopped, failed or killed.
  std::string state = "starting";
  std::string message;  // Why it failed, or that this report is old.
  uint64_t step = 0;
  uint64_t steps = 0;
  uint64_t samples = 0;
  double loss = 0;  // A moving average.
  size_t workers = 0;
  size_t servers = 0;  // Shards, each with `replicas` processes.
  size_t replicas = 1;
  uint64_t generation = 0;
  uint64_t resizes = 0;  // How many resize requests the coordinator has taken.
  // The job has the size last asked for, and no node is starting or resyncing.
  bool settled = false;
  double samples_per_second = 0;  // Over the last few seconds.
  std::string straggler;          // "worker 1", or empty.
  std::string straggler_reason;
  std::vector<NodeStatus> nodes;
  std::vector<TableStatus> tables;
  std::map<std::string, double> recent;  // The metrics over eval.window, for a followed stream.
  std::optional<StreamStatus> stream;
  std::optional<PublishStatus> published;
};

NodeStatus node_status(const NodeId& node, const Heartbeat& heartbeat);

// For people: "1.5 MB", "12.3k", "running, at step 7 of 18; ...", and "straggler: worker 1, ...".
std::string bytes_text(uint64_t bytes);
std::string rate_text(double rate);
std::string headline(const Status& status);
std::string straggler_line(const Status& status);
// What a job that spills, follows or publishes adds: a line for each.
std::vector<std::string> detail_lines(const Status& status);
// The whole status for people, with a table of the nodes.
std::string status_to_text(const Status& status);

Path status_path(const Path& run);
std::string status_to_json(const Status& status);
void write_status(const Path& run, const Status& status);

// A run that claims to be alive while nobody holds its lock reads as killed.
Status read_status(const Path& run);

}  // namespace oarlock
