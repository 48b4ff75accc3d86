// The part of Coordinator that is for workers that are users' scripts.

#include <fmt/core.h>

#include <algorithm>

#include "launch/control/coordinator.h"

namespace oarlock {
namespace {

constexpr Millis kStaleReport{2000};
// How long scripts get to complete a step that is under way, before the servers checkpoint.
constexpr Millis kTimeToCommit{500};

}  // namespace

void Coordinator::on_script_end(const NodeId& node) {
  roster_.at(node).ended = clock_;
  for (const auto& [other, member] : roster_.members()) {
    if (other.role == Role::kWorker && !member.ended) return;
  }
  finish_within(Millis(0));
}

void Coordinator::blame_script(std::string message) {
  if (failure_) return;
  failure_ = {std::move(message)};
  salvaging_ = started();
  finish_within(kTimeToCommit);
}

void Coordinator::finish_within(Millis delay) {
  finish_at_ = std::min(finish_at_.value_or(Millis::max()), clock_ + delay);
}

// While nobody waits for anybody, scripts may take as long over their own work as they like.
bool Coordinator::scripts_are_busy() const {
  const Roster::Members& members = roster_.members();
  return std::all_of(members.begin(), members.end(), [&](const auto& entry) {
    const auto& [node, member] = entry;
    if (!started()) return node.role == Role::kServer || !member.heard;
    return node.role == Role::kWorker || member.progress().activity == Activity::kStandingBy;
  });
}

void Coordinator::watch_scripts() {
  if (scripts_are_busy()) last_advance_ = clock_;
  const Member& witness = roster_.server(0);
  for (const auto& [node, member] : roster_.members()) {
    // A report may have been on its way since before the script ended.
    if (!member.ended || witness.heard.value_or(Millis(0)) - *member.ended < kStaleReport) continue;
    const Progress& waiting = witness.progress();
    if (started() ? waiting.activity == Activity::kAwaitingWorker && waiting.subject == node.rank
                  : !scripts_are_busy()) {
      blame_script(
          fmt::format("{} ended at step {}, while the others still wait for it; every worker must "
                      "train, set parameters, save and load alike",
                      to_string(node), waiting.step));
    }
  }
}

}  // namespace oarlock
