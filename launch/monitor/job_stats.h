#pragma once

#include <deque>
#include <map>
#include <optional>

#include "launch/coordinator/coordinator.h"
#include "launch/run/status.h"

namespace oarlock {

// Turns the totals in heartbeats into rates and shares over the last few seconds, and finds the
// straggler. It reads no clock. The Monitor owns it, and calls it on the coordinator's thread.
class JobStats {
 public:
  struct Mode {
    bool lockstep = false;
    bool async = false;
    bool unbounded = false;  // No worker ever waits for another.
  };

  void set_mode(const Mode& mode) { mode_ = mode; }
  // Call it on each tick, with the nodes of `status` listed. It fills in their statistics.
  void update(const Coordinator& coordinator, const Usage& own, Millis now, Status& status);

 private:
  struct Sample {
    Millis time;
    uint64_t step;
    Usage usage;
    Millis holding;  // For how long the node has been the only one that the job waited for.
  };
  struct Track {
    uint64_t incarnation = 0;
    std::deque<Sample> samples;  // From the window's start to the latest.
    bool done = false;           // The node has made its last step, so its window stays as it was.
  };
  struct Suspect {
    NodeId node;
    double weight;  // The share of the time that it costs.
    std::string reason;
  };

  Track& record(const NodeId& node, uint64_t incarnation, Sample sample, bool done);
  std::optional<Suspect> silent(const Coordinator& coordinator) const;
  std::optional<Suspect> slowest(Role role, const Membership& membership) const;

  Mode mode_;
  std::map<NodeId, Track> tracks_;
  std::optional<Millis> last_time_;
  std::optional<uint64_t> last_step_;
};

}  // namespace oarlock
