#pragma once

#include <future>

#include "launch/runtime/preparation.h"
#include "launch/runtime/supervised_run.h"
#include "launch/runtime/worker_transport.h"

namespace oarlock {

// The rest of a script's job when nothing has launched it: a server on the script's thread, and a
// coordinator on another. The script's ScriptJob owns it, and must hold the run folder.
class InProcessRun {
 public:
  InProcessRun(const Path& run, const Job& job, const ScriptModel& model, const Poll& poll);
  ~InProcessRun();
  InProcessRun(const InProcessRun&) = delete;
  InProcessRun& operator=(const InProcessRun&) = delete;

  const Setup& setup() const { return setup_; }
  Mailbox& mailbox() { return cluster_->worker_box(); }
  // Null if the run has no step left to make.
  WorkerTransport* transport() { return transport_ ? &*transport_ : nullptr; }
  // Call it once the worker has been dismissed. It ends the transport, and may throw the job's
  // failure.
  void close();

 private:
  void coordinate();

  Log log_;
  ThreadPool pool_;
  Setup setup_;
  std::optional<SupervisedRun> run_;
  std::shared_ptr<LocalCluster> cluster_ = std::make_shared<LocalCluster>();
  std::optional<InProcessTransport> transport_;
  std::future<void> coordinator_;
};

}  // namespace oarlock
