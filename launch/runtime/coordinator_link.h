#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "common/core/storage/lookout.h"
#include "launch/runtime/cluster.h"
#include "launch/runtime/mailbox.h"

namespace oarlock {

// A proxy may acknowledge bytes and lose them, which TCP cannot notice. So a node makes a new
// connection to a coordinator that has not answered for this long.
inline constexpr Millis kReconnectAfter{4000};

// Throws Error if the process that has started this node has ended, or Interrupted if none has
// started it and a stop signal has come. Returns whether the node has such a launcher.
bool require_launcher(const ChildOptions& self);

// What every worker or server in a process of its own has: its network, its mailbox, and a thread
// that sends the mailbox's heartbeats and posts the coordinator's answers to it. The node's working
// thread owns the link and calls it.
class CoordinatorLink {
 public:
  CoordinatorLink(const Setup& setup, ChildOptions self);
  ~CoordinatorLink();
  CoordinatorLink(const CoordinatorLink&) = delete;
  CoordinatorLink& operator=(const CoordinatorLink&) = delete;

  const ChildOptions& self() const { return self_; }
  Identity identity() const { return {job_id_, self_.incarnation, self_.node}; }
  Network& network() { return *network_; }
  Mailbox& mailbox() { return mailbox_; }

  // Whether the coordinator has ever counted this node among its own.
  bool admitted() const { return admitted_; }
  // Throws if the coordinator has gone. The check costs nothing while heartbeats are answered.
  void require_coordinator() const;

 private:
  void send_heartbeats();

  ChildOptions self_;
  uint64_t job_id_;
  Millis stall_;
  mutable Lookout<bool> coordinator_lives_;
  std::unique_ptr<Network> network_;
  Mailbox mailbox_;
  Socket socket_;
  std::atomic<bool> stopping_{false};
  std::atomic<bool> admitted_{false};
  // The periods of the heartbeats since the last answer. A pause of this process adds nothing.
  std::atomic<Millis> unanswered_{Millis(0)};
  std::thread thread_;
};

}  // namespace oarlock
