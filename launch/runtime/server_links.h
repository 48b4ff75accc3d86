#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/net/socket.h"
#include "launch/runtime/mailbox.h"

namespace oarlock {

// A socket to each server that has been sent to, for as long as the plan names that process. A
// worker's RemoteTransport owns one, and so does a server's loop, to reach the source of a resync.
// For the node's working thread.
class ServerLinks {
 public:
  ServerLinks(Network& network, const std::string& coordinator)
      : network_(network), coordinator_host_(Address::parse(coordinator).host) {}

  void follow(const Plan& plan);
  std::optional<Envelope> receive();
  void send(const Outgoing& request);
  void send(Outbox& outbox);  // Sends all of the outbox, and clears it.
  // Waits until there is a message, here or on `other`, the mailbox wakes, or the time is up.
  void wait(const Mailbox& mailbox, Millis timeout, Socket* other = nullptr);

 private:
  struct Link {
    Socket socket;
    Millis patience;  // How long to wait for an answer before the socket is replaced.
    std::optional<Millis> asked_at;
    uint64_t received_bytes = 0;  // The socket's count at `asked_at`.
  };

  Socket connect(uint32_t rank);

  Network& network_;
  std::string coordinator_host_;
  std::vector<Replica> servers_;
  std::map<uint32_t, Link> links_;
  uint32_t next_ = 0;  // `receive` goes on from this rank.
};

}  // namespace oarlock
