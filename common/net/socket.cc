#include "common/net/socket.h"

#include <cerrno>
#include <cstring>
#include <map>
#include <set>
#include <utility>
#include <zmq.hpp>

#include "common/core/error.h"
#include "common/core/limits.h"

namespace oarlock {
namespace {

// Queues count messages, not bytes. A worker has at most two pushes for each level of the slice
// tree and one pull under way to a shard, and their pieces. Those that wait at the sender share
// its buffers; at the receiver each is a copy, so a slow one takes in few and holds its senders
// back.
constexpr int kQueuedAtSender = 256;
constexpr int kQueuedAtReceiver = 4;

// ZeroMQ allocates whatever a frame declares, so it must refuse the absurd ones itself.
constexpr int64_t kLargestFrameRead = 4 * limits::kFrameBytes;

// A signal makes any call throw, having done nothing.
auto uninterrupted(const auto& call) {
  while (true) {
    try {
      return call();
    } catch (const zmq::error_t& error) {
      if (error.num() != EINTR) throw;
    }
  }
}

// Shares the bytes until ZeroMQ has sent them.
zmq::message_t share(const Frame& frame) {
  return {const_cast<std::byte*>(frame.data()), frame.size(),
          [](void*, void* holder) { delete static_cast<Frame*>(holder); }, new Frame(frame)};
}

// One whole message, or none.
std::vector<zmq::message_t> read_parts(zmq::socket_t& socket) {
  std::vector<zmq::message_t> parts;
  do {
    zmq::message_t part;
    if (!uninterrupted([&] { return socket.recv(part, zmq::recv_flags::dontwait); })) return {};
    parts.push_back(std::move(part));
  } while (parts.back().more());
  return parts;
}

}  // namespace

struct Network::State {
  Identity self;
  zmq::context_t context{1, 2 * limits::kServers};
};

Network::Network(const Identity& self) : state_(new State{self}) {}
Network::~Network() = default;

struct Socket::State {
  State(Network& network, zmq::socket_type type)
      : self(network.state_->self), socket(network.state_->context, type) {
    socket.set(zmq::sockopt::linger, 0);  // The default would hang the exit on a dead peer.
    socket.set(zmq::sockopt::sndhwm, kQueuedAtSender);
    socket.set(zmq::sockopt::rcvhwm, kQueuedAtReceiver);
    socket.set(zmq::sockopt::maxmsgsize, kLargestFrameRead);
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    // An event for a monitor that is gone would block ZeroMQ's own thread.
    if (listening()) zmq_socket_monitor(socket.handle(), nullptr, 0);
  }

  bool listening() const { return monitor.handle() != nullptr; }

  bool send_part(zmq::message_t part, bool more) {
    const auto flags =
        zmq::send_flags::dontwait | (more ? zmq::send_flags::sndmore : zmq::send_flags::none);
    return uninterrupted([&] { return socket.send(part, flags); }).has_value();
  }

  Identity self;
  zmq::socket_t socket;
  zmq::socket_t monitor;                   // Tells a listening socket of cut connections.
  std::map<NodeId, uint64_t> latest;       // The incarnation last heard from.
  std::map<uint64_t, std::string> routes;  // By incarnation.
  std::set<int> friends;  // The descriptors of connections that have brought a sound message.
  Recycler<Buffer<std::byte>> buffers;
  uint64_t dropped = 0;
};

Socket::Socket(std::unique_ptr<State> state) : state_(std::move(state)) {}
Socket::Socket(Socket&&) noexcept = default;
Socket& Socket::operator=(Socket&&) noexcept = default;
Socket::~Socket() = default;

Socket Socket::listen(Network& network) {
  auto state = std::make_unique<State>(network, zmq::socket_type::router);
  const std::string events = fmt::format("inproc://events-{}", state->socket.handle());
  try {
    if (zmq_socket_monitor(state->socket.handle(), events.c_str(), ZMQ_EVENT_DISCONNECTED) != 0) {
      throw zmq::error_t();
    }
    state->monitor = zmq::socket_t(network.state_->context, zmq::socket_type::pair);
    state->monitor.set(zmq::sockopt::rcvhwm, 0);  // A full queue would block ZeroMQ's own thread.
    state->monitor.connect(events);
    state->socket.bind("tcp://127.0.0.1:*");
  } catch (const zmq::error_t& error) {
    throw Error("cannot listen on 127.0.0.1: {}", error.what());
  }
  return Socket(std::move(state));
}

Socket Socket::connect(Network& network, const std::string& endpoint) {
  try {
    auto state = std::make_unique<State>(network, zmq::socket_type::dealer);
    state->socket.connect(endpoint);
    return Socket(std::move(state));
  } catch (const zmq::error_t& error) {
    throw Error("cannot connect to {}: {}", endpoint, error.what());
  }
}

std::string Socket::endpoint() const { return state_->socket.get(zmq::sockopt::last_endpoint); }
int Socket::descriptor() const { return state_->socket.get(zmq::sockopt::fd); }
bool Socket::has_more() const {
  return (uninterrupted([&] { return state_->socket.get(zmq::sockopt::events); }) & ZMQ_POLLIN) !=
         0;
}
uint64_t Socket::dropped() const { return state_->dropped; }

void Socket::send(const Outgoing& outgoing) {
  const std::vector<Frame> frames = encode(state_->self, outgoing.stamp, outgoing.message);
  if (state_->listening()) {
    const auto route = state_->routes.find(outgoing.incarnation != 0 ? outgoing.incarnation
                                                                     : state_->latest[outgoing.to]);
    if (route == state_->routes.end()) return;
    if (!state_->send_part(zmq::message_t(route->second), true)) return;
  }
  for (size_t i = 0; i < frames.size(); ++i) {
    // A refused first frame sends nothing. After a later one ZeroMQ swallows frames up to the next
    // last frame, which must then be ours.
    if (!state_->send_part(share(frames[i]), i + 1 < frames.size()) && i == 0) return;
  }
}

std::optional<Envelope> Socket::receive() {
  State& state = *state_;
  while (true) {
    std::vector<zmq::message_t> parts = read_parts(state.socket);
    if (parts.empty()) break;
    std::vector<std::span<const std::byte>> frames;
    for (size_t i = state.listening() ? 1 : 0; i < parts.size(); ++i) {
      frames.emplace_back(parts[i].data<std::byte>(), parts[i].size());
    }
    std::optional<Envelope> envelope = decode(frames, state.buffers);
    if (envelope && envelope->sender.job == state.self.job) {
      if (state.listening()) {
        state.latest[envelope->sender.node] = envelope->sender.incarnation;
        state.routes[envelope->sender.incarnation] = parts[0].to_string();
        state.friends.insert(parts.back().get(ZMQ_SRCFD));
      }
      return envelope;
    }
    ++state.dropped;
  }
  while (state.listening()) {
    const std::vector<zmq::message_t> event = read_parts(state.monitor);
    if (event.empty()) break;
    int32_t descriptor = 0;  // It follows the event's 16-bit number.
    std::memcpy(&descriptor, event[0].data<char>() + sizeof(uint16_t), sizeof(descriptor));
    if (state.friends.erase(descriptor) == 0) ++state.dropped;
  }
  return std::nullopt;
}

void Socket::wait(std::span<Socket* const> sockets, int descriptor, Millis timeout) {
  std::vector<zmq_pollitem_t> items = {{nullptr, descriptor, ZMQ_POLLIN, 0}};
  for (Socket* socket : sockets)
    items.push_back({socket->state_->socket.handle(), 0, ZMQ_POLLIN, 0});
  if (zmq_poll(items.data(), static_cast<int>(items.size()), timeout.count()) < 0 &&
      zmq_errno() != EINTR) {
    throw Error("cannot wait for messages: {}", zmq_strerror(zmq_errno()));
  }
}

}  // namespace oarlock
