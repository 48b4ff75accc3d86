#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "launch/coordinator/membership.h"
#include "launch/coordinator/options.h"

namespace oarlock {

// What a worker is to compute, as in its Plan.
struct SliceAssignment {
  bool operator==(const SliceAssignment&) const = default;

  Range slices;
  uint64_t task = 0;
};

// Decides who computes what, in one generation. Taking work from a worker is always safe, since its
// pushes stay valid, so a wrong guess here costs only time. The Coordinator owns it, makes a new
// one for each generation, and calls it on the coordinator's thread.
class SliceScheduler {
 public:
  // `options` must outlive the scheduler.
  SliceScheduler(const CoordinatorOptions& options, uint64_t first_step);

  // Returns the workers whose assignment has changed. `step` is that of the server that is least
  // far.
  std::vector<NodeId> assign(const Membership& membership, uint64_t generation, uint64_t step,
                             Millis now);
  std::vector<std::string> take_events() { return std::exchange(events_, {}); }
  // Whether the worker cannot reach a server, and that has lasted too long to be a slow link or
  // server.
  bool is_cut(const Member& worker, Millis now) const;
  SliceAssignment assignment(const NodeId& worker) const;

  // In asynchronous mode work stops at the end of a step, so that a checkpoint holds whole steps.
  // This call moves the pause to the next end of a step that is still possible.
  void pause_soon();
  // The step at which work has paused, once all before it has been applied everywhere.
  std::optional<uint64_t> paused_at() const;
  void resume();

 private:
  // A worker's record in the present step.
  struct Lags {
    bool now = false;
    int before = 0;  // Its earlier lags in this step. Each has doubled the time that it is given.
  };

  // A spare computes the same slices as a worker that is late.
  struct Race {
    NodeId rival;
    Millis began{0};
  };

  void note_step(uint64_t step, Millis now);
  bool lags(const Member& member, double pace, Millis now);
  std::vector<NodeId> usable(const Membership& membership, uint64_t generation, Millis now);
  void bench_slow(const Membership& membership, std::vector<NodeId>& workers, Millis now);
  std::map<NodeId, SliceAssignment> assign_slices(const Membership& membership,
                                                  std::vector<NodeId> workers, Millis now);
  void race(const Membership& membership, const std::vector<NodeId>& spares,
            std::map<NodeId, SliceAssignment>& assignments, Millis now);
  std::map<NodeId, SliceAssignment> assign_tasks(const Membership& membership,
                                                 const std::vector<NodeId>& workers,
                                                 uint64_t generation);
  uint64_t next_period(uint64_t after) const;
  uint64_t step_of(uint64_t task) const { return step_of_task(task, options_.slices); }

  const CoordinatorOptions& options_;
  std::map<NodeId, SliceAssignment> assignments_;
  // `slow_since_`, `lags_` and `cut_` are keyed by a worker's incarnation, which a restart changes.
  std::map<uint64_t, Millis> slow_since_;
  std::map<uint64_t, Lags> lags_;
  std::set<uint64_t> cut_;
  std::map<NodeId, Race> races_;  // By the spare.
  std::set<NodeId> raced_;        // The workers that an event has named as late.
  std::vector<std::string> events_;

  uint64_t step_;
  std::optional<Millis> step_began_;
  std::optional<Millis> step_time_;  // How long the last step took.

  uint64_t last_task_;
  std::set<uint64_t> open_;  // Tasks that have been assigned, and are not known to be finished.
  uint64_t pause_at_;
};

}  // namespace oarlock
