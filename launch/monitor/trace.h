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

// It keeps the latest few steps until the warm-up and those are over, so a job that ends sooner
// still leaves its last ones.
class TraceRecorder {
 public:
  struct Span {
    Usage::Phase phase;
    uint64_t step;
    std::chrono::steady_clock::time_point begin;
    std::chrono::steady_clock::time_point end;
  };

  // `first_step` is where the command began.
  TraceRecorder(Path run, const NodeId& node, std::string host, uint64_t first_step);

  void add(const Span& span);
  // Whether the node has left the traced steps behind.
  bool is_whole() const { return whole_; }
  // Its part, if it has computed in any of them. A failure loses only that part.
  void write() const;

 private:
  Path run_;
  NodeId node_;
  std::string host_;
  uint64_t end_step_;
  uint64_t computed_ = 0;  // Steps, up to the latest that it has worked on.
  bool whole_ = false;
  std::deque<Span> spans_;
};

// Keeps RUN/trace.json up to date with the parts that have come.
class TraceJoiner {
 public:
  TraceJoiner(Path run, std::string host);

  // An event of the coordinator's, at this moment.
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
  std::set<NodeId> whole_;  // Those that have gone through all of the steps.
};

}  // namespace oarlock
