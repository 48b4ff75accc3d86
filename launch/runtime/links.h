#pragma once

// A node's connections to the coordinator and to the servers.

#include <atomic>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "common/net/socket.h"
#include "launch/runtime/mailbox.h"

namespace oarlock {

// A proxy may acknowledge bytes and lose them, which TCP cannot notice. So a node makes a new
// connection to a coordinator that has not answered for this long.
inline constexpr Millis kReconnectAfter{4000};

// Sends the mailbox's heartbeat and posts plans to it, on a thread of its own.
class HeartbeatThread {
 public:
  HeartbeatThread(Network& network, const std::string& coordinator, Mailbox& mailbox);
  ~HeartbeatThread();
  HeartbeatThread(const HeartbeatThread&) = delete;
  HeartbeatThread& operator=(const HeartbeatThread&) = delete;

  // Of the heartbeats since the last answer. A pause of this process adds nothing to it.
  Millis unanswered() const;
  // Whether the coordinator has ever counted us among its nodes.
  bool admitted() const { return admitted_; }

 private:
  void run();

  Network& network_;
  std::string coordinator_;
  Socket socket_;
  Mailbox& mailbox_;
  std::atomic<bool> stopping_{false};
  std::atomic<bool> admitted_{false};
  std::atomic<int64_t> unanswered_millis_{0};
  std::thread thread_;
};

// A socket to each server that has been sent to, for as long as the plan names that process.
class ServerLinks {
 public:
  ServerLinks(Network& network, const std::string& coordinator)
      : network_(network), coordinator_host_(Address::parse(coordinator).host) {}

  void follow(const Plan& plan);
  std::optional<Envelope> receive();
  void send(const Outgoing& request);
  void send(Outbox& outbox);  // And clears it.
  // Until there is a message, here or on `other`, the mailbox wakes, or the time is up.
  void wait(const Mailbox& mailbox, Millis timeout, Socket* other = nullptr);

 private:
  struct Link {
    Socket socket;
    Millis patience;  // For an answer, before the socket is replaced.
    std::optional<Millis> asked_at;
    uint64_t received_bytes = 0;  // By then.
  };

  Socket connect(uint32_t rank);

  Network& network_;
  std::string coordinator_host_;
  std::vector<Replica> servers_;
  std::map<uint32_t, Link> links_;
  uint32_t next_ = 0;  // `receive` goes on from this rank.
};

}  // namespace oarlock
