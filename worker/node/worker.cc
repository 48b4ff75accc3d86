#include "worker/node/worker.h"

#include <algorithm>
#include <utility>

namespace oarlock {

void Worker::follow(const Plan& plan) {
  if (plan.version <= plan_.version) return;
  if (!client_ || plan.generation != plan_.generation) {
    options_.first_step = plan.first_step;
    client_.emplace(options_);
  }
  plan_ = plan;
  client_->follow(plan);
}

void Worker::handle(Envelope envelope, Outbox& outbox) {
  const Identity& sender = envelope.sender;
  // A later fence means that our plan leaves a copy out, so no verdict of ours would be safe.
  if (!client_ || envelope.stamp.generation != plan_.generation ||
      envelope.stamp.fence > plan_.fence || sender.node.rank >= plan_.servers.size() ||
      sender.incarnation != plan_.servers[sender.node.rank].incarnation) {
    return;
  }
  client_->handle(sender.node, std::move(envelope.message), outbox);
}

void Worker::tick(Millis now, Outbox& outbox) {
  if (client_) client_->tick(now, outbox);
}

Client* Worker::needy() {
  if (!client_ || client_->need() == Client::Need::kNothing) return nullptr;
  slices_ = std::max<size_t>(1, client_->slices().size());
  return &*client_;
}

void Worker::served(Client::Need need, double milliseconds) {
  if (need == Client::Need::kIds) {
    spent_ = milliseconds;
  } else {
    pace_ = std::max(1e-6, (spent_ + milliseconds) / static_cast<double>(slices_));
  }
}

void Worker::stamp(Outbox& outbox) const {
  for (Outgoing& outgoing : outbox) outgoing.stamp = plan_.stamp();
}

Progress Worker::progress() const {
  Progress progress = client_ ? client_->progress() : Progress();
  progress.pace = pace_;
  return progress;
}

}  // namespace oarlock
