#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include "common/core/log.h"
#include "common/formats/history.h"
#include "launch/run/setup.h"
#include "launch/runtime/outcome.h"

namespace oarlock {

// Evaluates a run's checkpoints in order, on a thread of its own, while training goes on, and keeps
// its history. A checkpoint is one exact step, so no result depends on the layout or on timing.
//
// SupervisedRun owns it. The coordinator's thread calls it, and so does the thread that commits
// checkpoints, for `saved` and `needed`.
class Evaluator {
 public:
  // Queues whatever an earlier start left unevaluated. `setup` must outlive the evaluator.
  // `require_folder` is called, from any thread, before the run is changed; it must throw if the
  // folder is no longer this job's.
  Evaluator(const Setup& setup, size_t threads, std::function<void()> require_folder, Log& log);
  ~Evaluator();
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;

  // The last evaluation that earlier starts of the run have made.
  const std::optional<Evaluation>& earlier() const { return earlier_; }

  // The calls from here to `take_events` are thread-safe.
  // Call it for each checkpoint that has been committed.
  void saved(uint64_t step);
  // The checkpoints that must stay: those that wait for evaluation, and the best.
  std::set<uint64_t> needed() const;
  bool is_behind() const;
  bool take_progress() { return advanced_.exchange(false); }
  // The evaluations made since the last call.
  std::vector<Evaluation> take_evaluations();
  // `standing` and `take_events` throw what has made an evaluation fail.
  History::Standing standing() const;
  std::vector<std::string> take_events();

  // Call it once training has ended. It waits for the pending evaluations. If they have exhausted
  // the early-stopping patience, it removes the checkpoints after the best.
  void catch_up(const Poll& poll);
  // Call it after `catch_up`. It evaluates the newest checkpoint, and fills in the best one, if the
  // job keeps it, and the metrics of the checkpoint that the run stands for.
  void conclude(Outcome& outcome, const Poll& poll);

 private:
  bool set_aside_if_damaged(uint64_t step, Log& log) const;
  std::optional<Metrics> record(uint64_t step, const Poll& poll);
  void run();
  std::optional<Metrics> measure(uint64_t step, Manifest& manifest, const Poll& poll) const;

  const Setup& setup_;
  size_t threads_;
  uint64_t period_;
  std::function<void()> require_folder_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  History history_;  // Only `thread_` may use it while `waiting_` is not empty.
  History::Standing standing_;
  std::set<uint64_t> waiting_;
  // The metrics of the latest and the best checkpoint, by step.
  std::map<uint64_t, std::optional<Metrics>> known_;
  std::optional<Evaluation> earlier_;
  std::vector<Evaluation> fresh_;
  std::vector<std::string> events_;
  std::exception_ptr failure_;
  std::atomic<bool> advanced_{false};
  std::atomic<bool> closing_{false};
  std::thread thread_;
};

}  // namespace oarlock
