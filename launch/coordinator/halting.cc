// The part of Coordinator that ends a job whose workers cannot make another step. The servers stop
// listening to the workers and say where they are. The coordinator then names one step, which each
// saves.

#include <fmt/core.h>

#include <algorithm>

#include "common/core/text.h"
#include "launch/coordinator/coordinator.h"

namespace oarlock {
namespace {

// How long a server gets to answer Directive::kHalt, unless it shows that it is at work.
constexpr Millis kTimeToHalt{15'000};

std::string describe_wait(const NodeId& node, const Progress& progress) {
  std::vector<std::string> servers;
  servers.reserve(progress.worker.unreached.size());
  for (const uint32_t rank : progress.worker.unreached)
    servers.push_back(to_string({Role::kServer, rank}));
  return fmt::format("{} is {}{}", to_string(node), describe(progress),
                     servers.empty() ? "" : ", and cannot reach " + first_few(servers, ", "));
}

}  // namespace

void Coordinator::halt(Failure failure) {
  if (failure_) return;
  const bool can_save = running() && plan_.started;
  fail(std::move(failure));
  if (!can_save) return;
  phase_ = Phase::kSalvaging;
  last_advance_ = clock_;
  lockstep() ? finish_within(kTimeToCommit) : freeze_servers();
}

void Coordinator::freeze_servers() {
  if (plan_.halts()) return;
  direct(Directive::kHalt);
  plan_.save_at.reset();
  next_review_ = {};
  // Drops any replica that is being resynced: it is of no use now, and would hold up its source.
  replica_set_->advance(clock_, options_.deadlines.suspect);
}

// Whoever sends a signal may kill the job soon after, so a stop does not wait long for the workers.
// Asynchronous work may go on while it gets further, since only its end leaves whole steps.
void Coordinator::watch_stop() {
  if (stop_signal_ == 0 || lockstep()) return;
  const bool overdue =
      options_.async ? late(std::max(stop_asked_, last_advance_), options_.deadlines.heartbeat)
                     : late(stop_asked_, kTimeToStep);
  if (overdue) freeze_servers();
}

void Coordinator::save_last_step() {
  // Once the job's whole length is saved, no server is awaited. The loss of one would begin a
  // generation at that step, which would train past the end.
  const bool complete = plan_.acknowledged >= options_.steps;
  if (!complete && !plan_.save_at) {
    std::vector<const Progress*> shards;
    for (size_t rank = 0; rank < plan_.servers.size(); ++rank) {
      if (plan_.servers[rank].state != Replica::State::kInSync) continue;
      const Heartbeat* report = replica_set_->report(rank);
      if (report == nullptr || !report->progress.server.halted) return;
      if (!report->progress.server.halted->apply) return fail(not_finite(report->progress.step));
      shards.push_back(&report->progress);
    }
    // In synchronous mode every shard is at most one commit decision behind the furthest.
    const auto [least, furthest] = std::ranges::minmax(shards, {}, &Progress::step);
    const Progress& chosen = options_.async ? *least : *furthest;
    plan_.save_at = chosen.step;
    plan_.last_decision = *chosen.server.halted;
    if (options_.async && chosen.step > plan_.acknowledged &&
        scheduler_->paused_at() != chosen.step) {
      events_.push_back(fmt::format(
          "saving step {} with some later slices applied, which a resumed job computes again",
          chosen.step));
    }
  }
  if (!complete && plan_.acknowledged < *plan_.save_at) return;
  phase_ = Phase::kEnded;
  if (parting_) fail(*parting_);
}

void Coordinator::check_stall() {
  const Millis stall = options_.deadlines.stall;
  const bool unanswered = plan_.halts() && !plan_.save_at && salvaging();
  if (!late(last_advance_, unanswered ? std::min(stall, kTimeToHalt) : stall)) return;
  std::vector<std::string> activities;
  if (folder_task_taken_) activities.emplace_back("the coordinator is waiting for the run folder");
  for (const auto& [node, member] : membership_.members()) {
    if (!member.ended) activities.push_back(describe_wait(node, member.progress()));
  }
  Failure failure{fmt::format("no progress for {} s (cluster.stall_seconds): {}", in_seconds(stall),
                              first_few(activities, "; "))};
  if (!failure_ && !folder_task_taken_ && !plan_.halts()) {
    halt(parting_.value_or(failure));
    if (salvaging()) return;
  }
  fail(std::move(failure));
  phase_ = Phase::kStalled;
  // A disk that hangs must not hold up the report.
  folder_task_taken_ = false;
  complete_.clear();
}

}  // namespace oarlock
