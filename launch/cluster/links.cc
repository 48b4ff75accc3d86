#include "launch/cluster/links.h"

#include <algorithm>
#include <array>

#include "launch/cluster/posix.h"
#include "launch/control/receipt.h"

namespace oarlock {

HeartbeatThread::HeartbeatThread(Network& network, const std::string& coordinator, Mailbox& mailbox)
    : socket_(Socket::connect(network, coordinator)),
      mailbox_(mailbox),
      thread_([this] { run(); }) {}

HeartbeatThread::~HeartbeatThread() {
  stopping_ = true;
  thread_.join();
}

Millis HeartbeatThread::unanswered() const { return Millis(unanswered_millis_.load()); }

void HeartbeatThread::run() {
  Millis due{0};
  Millis period = kShortestBeat;
  uint64_t version = 0;
  while (!stopping_) {
    if (mailbox_.take_news() || steady_now() >= due) {
      Heartbeat beat = mailbox_.heartbeat();
      if (beat.signal == 0) beat.signal = pending_stop_signal();
      beat.plan = version;
      socket_.send({{}, beat});
      if (steady_now() >= due) unanswered_millis_ += period.count();
      due = steady_now() + period;
    }
    while (const std::optional<Envelope> envelope = socket_.receive()) {
      const auto* plan = std::get_if<Plan>(&envelope->message);
      if (plan == nullptr) continue;
      unanswered_millis_ = 0;
      period = beat_of(*plan).value_or(period);
      version = std::max(version, plan->version);
      if (plan->refusal.empty()) admitted_ = true;
      mailbox_.post_plan(*plan);
    }
    Socket::wait(std::array{&socket_}, mailbox_.news_descriptor(),
                 std::max(due - steady_now(), Millis(0)));
  }
}

void ServerLinks::follow(const Plan& plan) {
  std::erase_if(sockets_, [&](const auto& link) {
    const uint32_t rank = link.first;
    return rank >= plan.servers.size() || plan.servers[rank].since != servers_[rank].since;
  });
  servers_ = plan.servers;
}

std::optional<Envelope> ServerLinks::receive() {
  for (auto link = sockets_.lower_bound(next_); link != sockets_.end(); ++link) {
    next_ = link->first;
    if (std::optional<Envelope> envelope = link->second.receive()) return envelope;
  }
  next_ = 0;
  return std::nullopt;
}

void ServerLinks::send(const Outgoing& request) {
  const uint32_t rank = request.to.rank;
  if (rank >= servers_.size() || servers_[rank].endpoint.empty()) return;
  if (!sockets_.contains(rank)) {
    Address address = Address::parse(servers_[rank].endpoint);
    if (address.host == kAnyHost) address.host = coordinator_host_;
    sockets_.emplace(rank, Socket::connect(network_, address.endpoint()));
  }
  sockets_.at(rank).send(request);
}

void ServerLinks::send(Outbox& outbox) {
  for (const Outgoing& request : outbox) send(request);
  outbox.clear();
}

void ServerLinks::wait(const Mailbox& mailbox, Millis timeout, Socket* other) {
  std::vector<Socket*> sockets;
  if (other != nullptr) sockets.push_back(other);
  for (auto& [rank, socket] : sockets_) sockets.push_back(&socket);
  Socket::wait(sockets, mailbox.wake_descriptor(), timeout);
}

}  // namespace oarlock
