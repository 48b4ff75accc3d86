#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/core/file.h"
#include "common/protocol/messages.h"

namespace oarlock {

struct NodeStatus {
  std::string role;
  uint32_t rank = 0;
  std::string host;
  uint32_t pid = 0;
  std::string endpoint;  // Where it listens, if it does.
  std::string activity;
  uint64_t rows = 0;
  uint64_t dropped_messages = 0;
};

// RUN/status.json, which a live coordinator keeps rewriting.
struct Status {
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
  uint64_t resizes = 0;  // Requests that have been taken.
  bool settled = false;  // It has the size last asked for, and no node is starting or refilling.
  std::vector<NodeStatus> nodes;
};

NodeStatus node_status(const NodeId& node, const Heartbeat& heartbeat);

Path status_path(const Path& run);
std::string status_to_json(const Status& status);
void write_status(const Path& run, const Status& status);

// A run that claims to be alive while nobody holds its lock reads as killed.
Status read_status(const Path& run);

}  // namespace oarlock
