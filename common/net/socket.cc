#include "common/net/socket.h"

#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <map>
#include <set>
#include <utility>
#include <zmq.hpp>

#include "common/core/error.h"
#include "common/core/limits.h"
#include "common/net/authenticator.h"
#include "common/net/message_framer.h"

namespace oarlock {
namespace {

// Queues count messages, not bytes. A worker has at most two pushes for each level of the slice
// tree and one pull under way to a shard, and their buckets and chunks. Messages that wait at the
// sender share its buffers; at the receiver each is a copy, so a slow receiver takes in few and
// holds its senders back.
constexpr int kQueuedAtSender = 2048;
constexpr int kQueuedAtReceiver = 4;

// ZeroMQ allocates whatever a frame declares, so it must refuse the absurd ones itself.
constexpr int64_t kLargestFrameRead = 4 * limits::kFrameBytes;

// TCP would back off for minutes from a host that does not answer. It tries to connect at once and
// after a second, so with this there is a try about every second.
constexpr int kConnectMillis = 1900;
// The kernel ends a connection whose bytes go unacknowledged for so long, and probes an idle one.
// ZeroMQ's own heartbeats would take a large frame for silence, and abort on a full queue.
constexpr int kArraysTimeoutMillis = 10'000;
constexpr int kControlTimeoutMillis = 2000;
constexpr int kKeepaliveSeconds = 5;
constexpr int kProbeLingerMillis = 200;

// Repeats `call` while a signal interrupts it. An interrupted ZeroMQ call throws, having done
// nothing.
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

struct Event {
  uint16_t number;
  int32_t descriptor;
};

std::optional<Event> read_event(zmq::socket_t& monitor) {
  const std::vector<zmq::message_t> parts = read_parts(monitor);
  if (parts.empty()) return std::nullopt;
  Event event{};
  std::memcpy(&event.number, parts[0].data(), sizeof(event.number));
  std::memcpy(&event.descriptor, parts[0].data<char>() + sizeof(event.number),
              sizeof(event.descriptor));
  return event;
}

}  // namespace

void keep_freed_frames() {
  mallopt(M_MMAP_THRESHOLD, 2 * limits::kFrameBytes);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  mallopt(M_TOP_PAD, 64 << 20);  // A thread's whole heap, which would otherwise be unmapped.
}

void raise_descriptor_limit() {
  // A large job has more connections than the usual soft limit of 1,024 allows.
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, 4 * limits::kWorkers));
  setrlimit(RLIMIT_NOFILE, &files);
}

struct Network::State {
  State(const Identity& self, const Key& key, bool encrypt, const Transport& transport)
      : self(self),
        shared_memory(transport.shared_memory),
        context(static_cast<int>(transport.threads), 2 * limits::kServers),
        authenticator(context, key, self.job, encrypt) {}

  Identity self;
  bool shared_memory;
  zmq::context_t context;
  Authenticator authenticator;
  std::atomic<uint64_t> monitors{0};
  std::atomic<uint64_t> sent_bytes{0};
  std::atomic<uint64_t> received_bytes{0};
};

Network::Network(const Identity& self, const Key& key, bool encrypt, const Transport& transport)
    : state_(std::make_unique<State>(self, key, encrypt, transport)) {}
Network::~Network() = default;
uint64_t Network::sent_bytes() const { return state_->sent_bytes; }
uint64_t Network::received_bytes() const { return state_->received_bytes; }

struct Socket::State {
  State(Network& network, zmq::socket_type type)
      : network(*network.state_),
        listening(type == zmq::socket_type::router),
        socket(network.state_->context, type) {
    socket.set(zmq::sockopt::linger, 0);  // The default would hang the exit on a dead peer.
    socket.set(zmq::sockopt::sndhwm, kQueuedAtSender);
    socket.set(zmq::sockopt::rcvhwm, kQueuedAtReceiver);
    socket.set(zmq::sockopt::maxmsgsize, kLargestFrameRead);
    socket.set(zmq::sockopt::backlog, static_cast<int>(limits::kWorkers));
    socket.set(zmq::sockopt::connect_timeout, kConnectMillis);
    socket.set(zmq::sockopt::tcp_maxrt, kArraysTimeoutMillis);
    socket.set(zmq::sockopt::tcp_keepalive, 1);
    socket.set(zmq::sockopt::tcp_keepalive_idle, kKeepaliveSeconds);
    socket.set(zmq::sockopt::tcp_keepalive_intvl, kKeepaliveSeconds);
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    // An event for a monitor that is gone would block ZeroMQ's own thread.
    if (monitor.handle() != nullptr) zmq_socket_monitor(socket.handle(), nullptr, 0);
  }

  void watch(int events) {
    const std::string name = fmt::format("inproc://events-{}", ++network.monitors);
    if (zmq_socket_monitor(socket.handle(), name.c_str(), events) != 0) throw zmq::error_t();
    monitor = zmq::socket_t(network.context, zmq::socket_type::pair);
    monitor.set(zmq::sockopt::rcvhwm, 0);  // A full queue would block ZeroMQ's own thread.
    monitor.connect(name);
  }

  void connect(const std::string& endpoint) {
    // ZeroMQ would look a name up in one family only.
    Address address = Address::parse(endpoint);
    const std::vector<std::string> hosts = resolve(address.host);
    const auto routed = std::ranges::find_if(
        hosts, [](const auto& host) { return host_towards(host).has_value(); });
    if (routed != hosts.end()) address.host = *routed;
    socket.set(zmq::sockopt::ipv6, address.host.find(':') != std::string::npos);
    network.authenticator.identify(socket, address.port);
    socket.connect(address.endpoint());
  }

  bool send_part(zmq::message_t part, bool more) {
    const auto flags =
        zmq::send_flags::dontwait | (more ? zmq::send_flags::sndmore : zmq::send_flags::none);
    return uninterrupted([&] { return socket.send(part, flags); }).has_value();
  }

  // A connected socket's only route is empty.
  void send_frames(const std::string& route, std::span<const Frame> frames) {
    if (listening && !send_part(zmq::message_t(route), true)) return;
    for (size_t i = 0; i < frames.size(); ++i) {
      // A refused first frame sends nothing. After a later one ZeroMQ swallows frames up to the
      // next last frame, which must then be ours.
      if (!send_part(share(frames[i]), i + 1 < frames.size()) && i == 0) return;
      network.sent_bytes += frames[i].size();
    }
  }

  Network::State& network;
  bool listening;
  zmq::socket_t socket;
  zmq::socket_t monitor;  // Reports cut connections and, for a probe, handshakes.
  Handshake handshake = Handshake::kNone;
  std::map<NodeId, uint64_t> latest;       // Each node's incarnation last heard from.
  std::map<uint64_t, std::string> routes;  // By incarnation.
  // The descriptor and route of each connection that has brought a sound message. A descriptor
  // alone would not do: it may serve another connection before the cut of the first is read.
  std::set<std::pair<int, std::string>> trusted;
  MessageFramer framer{network.shared_memory};
  uint64_t dropped = 0;
  uint64_t received_bytes = 0;
};

Socket::Socket(std::unique_ptr<State> state) : state_(std::move(state)) {}
Socket::Socket(Socket&&) noexcept = default;
Socket& Socket::operator=(Socket&&) noexcept = default;
Socket::~Socket() = default;

Socket Socket::listen(Network& network, const Address& address) {
  auto state = std::make_unique<State>(network, zmq::socket_type::router);
  try {
    state->watch(ZMQ_EVENT_DISCONNECTED);
    state->socket.set(zmq::sockopt::ipv6,
                      address.host == kAnyHost || address.host.find(':') != std::string::npos);
    network.state_->authenticator.guard(state->socket);
    state->socket.bind(address.endpoint());
  } catch (const zmq::error_t& error) {
    throw InputError("cannot listen on {}: {}", address.text(), error.what());
  }
  Socket socket(std::move(state));
  network.state_->authenticator.open(Address::parse(socket.endpoint()).port);
  return socket;
}

Socket Socket::connect(Network& network, const std::string& endpoint, Traffic traffic) {
  try {
    auto state = std::make_unique<State>(network, zmq::socket_type::dealer);
    if (traffic == Traffic::kControl)
      state->socket.set(zmq::sockopt::tcp_maxrt, kControlTimeoutMillis);
    state->connect(endpoint);
    return Socket(std::move(state));
  } catch (const zmq::error_t& error) {
    throw Error("cannot connect to {}: {}", endpoint, error.what());
  }
}

Socket Socket::probe(Network& network, const std::string& endpoint) {
  auto state = std::make_unique<State>(network, zmq::socket_type::dealer);
  state->watch(ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_DISCONNECTED);
  // A listener counts a peer that leaves without sending anything as a dropped message, so give the
  // Probe time to get out.
  state->socket.set(zmq::sockopt::linger, kProbeLingerMillis);
  state->connect(endpoint);
  Socket socket(std::move(state));
  socket.send({{}, Probe()});
  return socket;
}

Socket::Handshake Socket::handshake() {
  has_more();  // A socket processes its I/O thread's events only when it is used.
  while (const std::optional<Event> event = read_event(state_->monitor)) {
    const bool was_accepted = state_->handshake == Handshake::kAccepted;
    state_->handshake = event->number == ZMQ_EVENT_HANDSHAKE_SUCCEEDED
                            ? Handshake::kAccepted
                            : (was_accepted ? Handshake::kNone : Handshake::kRefused);
  }
  return state_->handshake;
}

std::string Socket::endpoint() const { return state_->socket.get(zmq::sockopt::last_endpoint); }
int Socket::descriptor() const { return state_->socket.get(zmq::sockopt::fd); }
bool Socket::has_more() const {
  return (uninterrupted([&] { return state_->socket.get(zmq::sockopt::events); }) & ZMQ_POLLIN) !=
         0;
}
uint64_t Socket::dropped() const { return state_->dropped; }
uint64_t Socket::received_bytes() const { return state_->received_bytes; }

void Socket::send(const Outgoing& outgoing) {
  State& state = *state_;
  const Encoded message = encode(state.network.self, outgoing.token, outgoing.message);
  std::string route;
  if (state.listening) {
    const auto found = state.routes.find(outgoing.incarnation != 0 ? outgoing.incarnation
                                                                   : state.latest[outgoing.to]);
    if (found == state.routes.end()) return;
    route = found->second;
  }
  const MessageFramer::Departure departure = state.framer.pack(route, message);
  for (const Multipart& multipart : departure.multiparts) state.send_frames(route, multipart);
  state.network.sent_bytes += departure.shm_bytes;
}

std::optional<Envelope> Socket::receive() {
  State& state = *state_;
  while (true) {
    std::vector<zmq::message_t> parts = read_parts(state.socket);
    if (parts.empty()) break;
    std::vector<std::span<const std::byte>> frames;
    for (size_t i = state.listening ? 1 : 0; i < parts.size(); ++i) {
      frames.emplace_back(parts[i].data<std::byte>(), parts[i].size());
      state.network.received_bytes += parts[i].size();
      state.received_bytes += parts[i].size();
    }
    const std::string route = state.listening ? parts[0].to_string() : "";
    auto [envelope, malformed, answer, shm_bytes] = state.framer.unpack(route, frames);
    state.network.received_bytes += shm_bytes;
    if (!answer.empty()) state.send_frames(route, answer);
    if (!envelope && !malformed) {
      if (state.listening) state.trusted.insert({parts.back().get(ZMQ_SRCFD), route});
      continue;
    }
    if (envelope && envelope->sender.job == state.network.self.job) {
      if (state.listening) {
        const uint64_t before =
            std::exchange(state.latest[envelope->sender.node], envelope->sender.incarnation);
        const auto old = state.routes.find(before);
        if (old != state.routes.end() && old->second != route) state.framer.forget(old->second);
        state.routes[envelope->sender.incarnation] = route;
        state.trusted.insert({parts.back().get(ZMQ_SRCFD), route});
      }
      return std::move(envelope);
    }
    ++state.dropped;
  }
  while (const std::optional<Event> cut =
             state.listening ? read_event(state.monitor) : std::nullopt) {
    const auto oldest = state.trusted.lower_bound({cut->descriptor, ""});
    if (oldest != state.trusted.end() && oldest->first == cut->descriptor) {
      state.trusted.erase(oldest);
    } else {
      ++state.dropped;
    }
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
