#pragma once

#include <map>
#include <optional>
#include <set>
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
// pushes stay valid, so a wrong guess here costs only time.
class SliceScheduler {
 public:
  // `options` must outlive the dealer.
  SliceScheduler(const CoordinatorOptions& options, uint64_t first_step);

  // Returns the workers whose share has changed. `step` is that of the server that is least far.
  std::vector<NodeId> assign(const Membership& membership, uint64_t generation, uint64_t step,
                             Millis now);
  // Whether it cannot reach a server, and that has lasted too long to be a slow link or server.
  bool is_cut(const Member& worker, Millis now) const;
  SliceAssignment assignment(const NodeId& worker) const;

  // In asynchronous mode work stops at the end of a step, so that a checkpoint holds whole steps.
  // Has it stop at the next end that it can.
  void pause_soon();
  // That step, once all before it has been applied everywhere.
  std::optional<uint64_t> paused_at() const;
  void resume();

 private:
  // A worker's record in the present step.
  struct Lags {
    bool now = false;
    int before = 0;  // Each has doubled the time that it is given.
  };

  void note_step(uint64_t step, Millis now);
  bool lags(const Member& member, double pace, Millis now);
  std::vector<NodeId> usable(const Membership& membership, uint64_t generation, Millis now);
  void bench_slow(const Membership& membership, std::vector<NodeId>& workers, Millis now);
  std::map<NodeId, SliceAssignment> assign_slices(const Membership& membership,
                                                  std::vector<NodeId> workers, Millis now);
  std::map<NodeId, SliceAssignment> assign_tasks(const Membership& membership,
                                                 const std::vector<NodeId>& workers,
                                                 uint64_t generation);
  uint64_t next_period(uint64_t after) const;
  uint64_t step_of(uint64_t task) const { return step_of_task(task, options_.slices); }

  const CoordinatorOptions& options_;
  std::map<NodeId, SliceAssignment> assignments_;
  std::map<uint64_t, Millis> slow_since_;  // By incarnation, as are the next two.
  std::map<uint64_t, Lags> lags_;
  std::set<uint64_t> cut_;

  uint64_t step_;
  std::optional<Millis> step_began_;
  std::optional<Millis> step_time_;  // Of the last one.

  uint64_t last_task_;
  std::set<uint64_t> open_;  // Given out, and not known to be finished.
  uint64_t pause_at_;
};

}  // namespace oarlock
