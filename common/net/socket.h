#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "common/net/codec.h"

namespace oarlock {

// A node's ZeroMQ context. It must outlive its sockets. Thread-safe.
class Network {
 public:
  explicit Network(const Identity& self);
  ~Network();
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;

 private:
  friend class Socket;
  struct State;
  std::unique_ptr<State> state_;
};

// Sends and receives whole messages, and never blocks. Delivery is not promised: a message to an
// absent or overfull peer is discarded, and senders repeat on a timer. For one thread at a time.
class Socket {
 public:
  // On a free loopback port.
  static Socket listen(Network& network);
  static Socket connect(Network& network, const std::string& endpoint);

  Socket(Socket&&) noexcept;
  Socket& operator=(Socket&&) noexcept;
  ~Socket();

  std::string endpoint() const;

  // A listening socket can reach the nodes that it has heard from. A connected one has one peer.
  void send(const Outgoing& outgoing);

  // The next waiting message from this job. Anything else is dropped and counted.
  std::optional<Envelope> receive();

  // Counts a stranger's cut connection as one: that is how ZeroMQ drops bytes that are not its
  // protocol and frames far past the limit.
  uint64_t dropped() const;

  // Signals an event loop on edges only: call `receive` until it is empty, and after a send ask
  // `has_more`.
  int descriptor() const;
  bool has_more() const;

  // Until one of `sockets` has a message, `descriptor` is readable, or the time is up.
  static void wait(std::span<Socket* const> sockets, int descriptor, Millis timeout);

 private:
  struct State;
  explicit Socket(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace oarlock
