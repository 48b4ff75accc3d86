#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "common/net/address.h"
#include "common/net/codec.h"
#include "common/net/key.h"

namespace oarlock {

// Has malloc keep what this process frees. ZeroMQ allocates each frame anew, and fresh pages halve
// a fast link's speed. Not for a process that is someone else's.
void keep_freed_frames();
// Lets this process have a connection to every node of a large job.
void raise_descriptor_limit();

struct Transport {
  bool shared_memory = true;  // For large payloads, where the peer can reach ours.
  size_t threads = 1;         // ZeroMQ's. Each connection is served by one.
};

// A node's ZeroMQ context. It must outlive its sockets. Thread-safe.
class Network {
 public:
  // Its sockets talk only to peers with the same key, job and choice of encryption.
  Network(const Identity& self, const Key& key, bool encrypt, const Transport& transport = {});
  ~Network();
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;

  // Of all its sockets' messages so far.
  uint64_t sent_bytes() const;
  uint64_t received_bytes() const;

 private:
  friend class Socket;
  struct State;
  std::unique_ptr<State> state_;
};

// Sends and receives whole messages, and never blocks. Delivery is not promised: a message to an
// absent or overfull peer is discarded, and senders repeat on a timer. For one thread at a time.
class Socket {
 public:
  enum class Handshake { kNone, kRefused, kAccepted };
  // How soon a connection whose packets vanish is made anew: for small messages within 2 s, and for
  // arrays, which may be half sent, within 10 s.
  enum class Traffic { kArrays, kControl };

  // Its host is kAnyHost or an address. Throws InputError, naming it, if it cannot be had.
  static Socket listen(Network& network, const Address& address = {});
  // Its host may be a name.
  static Socket connect(Network& network, const std::string& endpoint,
                        Traffic traffic = Traffic::kArrays);
  // The same, for finding out who is there.
  static Socket probe(Network& network, const std::string& endpoint);

  Socket(Socket&&) noexcept;
  Socket& operator=(Socket&&) noexcept;
  ~Socket();

  std::string endpoint() const;
  // For a probe: how the latest attempt to show the key has ended.
  Handshake handshake();

  // A listening socket can reach the nodes that it has heard from. A connected one has one peer.
  void send(const Outgoing& outgoing);

  // The next waiting message from this job. Anything else is dropped and counted.
  std::optional<Envelope> receive();

  // Counts a stranger's cut connection as one: that is how ZeroMQ drops a peer without the key,
  // bytes that are not its protocol, and frames far past the limit.
  uint64_t dropped() const;
  // So far, counting those of a message that is not yet whole.
  uint64_t received_bytes() const;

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
