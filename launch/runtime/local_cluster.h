#pragma once

#include <atomic>

#include "launch/runtime/cluster.h"
#include "launch/runtime/mailbox.h"

namespace oarlock {

// One worker and one server in the coordinator's own process. They share a working thread, on which
// an InProcessTransport joins them. Cluster's methods are for the coordinator's thread. An
// InProcessRun owns it for a script's job, and SupervisedRun::run for `oarlock train`.
class LocalCluster : public Cluster {
 public:
  // Its nodes cannot be lost, so the only actions are the two starts.
  void carry_out(const ProcessAction& action) override;
  int descriptor() const override { return server_box_.urgent_descriptor(); }
  std::vector<Envelope> receive() override;
  void send(const Outgoing& outgoing) override;
  // Ends the working thread's loop, in case the coordinator has not.
  void dismiss();

  // The rest is for the working thread. The identities are known once `await_start` has returned.
  void await_start() const { started_.wait(false); }
  const Identity& server() const { return server_; }
  const Identity& worker() const { return worker_; }
  Mailbox& server_box() { return server_box_; }
  Mailbox& worker_box() { return worker_box_; }

 private:
  Identity server_;
  Identity worker_;
  std::atomic<bool> started_{false};
  Mailbox server_box_;
  Mailbox worker_box_{&server_box_};
};

}  // namespace oarlock
