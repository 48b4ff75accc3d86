// The part of Coordinator that notices failures and answers them.

#include <fmt/format.h>

#include <algorithm>

#include "common/core/text.h"
#include "launch/control/coordinator.h"

namespace oarlock {
namespace {

constexpr size_t kDeathsOnOneSlice = 3;

double in_seconds(Millis time) { return static_cast<double>(time.count()) / 1000; }

}  // namespace

void Coordinator::on_exit(const Identity& process, const std::string& how) {
  if (roster_.find(process) == nullptr) return;
  const NodeId& node = process.node;
  if (ended_) return lose_after_end(node, how);
  if (options_.scripts && node.role == Role::kWorker) {
    roster_.at(node).ended = clock_;
    return blame_script(fmt::format("{} {} at step {}", to_string(node), how, progress_.step));
  }
  if (node.role == Role::kWorker) count_death(node);
  lose(node, how);
}

void Coordinator::on_failure(const NodeId& node, const Failure& failure) {
  const Member& member = roster_.at(node);
  // One that has not yet taken part may lack only its own means, while the others are sound.
  const auto has_computed = [](const auto& entry) { return entry.second.progress().pace > 0; };
  const bool spare =
      node.role == Role::kWorker
          ? !member.helped && std::ranges::any_of(roster_.members(), has_computed)
          : node.rank >= plan_.servers.size() ||
                (plan_.started && plan_.servers[node.rank].state != Copy::State::kFull);
  if (ended_) return;
  if (member.guest() || (spare && started() && !failure.bad_input && !options_.scripts)) {
    lose(node, fmt::format("failed ({})", failure.message));
  } else {
    fail({options_.in_process ? failure.message : to_string(node) + ": " + failure.message,
          failure.bad_input});
  }
}

// A server's shard first goes into a checkpoint; `begin` then replaces it.
void Coordinator::let_go(const NodeId& guest) {
  if (ended_ || failure_) return;
  const bool holds_copy = guest.role == Role::kServer && guest.rank < plan_.servers.size();
  if (holds_copy && plan_.started) {
    if (!std::exchange(plan_.stop, true)) {
      news_.push_back(
          fmt::format("{} was signalled; another will take over its shard", to_string(guest)));
    }
  } else if (!holds_copy || !needs_generation_) {
    lose(guest, "was signalled");
  }
}

// Some rows may bring down whoever computes them, as by taking more memory than there is.
void Coordinator::count_death(const NodeId& worker) {
  const Share share = dealer_->share(worker);
  const uint64_t step = options_.async ? step_of_task(share.task, options_.slices) : progress_.step;
  // Unless the servers are seen to wait for these very slices, the step is held up by another
  // cause.
  bool awaited = options_.async;
  for (const Heartbeat* report : copies_->full_reports()) {
    awaited |= report->progress.activity == Activity::kAwaitingSlice &&
               report->progress.step == step && share.slices.contains(report->progress.subject);
  }
  for (size_t rank = 0; rank < plan_.servers.size(); ++rank) {
    if (plan_.servers[rank].serves()) awaited &= roster_.server(rank).heard > deaths_.last;
  }
  if (!plan_.started || !awaited || share.slices.size() == 0 ||
      roster_.at(worker).progress().activity == Activity::kStarting) {
    return;
  }
  const Range both{std::max(share.slices.first, deaths_.slices.first),
                   std::min(share.slices.end, deaths_.slices.end)};
  const bool again = step == deaths_.step && both.first < both.end;
  deaths_ = {step, again ? both : share.slices, again ? deaths_.count + 1 : 1, clock_};
  if (deaths_.count < kDeathsOnOneSlice) return;
  const Range& slices = deaths_.slices;
  fail({fmt::format("{} workers have died on {} of step {}{}", deaths_.count,
                    slices.size() == 1
                        ? fmt::format("slice {}", slices.first)
                        : fmt::format("slices {} to {}", slices.first, slices.end - 1),
                    step + 1, options_.name_rows ? ": " + options_.name_rows(step, slices) : "")});
}

// Counts a strike. If that is one too many, it gives up the node or the job.
bool Coordinator::may_restart(const NodeId& node, const std::string& event) {
  if (!options_.scripts && roster_.strike(node, furthest_step_) <= options_.max_restarts)
    return true;
  std::string message = event;
  if (!options_.scripts) {
    message += options_.max_restarts == 0
                   ? ", and cluster.max_restarts is 0"
                   : fmt::format(", after {} restarts without progress (cluster.max_restarts)",
                                 options_.max_restarts);
  }
  if (!options_.scripts && node.role == Role::kServer && plan_.started &&
      node.rank < plan_.servers.size() && copies_->drop(node.rank)) {
    // Its replica is sound, so nothing need be lost.
    if (!parting_) parting_ = {message};
    plan_.stop = true;
    roster_.restart(node, Millis::max() / 2, message);
  } else if (options_.scripts || options_.declared || node.role == Role::kServer ||
             roster_.count(Role::kWorker) == 1) {
    fail({message});
  } else {
    news_.push_back(message + "; going on without it");
    roster_.remove(node, message);
  }
  return false;
}

void Coordinator::lose(const NodeId& node, const std::string& how) {
  if (failure_ && !salvaging_) return;
  if (ended_) return lose_after_end(node, how);
  last_advance_ = clock_;  // It may have been what held the job up.
  next_review_ = {};
  const std::string event = fmt::format("{} {} at step {}", to_string(node), how, progress_.step);
  const bool holds_copy = node.role == Role::kServer && node.rank < plan_.servers.size();
  const bool last_worker = node.role == Role::kWorker && roster_.count(Role::kWorker) == 1;
  if (roster_.at(node).guest() && !holds_copy && !last_worker) {
    news_.push_back(event + "; going on without it");
    return roster_.remove(node, event);
  }
  if (!may_restart(node, event)) return;
  roster_.restart(node, clock_, event);
  if (holds_copy && !needs_generation_ && !copies_->drop(node.rank)) roll_back();
  news_.push_back(event + "; starting it again");
}

// Nothing says which copy is right, but the last checkpoint was compared when it was written.
void Coordinator::diverged(size_t rank, uint64_t step) {
  const NodeId node{Role::kServer, static_cast<uint32_t>(rank)};
  const std::string event =
      fmt::format("{} differs from its replica at step {}", to_string(node), step);
  roll_back();
  if (may_restart(node, event)) news_.push_back(event + "; going back to the last checkpoint");
}

void Coordinator::roll_back() {
  if (parting_) fail(*parting_);
  needs_generation_ = true;
  plan_.started = false;
}

void Coordinator::check_node(const NodeId& node) {
  const Member& member = roster_.at(node);
  const Deadlines& deadlines = options_.deadlines;
  // Before the job is given up as stalled, any node that may be the cause gets a new process.
  const bool stuck =
      !options_.scripts && !options_.in_process && !ended_ &&
      late(member.worked, deadlines.stall / (late(last_advance_, deadlines.stall) ? 2 : 1));
  if (!member.heard) {
    if (member.incarnation == 0 || !late(member.start, deadlines.start)) return;
    lose(node, fmt::format("did not start within {} s (cluster.start_seconds)",
                           in_seconds(deadlines.start)));
  } else if (late(*member.heard, deadlines.heartbeat)) {
    lose(node, fmt::format("sent no heartbeat for {} s (cluster.heartbeat_seconds)",
                           in_seconds(deadlines.heartbeat)));
  } else if (stuck) {
    lose(node, fmt::format("was stuck for {:.0f} s (cluster.stall_seconds) while {},",
                           in_seconds(clock_ - member.worked), describe(member.progress())));
  } else if (node.role == Role::kServer && node.rank < plan_.servers.size() && plan_.started &&
             plan_.servers[node.rank].state != Copy::State::kAbsent &&
             late(*member.heard, deadlines.suspect)) {
    const auto answers = [&](size_t rank) {
      return !late(*roster_.server(rank).heard, deadlines.suspect / 2);
    };
    if (std::ranges::none_of(copies_->other_full_copies(node.rank), answers)) return;
    const std::string event = fmt::format("{} sent no heartbeat for {} s (cluster.suspect_seconds)",
                                          to_string(node), in_seconds(deadlines.suspect));
    if (!may_restart(node, event)) return;
    copies_->drop(node.rank);
    news_.push_back(event + "; going on with its replica");
  }
}

void Coordinator::check_deadlines() {
  const bool idle = options_.scripts && (finish_at_ || scripts_are_busy());
  std::vector<NodeId> watched;
  std::vector<std::string> absent;
  for (const auto& [node, member] : roster_.members()) {
    // A script starts when it likes. Its heartbeats end with its executor, which matters only if
    // another waits for it.
    const bool script = (options_.scripts || options_.declared) && node.role == Role::kWorker;
    if (script ? member.ended || idle || !member.heard : ended_) continue;
    watched.push_back(node);
    if (!started() && !member.heard && late(member.start, options_.deadlines.start)) {
      absent.push_back(to_string(node));
    }
  }
  if (!absent.empty()) {
    return fail({fmt::format("{} did not start within {} s (cluster.start_seconds)",
                             first_few(absent, ", "), in_seconds(options_.deadlines.start))});
  }
  for (const NodeId& node : watched) check_node(node);
}

void Coordinator::check_stall() {
  if (!late(last_advance_, options_.deadlines.stall)) return;
  std::vector<std::string> activities;
  if (chore_taken_) activities.emplace_back("the coordinator is waiting for the run folder");
  for (const auto& [node, member] : roster_.members()) {
    if (!member.ended) activities.push_back(to_string(node) + " is " + describe(member.progress()));
  }
  fail({fmt::format("no progress for {} s (cluster.stall_seconds): {}",
                    in_seconds(options_.deadlines.stall), first_few(activities, "; "))});
  stalled_ = true;
  // A disk that hangs must not hold up the report.
  chore_taken_ = false;
  complete_.clear();
}

}  // namespace oarlock
