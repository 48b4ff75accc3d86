// The part of Coordinator that changes the number of servers, or their places.

#include <fmt/core.h>

#include <algorithm>

#include "common/core/limits.h"
#include "launch/coordinator/coordinator.h"

namespace oarlock {

void Coordinator::resize(size_t workers, size_t shards) {
  if (shards > 0) wanted_shards_ = shards;
  if (shards > 0 && !may_fit(shards)) return refuse_shards(plan_.shards());
  if (workers > 0) membership_.resize(Role::kWorker, workers, clock_);
}

// Shards hold some memory in reserve, so their sum is only an estimate, and a near case is tried.
// A shard that is far too large would exhaust its host's memory while it loads.
bool Coordinator::may_fit(size_t shards) const {
  constexpr double kNear = 1.25;
  double bytes = 0;
  uint64_t room = UINT64_MAX;
  for (const Heartbeat* report : replica_set_->in_sync_reports()) {
    const ServerProgress& server = report->progress.server;
    bytes += static_cast<double>(server.bytes - server.spill.movable_bytes);
    if (server.lone_limit > 0) room = std::min(room, server.lone_limit);
  }
  return shards >= plan_.shards() ||
         bytes / static_cast<double>(shards * plan_.replicas) <= kNear * static_cast<double>(room);
}

// Gives up a resize to fewer shards, and keeps `shards` of them.
void Coordinator::refuse_shards(size_t shards) {
  if (wanted_shards_ >= shards) return;
  events_.push_back(
      fmt::format("the parameters do not fit on {} {} (cluster.server_memory); going on with {}",
                  wanted_shards_, wanted_shards_ == 1 ? "server" : "servers", shards));
  wanted_shards_ = shards;
}

// Fewer shards are enough once each has made a step, with room for another.
void Coordinator::watch_trial() {
  if (!shards_before_ || !plan_.started || wanted_shards_ >= *shards_before_) return;
  if (progress_.step > plan_.first_step) shards_before_.reset();
}

void Coordinator::move(const NodeId& server) {
  if (ended() || failure_ || lockstep() || !membership_.members().contains(server)) return;
  membership_.at(server).moving = true;
  plan_.started ? direct(Directive::kStop) : roll_back();
}

// Servers that have joined make another shard, once there are enough for all its replicas.
void Coordinator::take_in_servers() {
  const size_t first = plan_.servers.size();
  bool enough = wanted_shards_ == plan_.shards();
  for (auto rank = static_cast<uint32_t>(first); rank < first + plan_.replicas; ++rank) {
    enough &= membership_.members().contains({Role::kServer, rank});
  }
  if (enough && first + plan_.replicas <= limits::kServers) ++wanted_shards_;
  if (wanted_shards_ == plan_.shards()) return;
  plan_.started ? direct(Directive::kStop) : roll_back();
}

// Between two generations no server holds anything, so any may be replaced.
void Coordinator::renew_servers() {
  const auto count = static_cast<uint32_t>(wanted_shards_ * plan_.replicas);
  for (uint32_t rank = 0; rank < count; ++rank) {
    const NodeId node{Role::kServer, rank};
    if (!membership_.members().contains(node)) continue;
    Member& member = membership_.at(node);
    if (member.joined() && member.heartbeat.signal != 0) {
      membership_.remove(node, "it was signalled");
    } else if (member.moving) {
      membership_.restart(node, clock_, "it has moved");
    } else if (member.incarnation == 0) {
      member.start = std::min(member.start, clock_);  // The generation cannot start without it.
    }
  }
  membership_.keep_ranks(Role::kServer, count, clock_);
}

}  // namespace oarlock
