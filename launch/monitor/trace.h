#pragma once

// A Chrome trace of a few steps. Each process records its own part, and the coordinator joins them.

#include <chrono>
#include <deque>
#include <set>
#include <string>
#include <vector>

#include "common/core/file.h"
#include "common/protocol/messages.h"

namespace oarlock {

// Records one node's part of the trace. It traces a few steps after a warm-up, and a job that ends
// sooner leaves its last few steps instead. The node's PhaseTimer owns it, and calls it on the
// node's working thread.
class TraceRecorder {
 public:
  struct Span {
    Usage::Phase phase;
    uint64_t step;
    std::chrono::steady_clock::time_point begin;
    std::chrono::steady_clock::time_point end;
  };

  // `first_step` is the step at which this start of the run began.
  TraceRecorder(Path run, const NodeId& node, std::string host, uint64_t first_step);

  void add(const Span& span);
  // Whether the node has left the traced steps behind.
  bool is_whole() const { return whole_; }
  // Writes the node's part, if it has computed in any traced step. A failure loses only that part.
  void write() const;

 private:
  Path run_;
  NodeId node_;
  std::string host_;
  uint64_t end_step_;
  uint64_t computed_ = 0;  // One more than the latest recorded step in which the node has computed.
  bool whole_ = false;
  std::deque<Span> spans_;
};

// Keeps RUN/trace.json up to date with the parts that nodes have written. The Monitor owns it, and
// calls it on one thread at a time.
class TraceJoiner {
 public:
  TraceJoiner(Path run, std::string host);

  // Records an event of the coordinator's, at this moment.
  void mark(const std::string& text);
  // Takes in the parts that are there, and returns whether there were any. Throws Error.
  bool gather();

 private:
  // Times are in microseconds since 1970.
  struct Event {
    std::string name;
    int64_t begin;
    int64_t length;
    uint64_t step;
  };
  struct Process {
    NodeId node;
    std::string host;
    uint32_t pid;
    std::vector<Event> events;
  };

  bool take(const Path& part);
  void write() const;

  Path run_;
  Process coordinator_;
  std::vector<Process> processes_;
  std::set<NodeId> whole_;  // The nodes whose part covers all of the traced steps.
};

}  // namespace oarlock
