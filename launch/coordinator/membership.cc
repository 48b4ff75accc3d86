#include "launch/coordinator/membership.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "common/core/limits.h"

namespace oarlock {

size_t Membership::count(Role role) const {
  return std::count_if(members_.begin(), members_.end(),
                       [&](const auto& entry) { return entry.first.role == role; });
}

Member* Membership::find(const Identity& sender) {
  const auto found = members_.find(sender.node);
  const bool holds = found != members_.end() && found->second.incarnation == sender.incarnation;
  return holds && sender.incarnation != 0 ? &found->second : nullptr;
}

std::optional<std::string> Membership::admit(const Identity& sender, Millis now) {
  const NodeId& node = sender.node;
  if (sender.incarnation < kFirstJoined) return "another process has replaced it";
  if (dismissed_.contains(sender.incarnation)) return dismissed_[sender.incarnation];
  if (members_.contains(node)) return fmt::format("the job already has a {}", to_string(node));
  const size_t most = node.role == Role::kWorker ? limits::kWorkers : limits::kServers;
  if (node.role == Role::kCoordinator || node.rank >= most) {
    return fmt::format("a job can have no {}", to_string(node));
  }
  members_[node] = {.incarnation = sender.incarnation, .start = now};
  return std::nullopt;
}

void Membership::resize(Role role, size_t wanted, Millis now) {
  all_started_ = false;
  size_t have = count(role);
  for (uint32_t rank = 0; have < wanted; ++rank) {
    if (members_.try_emplace({role, rank}, Member{.start = now}).second) ++have;
  }
  for (; have > wanted; --have) {
    const NodeId highest = std::prev(members_.upper_bound({role, UINT32_MAX}))->first;
    remove(highest, "the job has been scaled down");
  }
}

void Membership::keep_ranks(Role role, uint32_t wanted, Millis now) {
  for (uint32_t rank = 0; rank < wanted; ++rank) {
    members_.try_emplace({role, rank}, Member{.start = now});
  }
  resize(role, wanted, now);
}

void Membership::dismiss(const NodeId& node, const std::string& reason) {
  const Member& member = at(node);
  if (member.joined()) {
    dismissed_[member.incarnation] = reason;
  } else if (member.incarnation != 0) {
    actions_.push_back({ProcessAction::Kind::kKill, node, member.incarnation});
  }
}

void Membership::remove(const NodeId& node, const std::string& reason) {
  dismiss(node, reason);
  members_.erase(node);
}

size_t Membership::strike(const NodeId& node, uint64_t furthest_step) {
  Member& member = at(node);
  if (member.helped && furthest_step > member.struck_at) member.strikes = 0;
  member.struck_at = furthest_step;
  member.helped = false;
  return ++member.strikes;
}

void Membership::restart(const NodeId& node, Millis now, const std::string& reason) {
  constexpr Millis kFirstDelay{50};
  constexpr size_t kMostDoublings = 5;
  dismiss(node, reason);
  Member& member = at(node);
  if (member.strikes > 1) now += kFirstDelay * (1 << std::min(member.strikes - 2, kMostDoublings));
  all_started_ = false;
  member = {.start = now, .strikes = member.strikes, .struck_at = member.struck_at};
}

std::vector<ProcessAction> Membership::take_actions(Millis now) {
  if (std::exchange(all_started_, true)) return std::exchange(actions_, {});
  for (auto& [node, member] : members_) {
    if (member.incarnation != 0) continue;
    if (now < member.start) {
      all_started_ = false;
      continue;
    }
    member.incarnation = ++incarnations_;
    actions_.push_back({ProcessAction::Kind::kStart, node, member.incarnation});
  }
  return std::exchange(actions_, {});
}

}  // namespace oarlock
