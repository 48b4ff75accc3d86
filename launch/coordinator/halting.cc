// The part of Coordinator that ends a job whose workers cannot make another step. The servers stop
// listening to the workers and say where they are. The coordinator then names one step, which each
// saves.

#include <fmt/core.h>

#include <algorithm>

#include "common/core/text.h"
#include "launch/coordinator/coordinator.h"

namespace oarlock {
namespace {

// For a server to answer Plan::halt, unless it shows that it is at work.
constexpr Millis kTimeToHalt{15'000};

std::string describe_wait(const NodeId& node, const Progress& progress) {
  std::vector<std::string> servers;
  servers.reserve(progress.unreached.size());
  for (const uint32_t rank : progress.unreached)
    servers.push_back(to_string({Role::kServer, rank}));
  return fmt::format("{} is {}{}", to_string(node), describe(progress),
                     servers.empty() ? "" : ", and cannot reach " + first_few(servers, ", "));
}

}  // namespace

void Coordinator::halt(Failure failure) {
  if (failure_) return;
  const bool can_save = running() && plan_.started;
  failure_ = std::move(failure);
  salvaging_ = can_save;
  if (!can_save) return;
  last_advance_ = clock_;
  options_.scripts ? finish_within(kTimeToCommit) : freeze_servers();
}

void Coordinator::freeze_servers() {
  if (plan_.halt) return;
  plan_.halt = plan_.stop = true;
  plan_.save_at.reset();
  next_review_ = {};
  // One that is being resynced is of no use any more, and would hold up its source.
  replica_set_->advance(clock_, options_.deadlines.suspect);
}

// Whoever sends a signal may kill the job soon after, so it does not wait long for the workers.
// Asynchronous work may go on while it gets further, since only its end leaves whole steps.
void Coordinator::watch_stop() {
  if (stop_signal_ == 0 || options_.scripts) return;
  const bool overdue =
      options_.async ? late(std::max(stop_asked_, last_advance_), options_.deadlines.heartbeat)
                     : late(stop_asked_, kTimeToStep);
  if (overdue) freeze_servers();
}

void Coordinator::save_last_step() {
  if (!plan_.save_at) {
    std::vector<const Progress*> shards;
    for (size_t rank = 0; rank < plan_.servers.size(); ++rank) {
      if (plan_.servers[rank].state != Replica::State::kInSync) continue;
      const Heartbeat* report = replica_set_->report(rank);
      if (report == nullptr || !report->progress.halted) return;
      if (!report->progress.halted->apply) return fail(not_finite(report->progress.step));
      shards.push_back(&report->progress);
    }
    // In synchronous mode the others are at most one decision behind the furthest.
    const auto [least, furthest] = std::ranges::minmax(shards, {}, &Progress::step);
    const Progress& chosen = options_.async ? *least : *furthest;
    plan_.save_at = chosen.step;
    plan_.last_decision = *chosen.halted;
    if (options_.async && chosen.step > plan_.acknowledged &&
        scheduler_->paused_at() != chosen.step) {
      events_.push_back(fmt::format(
          "saving step {} with some later slices applied, which a resumed job computes again",
          chosen.step));
    }
  }
  if (plan_.acknowledged < *plan_.save_at) return;
  ended_ = true;
  salvaging_ = false;
  if (parting_) fail(*parting_);
}

void Coordinator::check_stall() {
  const Millis stall = options_.deadlines.stall;
  const bool unanswered = plan_.halt && !plan_.save_at && salvaging_;
  if (!late(last_advance_, unanswered ? std::min(stall, kTimeToHalt) : stall)) return;
  std::vector<std::string> activities;
  if (folder_task_taken_) activities.emplace_back("the coordinator is waiting for the run folder");
  for (const auto& [node, member] : membership_.members()) {
    if (!member.ended) activities.push_back(describe_wait(node, member.progress()));
  }
  Failure failure{fmt::format("no progress for {} s (cluster.stall_seconds): {}", in_seconds(stall),
                              first_few(activities, "; "))};
  if (!failure_ && !folder_task_taken_ && !plan_.halt) {
    halt(parting_.value_or(failure));
    if (salvaging_) return;
  }
  fail(std::move(failure));
  stalled_ = true;
  // A disk that hangs must not hold up the report.
  folder_task_taken_ = false;
  complete_.clear();
}

}  // namespace oarlock
