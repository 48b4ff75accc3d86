#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "launch/coordinator/replica_set.h"
#include "launch/coordinator/slice_scheduler.h"

namespace oarlock {

// Starts the nodes, assigns work, gathers checkpoints, recovers from failures and decides when the
// job is over. It is a state machine that owns no socket, clock, thread, file or process: its
// driver carries out the process actions and folder tasks that it asks for.
//
// SupervisedRun::run owns it, and only the thread that runs Supervisor::run calls it. That is "the
// coordinator's thread". The simulator drives it too.
class Coordinator {
 public:
  // Commit the checkpoint that these parts make, one for each shard, and call `folder_task_done`.
  struct CommitCheckpoint {
    uint64_t generation = 0;
    std::vector<SavedPart> parts;
  };
  // Find the newest sound checkpoint, claim this generation, and call `begin`.
  struct Restore {
    uint64_t generation = 0;
    bool verify = true;  // Otherwise a checkpoint passes for sound if its headers are.
  };
  // Work on the run folder, for the driver. The driver gets one task at a time.
  using FolderTask = std::variant<CommitCheckpoint, Restore>;

  // The servers' deltas of one step, for the publisher.
  struct Publication {
    // The earliest step that the delta applies to. A lost one applies to its own step alone.
    uint64_t from() const;

    uint64_t generation = 0;
    uint64_t step = 0;
    std::vector<DeltaPart> parts;  // One for each shard, or none if any shard's is lost.
  };

  explicit Coordinator(CoordinatorOptions options);
  Coordinator(const Coordinator&) = delete;
  Coordinator& operator=(const Coordinator&) = delete;

  // Advances the clock, and acts on all that the other calls have reported. Call it after each
  // batch of other calls, and at least several times a second.
  void tick(Millis now, Outbox& outbox);

  // Ignores anything but a heartbeat.
  void handle(const Envelope& envelope, Outbox& outbox);
  // A node's process has died. `how` completes "worker 1 ...": "was killed by signal 9".
  void on_exit(const Identity& process, const std::string& how);
  // A script has exited with status 0.
  void on_script_success(const Identity& process);
  // A script has exited with a status other than 0. The job fails, since starting the script again
  // would only repeat its mistake.
  void on_script_failure(const Identity& process, const std::string& how);
  // A script has been ended by a signal that stops the job.
  void on_script_stop(const Identity& process, int signal, const std::string& how);
  // Scripts that have not begun to train have declared a job. Its options replace those given to
  // the constructor.
  void declare(CoordinatorOptions options);
  // Sets CoordinatorOptions::scripts_save, which is not known until the scripts have run.
  void let_scripts_save() { options_.scripts_save = true; }
  // While `held` is true, no shard completes a step.
  void hold(bool held) { held_ = held; }
  // This many steps now have their rows. With `ended` there will be no more, and the job ends
  // there.
  void supply(uint64_t steps, bool ended);
  // While `paused` is true, no delta is asked for but the last. The changes add up on the servers.
  void pause_publishing(bool paused) { publishing_paused_ = paused; }
  // Makes a checkpoint of this step or a later one soon, unless there is one.
  void request_checkpoint(uint64_t step) { wanted_save_ = step; }
  // Ends the job without another checkpoint.
  void abandon();
  // Checkpoints soon, and stops.
  void request_stop(int signal);
  // Changes the numbers of workers and shards; 0 leaves a count as it is. Only for jobs with native
  // workers. If the parameters do not fit on fewer shards, the job keeps the shards that it has.
  void resize(size_t workers, size_t shards);
  // Gives a server a new process, by way of a checkpoint, so that no step is lost.
  void move(const NodeId& server);
  // The job fails at once.
  void fail(Failure failure);
  // The job fails, but the servers first save their last step if they can.
  void halt(Failure failure);

  std::vector<ProcessAction> take_actions();
  std::optional<FolderTask> take_folder_task();
  void folder_task_advanced() { last_advance_ = clock_; }
  void folder_task_done();  // Ends a CommitCheckpoint, or any folder task that has failed.
  void begin(uint64_t generation, uint64_t step, uint64_t samples);
  std::vector<Publication> take_publications() { return std::exchange(publications_, {}); }
  // What users should be told of: "worker 1 was killed by signal 9; starting it again".
  std::vector<std::string> take_events() { return std::exchange(events_, {}); }

  // Nothing more will happen: the job has failed, or has stopped with every checkpoint committed.
  bool over() const;
  // Tells the nodes to exit.
  void dismiss(Outbox& outbox);
  // Whether a declared job has not failed or been stopped, and has scripts that are still running.
  // After `dismiss`, the driver goes on while this holds.
  bool awaits_scripts() const;

  const std::optional<Failure>& failure() const { return failure_; }
  WorkerKind worker_kind() const { return options_.worker_kind; }
  bool stalled() const { return phase_ == Phase::kStalled; }
  bool dismissed() const { return dismissal_.has_value(); }
  int stop_signal() const { return stop_signal_; }
  bool started() const { return started_at_.has_value(); }  // In any generation.
  const Plan& plan() const { return plan_; }
  // Whether the job runs in the layout that was last asked for, with every node at work.
  bool settled() const;
  // Whether every step that has its rows has been applied.
  bool waits_for_rows() const { return plan_.started && progress_.step >= plan_.available; }
  // The progress of the in-sync replica that is least far.
  const Progress& progress() const { return progress_; }
  // What one replica of each shard reports. None unless every shard has loaded one.
  std::vector<const ServerProgress*> shard_reports() const;
  // The time from the start of training until the latest step.
  Millis training_time() const { return last_step_ - started_at_.value_or(last_step_); }
  // How long a node has been silent, if that is past `suspect`.
  std::optional<Millis> silence(const Member& member) const;
  const Membership& membership() const { return membership_; }

 private:
  enum class Phase {
    kTraining,    // Or gathering the nodes of a generation, until Plan::started.
    kRestarting,  // Waiting for the driver to `begin` the next generation.
    kSalvaging,   // The job has failed, but the servers are sound and are to checkpoint.
    kFailed,      // Only checkpoints that are whole already are still committed.
    kStalled,     // The job has failed, and not even the run folder is waited for.
    kEnded,       // The last checkpoint is whole. The job may have failed before or since.
  };

  // Deaths of workers that were given the same slices of one step.
  struct Deaths {
    uint64_t step = 0;
    Range slices;
    size_t count = 0;
    Millis last{0};
  };

  // coordinator.cc
  static Failure not_finite(uint64_t step, const std::string& where = "");
  Outgoing plan_for(const NodeId& node) const;
  Millis beat() const;
  void tell(const NodeId& node, Outbox& outbox);
  void announce(Outbox& outbox);
  void publish(std::vector<NodeId> concerned, Outbox& outbox);
  void review(Outbox& outbox);
  void start_if_all_came();
  void note_progress(const NodeId& node, Member& member, const Heartbeat& heartbeat);
  void read_reports();
  void gather_checkpoints();
  void ask_for_checkpoints();
  void end_generation();
  void steer_async();
  bool is_evaluated(uint64_t step) const {
    return options_.eval_period > 0 && step % options_.eval_period == 0;
  }
  bool all_stopped() const;
  bool running() const { return phase_ == Phase::kTraining; }
  bool restarting() const { return phase_ == Phase::kRestarting; }
  bool salvaging() const { return phase_ == Phase::kSalvaging; }
  bool ended() const { return phase_ == Phase::kEnded; }
  bool lockstep() const { return options_.is(WorkerKind::kLockstep); }
  // Gives the servers this directive, unless they have one that overrides it.
  void direct(Directive directive) { plan_.directive = std::max(plan_.directive, directive); }

  // streaming.cc
  void gather_deltas();
  void ask_for_deltas();
  void follow_stream();

  // resizing.cc
  void take_in_servers();
  void renew_servers();
  bool may_fit(size_t shards) const;
  void refuse_shards(size_t shards);
  void watch_trial();

  // halting.cc
  void freeze_servers();
  void watch_stop();
  void save_last_step();
  void check_stall();

  // recovery.cc
  void lose(const NodeId& node, const std::string& how);
  void on_failure(const NodeId& node, const Failure& failure);
  bool can_save_without(const NodeId& node);
  void let_go(const NodeId& joined);
  bool may_restart(const NodeId& node, const std::string& event);
  void count_death(const NodeId& worker);
  void diverged(size_t rank, uint64_t step);
  void roll_back();
  void check_deadlines();
  void check_node(const NodeId& node);
  void check_links();
  bool late(Millis since, Millis limit) const {
    return limit.count() > 0 && clock_ - since > limit;
  }

  // scripts.cc
  // Until the first step's plan, any node of a script's job can be started again.
  bool must_verify() const { return !options_.servers_verify || start_ == Start::kInDoubt; }
  bool in_lockstep() const { return lockstep() && started(); }
  bool cannot_restart() const {
    return in_lockstep() && (!options_.scripts_save || stop_signal_ != 0 || finish_at_);
  }
  void restart_all(const std::string& event);
  void on_script_end(const NodeId& node);
  void name_last_step();
  void watch_scripts();
  bool scripts_are_busy() const;
  void finish_within(Millis delay);
  void watch_leavers();
  void lose_after_end(const NodeId& node, const std::string& how);

  CoordinatorOptions options_;
  Phase phase_ = Phase::kTraining;
  std::optional<Dismissal> dismissal_;  // Once set, the answer to every heartbeat.
  Membership membership_;
  Plan plan_;
  Plan announced_;
  size_t wanted_shards_;
  // After a resize to fewer shards, the earlier number. It is kept until the new shards have shown
  // that they can hold the parameters.
  std::optional<size_t> shards_before_;
  std::optional<ReplicaSet> replica_set_;
  std::optional<SliceScheduler> scheduler_;
  Progress progress_;
  uint64_t furthest_step_;
  Deaths deaths_;
  std::vector<std::string> events_;
  std::set<size_t> outgrown_;  // The servers whose tables have been said not to fit on their GPUs.

  // The parts of each checkpoint that awaits its commit, oldest first.
  std::deque<std::vector<SavedPart>> complete_;
  bool folder_task_taken_ = false;
  // What is known of the checkpoint that the generation starts from.
  enum class Start { kVerified, kUnverified, kInDoubt } start_ = Start::kUnverified;
  std::optional<uint64_t> final_step_;  // In asynchronous mode, where the generation is to end.

  uint64_t wanted_save_ = 0;
  std::vector<Publication> publications_;
  bool publishing_paused_ = false;

  std::optional<Failure> failure_;
  std::optional<Failure> parting_;  // To become the failure, once a checkpoint has been made.
  std::optional<Millis> finish_at_;
  std::optional<uint64_t> leave_at_;  // Where a declared job ends, once a script has left its loop.
  bool held_ = false;
  int stop_signal_ = 0;

  // The clock of the deadlines. It skips pauses of this process, which are not the nodes' silence.
  Millis clock_{0};
  std::optional<Millis> last_tick_;
  // When the job last advanced, moved later by the time that workers have computed since.
  Millis last_advance_{0};
  Millis computed_until_{0};  // Workers' computing up to here has been added to `last_advance_`.
  // The step in which the loss of a hung worker last reset the stall deadline.
  std::optional<uint64_t> hung_at_;
  // The step in which the loss of the only worker last reset the stall deadline.
  std::optional<uint64_t> deserted_at_;
  Millis stop_asked_{0};  // When the stop signal came or, if later, when the generation started.
  Millis last_save_{0};
  std::optional<Millis> last_delta_;  // When one was last asked for.
  std::optional<Millis> started_at_;
  Millis last_step_{0};
  Millis last_check_{0};
  Millis next_review_{0};  // 0 after anything that must not wait.
};

}  // namespace oarlock
