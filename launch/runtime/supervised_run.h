#pragma once

#include <atomic>
#include <functional>

#include "common/core/log.h"
#include "common/core/storage/late_writer.h"
#include "common/formats/checkpoint_series.h"
#include "launch/monitor/monitor.h"
#include "launch/run/status.h"
#include "launch/runtime/evaluator.h"
#include "launch/runtime/online_run.h"
#include "launch/runtime/outcome.h"
#include "launch/runtime/run_watch.h"
#include "launch/runtime/supervisor.h"

namespace oarlock {

// Each node's threads: `asked` or, if that is 0, an equal share of the cores among `sharers` nodes
// that compute at once.
size_t threads_for(size_t asked, size_t sharers);

// "training 18 steps on 203 rows"
std::string describe_start(const Setup& setup);
// Warns if more of `workers` will be without slices than the job asks for, or fewer.
void warn_of_standby(const Job& job, size_t workers, Log& log);

// Runs a job's nodes to their end, and keeps the run folder and the log up to date. The `train` or
// `launch` command owns it, or a script's InProcessRun. For one thread at a time: the one that
// calls `run` becomes the coordinator's thread. `commit` and `restart` run beside it, on the
// Supervisor's thread for folder tasks.
class SupervisedRun {
 public:
  // `run` is the folder as the user named it. `manifest` has what its checkpoints have in common;
  // scripts bring their own. `threads` is for evaluations, and for parsing a stream.
  SupervisedRun(Path run, Setup setup, Manifest manifest, size_t threads, Log& log,
                const OnlineParts& online = {}, const Poll& poll = {});

  // False if the run has its steps already, or has stopped early.
  bool has_work() const;
  // Returns the signal that stopped the job, or 0. Throws if the job fails.
  int run(Supervisor& supervisor, const std::function<std::shared_ptr<Cluster>()>& start);
  // Call it after `run` has returned normally, with its result as `signal`. If that is 0, it waits
  // for pending evaluations and scores the last checkpoint. It writes the final status.json in
  // either case.
  Outcome conclude(int signal, const Poll& poll);

  // Adds the trace parts of nodes in this process, which end after `conclude` has returned.
  void gather_trace() { monitor_.gather_trace(); }

  // Whether the folder is known to be still this coordinator's to clear up.
  bool owns_folder() const;

  const Setup& setup() const { return setup_; }
  bool started() const { return !status_.nodes.empty(); }
  bool finished() const { return status_.state == "finished"; }

 private:
  CoordinatorOptions coordinator_options(bool local) const;
  std::string name_rows(uint64_t step, const Range& slices) const;
  std::function<void()> commit(Coordinator& coordinator,
                               const Coordinator::CommitCheckpoint& checkpoint);
  std::function<void()> restart(Coordinator& coordinator, const Coordinator::Restore& restore);
  void take_requests(Coordinator& coordinator);
  void take_declaration(Coordinator& coordinator);
  void take_program(Coordinator& coordinator);
  void follow_evaluations(Coordinator& coordinator);
  void observe(const Coordinator& coordinator, const Cluster& cluster);
  void report(Coordinator& coordinator, Cluster& cluster);
  void require_folder() const;
  void require_generation() const;
  CheckpointSeries new_series() const;
  void start_evaluator_and_monitor(size_t threads);
  void show_evaluations();
  void publish_last(const Outcome& outcome, bool finished, const Poll& poll);
  void end(const std::string& state);
  [[noreturn]] void give_up(const Failure& failure);

  Path run_;
  Setup setup_;
  Manifest manifest_;
  Log& log_;
  CheckpointSeries checkpoints_;  // For the folder tasks, which run one at a time.
  RunWatch watch_;
  ReportFile status_file_;
  NoteBoard* notes_ = nullptr;  // Set by `run`, unless the job is in one process.
  Monitor monitor_;
  std::optional<Evaluator> evaluator_;  // Not in lockstep.
  OnlineRun online_;
  Status status_;
  double rate_ = 0;
  // The highest generation that this coordinator has claimed, or is claiming.
  std::atomic<uint64_t> generation_;
  // If a restart has failed, the newest checkpoint may not be a good one.
  std::atomic<bool> restart_failed_{false};
  std::atomic<bool> folder_task_advanced_{false};
  Millis status_due_{0};
  bool has_program_ = false;  // Scripts in lockstep have posted theirs.
  uint64_t stopping_reports_ = 0;
  bool status_failed_ = false;
  bool superseded_ = false;  // The folder is another coordinator's now.
};

}  // namespace oarlock
