#pragma once

#include <array>
#include <deque>
#include <memory>
#include <set>

#include "launch/coordinator/coordinator.h"
#include "tests/sim/lockstep_script.h"
#include "tests/sim/simulation.h"
#include "tests/sim/world.h"
#include "worker/node/delayed_steps.h"
#include "worker/node/worker.h"

namespace oarlock::sim {

// A worker or a server, with what its driver and its heartbeat thread would hold.
struct Process {
  Identity self;
  bool alive = true;
  bool slow = false;
  bool hung = false;  // Its work stands still, and its heartbeats go on.
  Millis paused_until{0};
  Millis busy_until{0};
  bool due = false;  // A turn of its loop is scheduled.

  bool dismissed = false;
  std::optional<Plan> new_plan;
  Plan plan;  // The one that it follows.
  std::deque<Envelope> inbox;
  std::map<NodeId, uint64_t> heard_from;
  Heartbeat heartbeat;
  Millis beat{0};  // As the latest HeartbeatAck asks.

  std::optional<SimDisk> disk;
  std::optional<Server> server;
  bool loading = false;
  std::optional<Worker> worker;
  Array<Id> ids;  // Those of the latest pull.
  std::optional<DelayedSteps> delayed;
  bool pulled_ids = false;  // With a delay: the wanted step had its rows.
  Array<Id> due_ids;
  std::optional<Millis> due_at;  // When the due gradient will have been computed.
  std::optional<Millis> computing_for;
  std::optional<uint64_t> left_in;  // The generation in which a declared script left its loop.
  std::optional<LockstepScript> script;
  uint64_t commands_obeyed = 0;
};

struct Conditions {
  // Percentages of the messages.
  uint64_t loss = 0;
  uint64_t doubling = 0;
  uint64_t long_delays = 0;
  // Upper bounds, in milliseconds.
  uint64_t slice_time = 5;
  uint64_t disk_time = 50;

  size_t resync_bytes = SIZE_MAX;
  Millis retry{150};
  bool buckets = true;    // Workers send GradientBuckets ahead of their pushes.
  bool in_order = false;  // Messages without a long delay all take the same time.
  bool spills = false;    // Servers keep rows in real files, and workers send Prefetches.
};

// A slice that takes `time` longer on any worker.
struct SlowSlice {
  uint64_t step = 0;
  size_t slice = 0;
  Millis time{0};
};

// The processes of one run, and the network between them, through any number of coordinators.
class Job {
 public:
  Job(World& world, const Model& model, Tally& tally, bool trace);

  // As `oarlock train --resume`. Whatever was running is killed.
  void resume(CoordinatorOptions options);
  Coordinator& coordinator() { return *coordinator_; }

  std::vector<Process*> living(std::optional<Role> role = std::nullopt);
  Process& join(const NodeId& node);
  void kill(Process& process);
  void cut(uint64_t one, uint64_t other, Millis time);  // By incarnation; 0 is the coordinator.
  // Between whichever processes hold those ranks, until the job is resumed.
  void cut_for_good(const NodeId& worker, const NodeId& server) {
    lasting_cuts_.try_emplace({worker, server}, world_.now());
  }
  bool has_lasting_cut(const NodeId& worker) const;
  void pause_coordinator(Millis time) { coordinator_paused_until_ = world_.now() + time; }
  void note(const std::string& what);
  // Every full replica must be at this step, with the serial run's state.
  void expect_servers_at(uint64_t step);
  // When a server first got to each step, since the job was last resumed.
  const std::map<uint64_t, Millis>& reached() const { return reached_; }
  // Whether only a replica that was then dropped as unreachable has got to that step.
  bool went_with_a_replica(uint64_t step) const {
    return step == furthest_at_drop_ && furthest_in_sync() < step;
  }
  // Whether a checkpoint of asynchronous work has held more than whole steps.
  bool saved_part_of_a_step() const { return saved_part_of_a_step_; }
  // The step that the deltas and checkpoints so far have taken the published model to.
  uint64_t published_step() const { return published_step_; }
  // Adds the messages so far to the tally, by kind.
  void tally_messages();

  Conditions conditions;
  std::vector<uint64_t> save_periods;
  uint64_t eval_period = 0;
  bool publishes = false;
  uint64_t available = UINT64_MAX;  // The steps that have their rows. It may rise at any time.
  std::vector<SlowSlice> slow_slices;
  // Declared scripts leave their loop once they hold the parameters of this step or a later one.
  std::optional<uint64_t> leave_step;
  std::vector<LockstepScript::Options> lockstep_scripts;  // By rank.
  std::set<uint64_t> saved_by_scripts;  // The steps at which a server has obeyed a save.

 private:
  Process& start(const NodeId& node, uint64_t incarnation);
  void send(const Identity& from, uint64_t to, FencingToken token, Message message);
  void arrive(uint64_t to, Envelope envelope);
  bool is_cut(const Identity& from, uint64_t to) const;
  void deliver(Process& process, Outbox& outbox);
  void beat(Process& process, bool again);
  void report(Process& process, Heartbeat report);
  void schedule_turn(Process& process);
  void serve(Process& process);
  void obey(Process& process, Shard& shard, Outbox& outbox);
  bool workers_are(WorkerKind kind) const { return coordinator_->worker_kind() == kind; }

  // job_workers.cc
  void work(Process& process);
  void run_lockstep_script(Process& process);
  void compute(Process& process, Outbox& outbox);
  Millis time_for(const Process& process, uint64_t step, const Range& slices);
  void work_delayed(Process& process, Outbox& outbox);

  // job_coordinator.cc
  void coordinate();
  void expect_a_worker_to_reach_the_rest();
  uint64_t furthest_in_sync() const;
  void do_folder_task(const Coordinator::FolderTask& folder_task);
  uint64_t newest_sound_step(bool verify);
  void begin_publishing(uint64_t step);
  void publish();

  World& world_;
  const Model& model_;
  Tally& tally_;
  bool trace_;
  std::vector<State> expected_;
  ThreadPool pool_{1};

  uint64_t id_ = 0;
  uint64_t generations_ = 0;
  uint64_t joined_ = kFirstJoined;
  std::unique_ptr<Coordinator> coordinator_;
  Millis coordinator_paused_until_{0};
  Millis folder_task_waits_until_{0};
  std::deque<Process> processes_;  // The dead too, since events point to them.
  std::map<uint64_t, Process*> by_incarnation_;
  std::map<std::pair<uint64_t, uint64_t>, Millis> cut_until_;
  // With the time that each began, or that its worker last got a message that was sent before.
  std::map<std::pair<NodeId, NodeId>, Millis> lasting_cuts_;
  std::map<uint64_t, Millis> reached_;
  std::optional<uint64_t> furthest_at_drop_;
  bool saved_part_of_a_step_ = false;
  State published_;
  uint64_t published_step_ = 0;
  std::deque<Coordinator::Publication> unpublished_;
  std::array<uint64_t, std::variant_size_v<Message>> sent_{};
};

}  // namespace oarlock::sim
