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

// Makes malloc keep what this process frees. ZeroMQ allocates each frame anew, and fresh pages
// halve a fast link's speed. The setting is process-wide, so do not call it in a user's script or
// program.
void keep_freed_frames();
// Lets this process have a connection to every node of a large job.
void raise_descriptor_limit();

struct Transport {
  // Send large payloads through shared memory to the peers that can map it.
  bool shared_memory = true;
  size_t threads = 1;  // ZeroMQ's I/O threads. Each connection is served by one of them.
};

// A node's ZeroMQ context and its Authenticator. A worker's or server's CoordinatorLink owns one,
// as do an agent, a rendezvous and the coordinator's Cluster. It must outlive its sockets.
// Thread-safe.
class Network {
 public:
  // Its sockets talk only to peers with the same key, job and choice of encryption.
  Network(const Identity& self, const Key& key, bool encrypt, const Transport& transport = {});
  ~Network();
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;

  // The bytes of all its sockets' messages so far, including those in shared memory.
  uint64_t sent_bytes() const;
  uint64_t received_bytes() const;

 private:
  friend class Socket;
  struct State;
  std::unique_ptr<State> state_;
};

// Sends and receives whole messages, and never blocks. Delivery is not promised: a message to an
// absent or overfull peer is discarded, and senders repeat on a timer. The link, cluster or server
// loop that made it owns it, and only one thread at a time may use it.
class Socket {
 public:
  enum class Handshake { kNone, kRefused, kAccepted };
  // How soon a connection whose packets vanish is made anew: for small messages within 2 s, and for
  // arrays, which may be half sent, within 10 s.
  enum class Traffic { kArrays, kControl };

  // The host of `address` is kAnyHost or an IP address. Throws InputError, naming the address, if
  // it cannot be bound.
  static Socket listen(Network& network, const Address& address = {});
  // The host of `endpoint` may be a name.
  static Socket connect(Network& network, const std::string& endpoint,
                        Traffic traffic = Traffic::kArrays);
  // Connects to `endpoint` only to learn, through `handshake`, whether a listener with our key is
  // there.
  static Socket probe(Network& network, const std::string& endpoint);

  Socket(Socket&&) noexcept;
  Socket& operator=(Socket&&) noexcept;
  ~Socket();

  std::string endpoint() const;
  // For a socket from `probe`: how its latest attempt to authenticate has ended.
  Handshake handshake();

  // A listening socket can reach the nodes that it has heard from. A connected one has one peer.
  void send(const Outgoing& outgoing);

  // The next waiting message from this job. Anything else is dropped and counted.
  std::optional<Envelope> receive();

  // The number of messages dropped so far. A connection that is cut before it has brought a sound
  // message counts as one: that is how ZeroMQ drops a peer without the key, bytes that are not its
  // protocol, and frames far past the limit.
  uint64_t dropped() const;
  // The bytes received through the socket so far, including those of a message that is not yet
  // whole.
  uint64_t received_bytes() const;

  // A descriptor for an event loop. It is edge-triggered: call `receive` until it is empty, and
  // after a send ask `has_more`.
  int descriptor() const;
  bool has_more() const;

  // Blocks until one of `sockets` has a message, `descriptor` is readable, or the time is up.
  static void wait(std::span<Socket* const> sockets, int descriptor, Millis timeout);

 private:
  struct State;
  explicit Socket(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace oarlock
