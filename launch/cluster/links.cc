#include "launch/cluster/links.h"

#include <algorithm>
#include <csignal>

namespace oarlock {
namespace {

constexpr Millis kBeat{50};

// The launcher starts its children with the signal held back, so it stays pending.
bool terminated() {
  sigset_t pending;
  sigpending(&pending);
  return sigismember(&pending, SIGTERM) == 1;
}

}  // namespace

HeartbeatThread::HeartbeatThread(Network& network, const std::string& coordinator, Mailbox& mailbox)
    : socket_(Socket::connect(network, coordinator)),
      mailbox_(mailbox),
      thread_([this] { run(); }) {}

HeartbeatThread::~HeartbeatThread() {
  stopping_ = true;
  thread_.join();
}

void HeartbeatThread::run() {
  Millis due{0};
  while (!stopping_) {
    if (mailbox_.take_news() || steady_now() >= due) {
      Heartbeat beat = mailbox_.heartbeat();
      beat.signal = terminated() ? SIGTERM : 0;
      socket_.send({}, beat);
      due = steady_now() + kBeat;
    }
    while (const std::optional<Envelope> envelope = socket_.receive()) {
      const auto* plan = std::get_if<Plan>(&envelope->message);
      if (plan == nullptr) continue;
      mailbox_.post_plan(*plan);
      if (plan->exit) return;
    }
    Socket::wait({&socket_, 1}, mailbox_.news_descriptor(),
                 std::max(due - steady_now(), Millis(0)));
  }
}

void ServerLinks::follow(const Plan& plan) {
  for (size_t i = sockets_.size(); i < plan.servers.size(); ++i) {
    sockets_.push_back(Socket::connect(network_, plan.servers[i]));
  }
}

std::optional<Envelope> ServerLinks::receive() {
  for (; next_ < sockets_.size(); ++next_) {
    if (std::optional<Envelope> envelope = sockets_[next_].receive()) return envelope;
  }
  next_ = 0;
  return std::nullopt;
}

void ServerLinks::send(Outbox& outbox) {
  for (const Outgoing& request : outbox)
    sockets_[request.to.rank].send(request.to, request.message);
  outbox.clear();
}

void ServerLinks::wait(const Mailbox& mailbox, Millis timeout) {
  Socket::wait(sockets_, mailbox.plan_descriptor(), timeout);
}

}  // namespace oarlock
