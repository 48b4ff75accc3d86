#pragma once

#include <functional>
#include <optional>

#include "common/core/poll.h"
#include "launch/runtime/worker_transport.h"

namespace oarlock {

// The loop of every worker, whoever computes its gradients: a Trainer, a script that has declared a
// job, or a Session in lockstep. It owns the Worker state machine, moves its messages through a
// transport, times its phases and reports its progress. Its owner is a native worker's loop, a
// ScriptJob or a ClusterService, and whichever thread calls it is the worker's working thread. For
// one thread at a time.
//
// The coordinator's deadlines bound each wait. Once the worker has been dismissed, every call
// returns at once.
class WorkerDriver {
 public:
  struct Hooks {
    Poll poll;  // If set, called ten times a second during waits.
    // If set, it may change each report before the coordinator gets it.
    std::function<void(Heartbeat&)> amend_report;
  };

  // `transport` must outlive the driver.
  WorkerDriver(ClientOptions options, WorkerTransport& transport, Hooks hooks = {});

  // Exchanges messages until `done` holds and nothing is left to send. Returns false, instead, if
  // the worker has been dismissed.
  bool run_until(const std::function<bool()>& done);
  // Waits until the client needs ids or a gradient. Null if the worker has been dismissed.
  Client* next_work();
  // Runs `work`, which must leave the worker alone, while another thread exchanges messages until
  // the client needs something. The time counts for the present phase.
  void exchange_during(const std::function<void()>& work);
  // Asks for the parameters of the client's step. Returns whether it has them, which it does not if
  // the shards have moved on or stopped meanwhile, or a plan has changed its work.
  bool pull(std::vector<Array<Id>> ids, Purpose purpose);
  // Gives the client its gradient, which leaves with the next exchange.
  void push(const std::vector<Push>& pushes);
  // Tells the coordinator where the worker stands, between two exchanges.
  void report();

  Worker& worker() { return worker_; }
  Client& client() { return worker_.client(); }
  Outbox& outbox() { return outbox_; }
  Mailbox& mailbox() { return transport_.mailbox(); }
  PhaseTimer& timer() { return mailbox().timer(); }
  const std::optional<Dismissal>& dismissal() const { return dismissal_; }

 private:
  bool lockstep_;
  Worker worker_;
  WorkerTransport& transport_;
  Hooks hooks_;
  Outbox outbox_;
  std::optional<Dismissal> dismissal_;
};

}  // namespace oarlock
