#pragma once

#include <atomic>

#include "launch/runtime/cluster.h"
#include "launch/runtime/nodes.h"

namespace oarlock {

// One worker and one server that share a working thread, and pass messages without copies.
// Cluster's methods are for the coordinator's thread, and the others for that one.
class LocalCluster : public Cluster {
 public:
  // Its nodes cannot be lost, so the only orders are the two starts.
  void carry_out(const ProcessAction& action) override;
  int descriptor() const override { return server_box_.urgent_descriptor(); }
  std::vector<Envelope> receive() override;
  void send(const Outgoing& outgoing) override;
  // In case the coordinator has not.
  void dismiss();

  // Waits until both have been started or dismissed.
  std::unique_ptr<ServerNode> make_server(const Setup& setup, ThreadPool& pool,
                                          ResidentDense* resident);
  Mailbox& server_box() { return server_box_; }
  Mailbox& worker_box() { return worker_box_; }
  // Delivers `requests` and then the replies, which may leave more. Returns the plan that tells the
  // nodes to exit, if it has come.
  std::optional<Plan> exchange(ServerNode& server, Worker& worker, Outbox& requests);
  // For a plan, or for the end of a save. A negative time is no limit.
  void wait(Millis most);

 private:
  Identity server_;
  Identity worker_;
  std::atomic<bool> started_{false};
  Mailbox server_box_;
  Mailbox worker_box_{&server_box_};
  Outbox replies_;
};

}  // namespace oarlock
