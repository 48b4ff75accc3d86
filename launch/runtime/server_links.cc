#include "launch/runtime/server_links.h"

#include <algorithm>

#include "common/core/error.h"

namespace oarlock {
namespace {

// Longer than TCP takes to end a connection whose packets vanish.
constexpr Millis kFirstPatience{15'000};

}  // namespace

void ServerLinks::follow(const Plan& plan) {
  std::erase_if(links_, [&](const auto& link) {
    const uint32_t rank = link.first;
    return rank >= plan.servers.size() || plan.servers[rank].since != servers_[rank].since;
  });
  servers_ = plan.servers;
}

std::optional<Envelope> ServerLinks::receive() {
  for (auto link = links_.lower_bound(next_); link != links_.end(); ++link) {
    next_ = link->first;
    if (std::optional<Envelope> envelope = link->second.socket.receive()) return envelope;
  }
  next_ = 0;
  return std::nullopt;
}

void ServerLinks::send(const Outgoing& request) {
  const uint32_t rank = request.to.rank;
  if (rank >= servers_.size() || servers_[rank].endpoint.empty()) return;
  if (!links_.contains(rank)) links_.emplace(rank, Link{connect(rank), kFirstPatience});
  Link& link = links_.at(rank);
  // Probes and resync requests are repeated while a node waits, and a server answers them as soon
  // as it reads them.
  if (std::holds_alternative<Probe>(request.message) ||
      std::holds_alternative<ResyncRequest>(request.message)) {
    const Millis now = steady_now();
    if (!link.asked_at || link.received_bytes != link.socket.received_bytes()) {
      link.asked_at = now;
      link.received_bytes = link.socket.received_bytes();
    } else if (now - *link.asked_at > link.patience) {
      // The silence may be a long push on a slow link, which must get through in the end.
      link = {connect(rank), 2 * link.patience, now};
    }
  }
  link.socket.send(request);
}

Socket ServerLinks::connect(uint32_t rank) {
  Address address = Address::parse(servers_[rank].endpoint);
  if (address.host == kAnyHost) address.host = coordinator_host_;
  return Socket::connect(network_, address.endpoint());
}

void ServerLinks::send(Outbox& outbox) {
  for (const Outgoing& request : outbox) send(request);
  outbox.clear();
}

void ServerLinks::wait(const Mailbox& mailbox, Millis timeout, Socket* other) {
  std::vector<Socket*> sockets;
  if (other != nullptr) sockets.push_back(other);
  for (auto& [rank, link] : links_) sockets.push_back(&link.socket);
  Socket::wait(sockets, mailbox.wake_descriptor(), timeout);
}

}  // namespace oarlock
