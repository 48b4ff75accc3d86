#pragma once

#include <functional>

#include "common/formats/manifest.h"
#include "launch/cluster/supervisor.h"
#include "launch/commands/commands.h"
#include "launch/commands/output.h"
#include "launch/run/status.h"

namespace oarlock {

// Each node's threads, when `sharers` of them compute at once.
size_t threads_for(const RunArguments& arguments, size_t sharers);

// Runs one generation's nodes to their end, and keeps the run folder and the log up to date.
class SupervisedRun {
 public:
  // `manifest` gives all that this generation's checkpoints have in common, on any thread.
  SupervisedRun(const RunArguments& arguments, const Setup& setup,
                std::function<Manifest()> manifest, Log& log);

  // Returns the signal that stopped it, or 0. Throws if the job fails.
  int run(Supervisor& supervisor, bool local);

  Outcome outcome() const { return {status_.step, status_.samples, rate_}; }
  bool started() const { return !status_.nodes.empty(); }
  void end(const std::string& state);

 private:
  void commit(const std::vector<SavedPart>& parts) const;
  void observe(const Coordinator& coordinator, const Cluster& cluster);
  void report(const Coordinator& coordinator, const Cluster& cluster);
  [[noreturn]] void give_up(const Failure& failure);

  const RunArguments& arguments_;
  const Setup& setup_;
  std::function<Manifest()> manifest_;
  Log& log_;
  Status status_;
  double rate_ = 0;
};

}  // namespace oarlock
