#pragma once

// A node's connections to the coordinator and to the servers.

#include <atomic>
#include <thread>
#include <vector>

#include "common/net/socket.h"
#include "launch/cluster/mailbox.h"

namespace oarlock {

// Sends the mailbox's heartbeat and posts plans to it, on a thread of its own.
class HeartbeatThread {
 public:
  HeartbeatThread(Network& network, const std::string& coordinator, Mailbox& mailbox);
  ~HeartbeatThread();
  HeartbeatThread(const HeartbeatThread&) = delete;
  HeartbeatThread& operator=(const HeartbeatThread&) = delete;

 private:
  void run();

  Socket socket_;
  Mailbox& mailbox_;
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

// A worker's socket to each server.
class ServerLinks {
 public:
  explicit ServerLinks(Network& network) : network_(network) {}

  void follow(const Plan& plan);
  std::optional<Envelope> receive();
  void send(Outbox& outbox);  // And clears it.
  // Until there is a message or a new plan, or the time is up.
  void wait(const Mailbox& mailbox, Millis timeout);

 private:
  Network& network_;
  std::vector<Socket> sockets_;
  size_t next_ = 0;  // `receive` goes on from here.
};

}  // namespace oarlock
