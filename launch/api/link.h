#pragma once

#include <memory>

#include "launch/runtime/cluster.h"
#include "launch/runtime/mailbox.h"
#include "launch/runtime/preparation.h"
#include "worker/node/worker.h"

namespace oarlock {

// The rest of a job, as its script sees it.
class ScriptLink {
 public:
  virtual ~ScriptLink() = default;

  virtual const Setup& setup() const = 0;
  virtual Mailbox& mailbox() = 0;  // The worker's.
  // Delivers the outbox, and whatever has come for the worker, which may add to it. Returns the
  // plan that ends the job, once that has come.
  virtual std::optional<Plan> exchange(Worker& worker, Outbox& outbox) = 0;
  virtual void wait(Millis most) = 0;
  // After that plan. It may throw the job's failure.
  virtual void close() {}
};

// A server on the caller's thread, and a coordinator on another. The caller must hold `run`.
std::unique_ptr<ScriptLink> link_in_process(const Path& run, const Job& job,
                                            const ScriptModel& model, const Poll& poll);

// As a worker of `oarlock launch`. Worker 0 declares the job, and all wait until the launcher has
// taken it on. Its heartbeats go on for as long as it lives.
std::unique_ptr<ScriptLink> link_to_launcher(const ChildOptions& self, const Job& job,
                                             const ScriptModel& model, const Poll& poll);

}  // namespace oarlock
