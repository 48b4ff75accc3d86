#pragma once

#include "launch/run/setup.h"
#include "launch/runtime/worker_driver.h"
#include "worker/node/trainer.h"

namespace oarlock {

// What a worker of WorkerKind::kNative computes with: the job's data, its program and a back end.
// The worker's thread owns it.
class NativeWorker {
 public:
  // With `beside_server`, the server is in this process, and the back end may keep the model on
  // its GPU.
  NativeWorker(const Setup& setup, uint32_t rank, ThreadPool& pool, bool beside_server);

  const ClientOptions& client_options() const { return client_options_; }
  ResidentModel* resident() const { return resident_; }

  // Computes all that the driver asks for, until the worker is dismissed. `deliver`, if set, sends
  // the driver's outbox while a gradient is still being computed.
  void run(WorkerDriver& driver, const std::function<void()>& deliver = {});

 private:
  ThreadPool& pool_;
  Program program_;
  TrainingRows rows_;
  ScoredNodes scored_;
  std::unique_ptr<Backend> backend_;
  bool beside_server_;
  ResidentModel* resident_;
  Trainer trainer_;
  ClientOptions client_options_;
};

}  // namespace oarlock
