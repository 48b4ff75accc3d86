#pragma once

#include <atomic>
#include <functional>

#include "common/formats/manifest.h"
#include "launch/cluster/supervisor.h"
#include "launch/commands/commands.h"
#include "launch/commands/output.h"
#include "launch/run/status.h"

namespace oarlock {

// Each node's threads, when `sharers` of them compute at once.
size_t threads_for(const RunArguments& arguments, size_t sharers);

std::string standby_warning(size_t slices, size_t workers);

// Runs a job's nodes to their end, and keeps the run folder and the log up to date.
class SupervisedRun {
 public:
  // `manifest` gives all that its checkpoints have in common, on any thread.
  SupervisedRun(const RunArguments& arguments, const Setup& setup,
                std::function<Manifest()> manifest, Log& log);

  // Returns the signal that stopped it, or 0. Throws if the job fails.
  int run(Supervisor& supervisor, bool local);

  Outcome outcome() const { return {status_.step, status_.samples, rate_}; }
  bool started() const { return !status_.nodes.empty(); }
  void end(const std::string& state);

 private:
  CoordinatorOptions coordinator_options(bool local) const;
  std::string name_rows(uint64_t step, const Range& slices) const;
  std::function<void()> commit(Coordinator& coordinator, const Coordinator::Chore& chore) const;
  std::function<void()> restart(Coordinator& coordinator, uint64_t generation);
  void take_requests(Coordinator& coordinator);
  void observe(const Coordinator& coordinator, const Cluster& cluster);
  void report(Coordinator& coordinator, const Cluster& cluster);
  [[noreturn]] void give_up(const Failure& failure);

  const RunArguments& arguments_;
  const Setup& setup_;
  std::function<Manifest()> manifest_;
  Log& log_;
  Status status_;
  double rate_ = 0;
  std::atomic<uint64_t> generation_;         // The highest that we have claimed, or are claiming.
  std::atomic<bool> restart_failed_{false};  // So the newest checkpoint may not be a good one.
  std::atomic<bool> chore_advanced_{false};
  bool status_failed_ = false;
  bool superseded_ = false;  // The folder is another coordinator's now.
};

}  // namespace oarlock
