// The part of Coordinator that notices failures and answers them.

#include <fmt/format.h>

#include <algorithm>

#include "common/core/text.h"
#include "launch/coordinator/coordinator.h"

namespace oarlock {
namespace {

constexpr size_t kDeathsOnOneSlice = 3;
// Each try at a replica that the workers could not reach costs a resync and a wait.
constexpr Millis kTimeUntilRetry{60'000};

}  // namespace

void Coordinator::on_exit(const Identity& process, const std::string& how) {
  if (membership_.find(process) == nullptr) return;
  const NodeId& node = process.node;
  if (ended()) return lose_after_end(node, how);
  if (cannot_restart() && node.role == Role::kWorker) {
    membership_.at(node).ended = clock_;
    return halt({fmt::format("{} {} at step {}", to_string(node), how, progress_.step)});
  }
  if (node.role == Role::kWorker && !lockstep()) count_death(node);
  lose(node, how);
}

void Coordinator::on_failure(const NodeId& node, const Failure& failure) {
  const Member& member = membership_.at(node);
  // A node that has not yet taken part may fail for a reason of its own, while the others are
  // sound.
  const auto has_computed = [](const auto& entry) {
    return entry.second.progress().worker.pace > 0;
  };
  const bool spare =
      node.role == Role::kWorker
          ? !member.helped && std::ranges::any_of(membership_.members(), has_computed)
          : node.rank >= plan_.servers.size() ||
                (plan_.started && plan_.servers[node.rank].state != Replica::State::kInSync);
  if (ended()) return;
  if (member.joined() || (spare && started() && !failure.bad_input && !lockstep())) {
    lose(node, fmt::format("failed ({})", failure.message));
  } else {
    Failure named{options_.in_process ? failure.message : to_string(node) + ": " + failure.message,
                  failure.bad_input};
    can_save_without(node) ? halt(std::move(named)) : fail(std::move(named));
  }
}

// Whether the servers can checkpoint without `node`. If they can and the node holds a replica, the
// replica is dropped.
bool Coordinator::can_save_without(const NodeId& node) {
  return node.role == Role::kWorker || node.rank >= plan_.servers.size() ||
         (plan_.started && replica_set_->drop(node.rank));
}

// Lets a joined node leave after a signal. A server's shard first goes into a checkpoint; `begin`
// then replaces the server.
void Coordinator::let_go(const NodeId& joined) {
  if (ended() || failure_) return;
  const bool holds_replica = joined.role == Role::kServer && joined.rank < plan_.servers.size();
  if (holds_replica && plan_.started) {
    if (!plan_.stops()) {
      direct(Directive::kStop);
      events_.push_back(
          fmt::format("{} was signalled; another will take over its shard", to_string(joined)));
    }
  } else if (!holds_replica || !restarting()) {
    lose(joined, "was signalled");
  }
}

// Some rows may bring down whoever computes them, as by taking more memory than there is.
void Coordinator::count_death(const NodeId& worker) {
  const SliceAssignment assignment = scheduler_->assignment(worker);
  const uint64_t step =
      options_.async ? step_of_task(assignment.task, options_.slices) : progress_.step;
  // Unless the servers are seen to wait for these very slices, the step is held up by another
  // cause.
  bool awaited = options_.async;
  for (const Heartbeat* report : replica_set_->in_sync_reports()) {
    awaited |= report->progress.activity == Activity::kAwaitingSlice &&
               report->progress.step == step &&
               assignment.slices.contains(report->progress.subject);
  }
  for (size_t rank = 0; rank < plan_.servers.size(); ++rank) {
    if (plan_.servers[rank].serves()) awaited &= membership_.server(rank).heard > deaths_.last;
  }
  if (!plan_.started || !awaited || assignment.slices.size() == 0 ||
      membership_.at(worker).progress().activity == Activity::kStarting) {
    return;
  }
  const Range both{std::max(assignment.slices.first, deaths_.slices.first),
                   std::min(assignment.slices.end, deaths_.slices.end)};
  const bool again = step == deaths_.step && both.first < both.end;
  deaths_ = {step, again ? both : assignment.slices, again ? deaths_.count + 1 : 1, clock_};
  if (deaths_.count < kDeathsOnOneSlice) return;
  const Range& slices = deaths_.slices;
  halt({fmt::format("{} workers have died on {} of step {}{}", deaths_.count,
                    slices.size() == 1
                        ? fmt::format("slice {}", slices.first)
                        : fmt::format("slices {} to {}", slices.first, slices.end - 1),
                    step + 1, options_.name_rows ? ": " + options_.name_rows(step, slices) : "")});
}

// Counts a strike, and returns whether the node may be started again. After one strike too many, or
// at once if scripts cannot start again, it gives up the node or the job.
bool Coordinator::may_restart(const NodeId& node, const std::string& event) {
  if (!cannot_restart() && membership_.strike(node, furthest_step_) <= options_.max_restarts)
    return true;
  std::string message = event;
  if (!cannot_restart()) {
    message += options_.max_restarts == 0
                   ? ", and cluster.max_restarts is 0"
                   : fmt::format(", after {} restarts without progress (cluster.max_restarts)",
                                 options_.max_restarts);
  }
  if (!options_.is(WorkerKind::kNative) || node.role == Role::kServer ||
      membership_.count(Role::kWorker) == 1) {
    can_save_without(node) ? halt({message}) : fail({message});
  } else {
    events_.push_back(message + "; going on without it");
    membership_.remove(node, message);
  }
  return false;
}

void Coordinator::lose(const NodeId& node, const std::string& how) {
  next_review_ = {};
  if (failure_) {
    if (salvaging() && !can_save_without(node)) phase_ = Phase::kFailed;
    return;
  }
  if (ended()) return lose_after_end(node, how);
  if (in_lockstep() && options_.scripts_save && finish_at_) {
    phase_ = Phase::kEnded;  // Every script has saved and ended, so the servers have nothing to do.
    return;
  }
  const std::string event = fmt::format("{} {} at step {}", to_string(node), how, progress_.step);
  const bool holds_replica = node.role == Role::kServer && node.rank < plan_.servers.size();
  const bool last_worker = node.role == Role::kWorker && membership_.count(Role::kWorker) == 1;
  // The lost node may have been what held the job up, so the stall deadline starts again. For
  // workers that is limited, since workers that come and go must not keep a job alive.
  const bool hung = late(membership_.at(node).worked, options_.deadlines.stall / 2);
  const auto is_first = [&](std::optional<uint64_t>& latest) {
    return std::exchange(latest, progress_.step) != progress_.step;
  };
  if (holds_replica || !plan_.started || (hung && is_first(hung_at_)) ||
      (last_worker && is_first(deserted_at_))) {
    last_advance_ = clock_;
  }
  if (membership_.at(node).joined() && !holds_replica && !last_worker) {
    events_.push_back(event + "; going on without it");
    return membership_.remove(node, event);
  }
  if (!may_restart(node, event)) return;
  if (in_lockstep()) return restart_all(event);
  membership_.restart(node, clock_, event);
  if (holds_replica && !restarting() && !replica_set_->drop(node.rank)) roll_back();
  events_.push_back(event + "; starting it again");
}

// Nothing says which replica is right, but the last checkpoint was compared when it was written.
void Coordinator::diverged(size_t rank, uint64_t step) {
  const NodeId node{Role::kServer, static_cast<uint32_t>(rank)};
  const std::string event =
      fmt::format("{} differs from its replica at step {}", to_string(node), step);
  roll_back();
  if (may_restart(node, event)) events_.push_back(event + "; going back to the last checkpoint");
}

void Coordinator::roll_back() {
  if (parting_) fail(*parting_);
  if (running()) phase_ = Phase::kRestarting;
  if (salvaging()) phase_ = Phase::kFailed;
  if (plan_.halts()) plan_.directive = Directive::kStop;
  plan_.save_at.reset();
  plan_.started = false;
}

void Coordinator::check_node(const NodeId& node) {
  const Member& member = membership_.at(node);
  const Deadlines& deadlines = options_.deadlines;
  // Before the job is given up as stalled, any node that may be the cause gets a new process.
  const bool stuck =
      !lockstep() && !options_.in_process && !ended() &&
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
             plan_.servers[node.rank].state != Replica::State::kAbsent &&
             late(*member.heard, deadlines.suspect)) {
    const auto answers = [&](size_t rank) {
      return !late(*membership_.server(rank).heard, deadlines.suspect / 2);
    };
    if (std::ranges::none_of(replica_set_->other_in_sync_replicas(node.rank), answers)) return;
    const std::string event = fmt::format("{} sent no heartbeat for {} s (cluster.suspect_seconds)",
                                          to_string(node), in_seconds(deadlines.suspect));
    if (!failure_ && !may_restart(node, event)) return;
    replica_set_->drop(node.rank);
    events_.push_back(event + "; going on with its replica");
  }
}

void Coordinator::check_deadlines() {
  const bool idle = lockstep() && (finish_at_ || scripts_are_busy());
  std::vector<NodeId> watched;
  std::vector<std::string> absent;
  for (const auto& [node, member] : membership_.members()) {
    // A script starts when it likes. Its heartbeats end with its executor, which matters only if
    // another node waits for it.
    const bool script = !options_.is(WorkerKind::kNative) && node.role == Role::kWorker;
    if (script ? member.ended || idle || !member.heard : ended()) continue;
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

// Workers that reach every server take over from those that do not. If there are none, the job may
// still go on without a server whose replica they all reach.
void Coordinator::check_links() {
  if (plan_.replicas == 1) return;
  std::vector<const Member*> workers;
  for (const auto& [node, member] : membership_.members()) {
    if (node.role != Role::kWorker || member.progress().activity == Activity::kStarting ||
        silence(member)) {
      continue;
    }
    if (!scheduler_->is_cut(member, clock_)) return;
    workers.push_back(&member);
  }
  for (const Member* worker : workers) {
    const std::vector<uint32_t> unreached = worker->progress().worker.unreached;
    const auto is_reached = [&](size_t rank) {
      return !std::ranges::binary_search(unreached, rank) && !silence(membership_.server(rank));
    };
    const auto can_go = [&](uint32_t rank) {
      return rank < plan_.servers.size() &&
             std::ranges::any_of(replica_set_->other_in_sync_replicas(rank), is_reached);
    };
    if (!std::ranges::all_of(unreached, can_go)) continue;
    for (const uint32_t rank : unreached) {
      if (!plan_.servers[rank].serves()) continue;
      const NodeId node{Role::kServer, rank};
      const std::string event = fmt::format("{} cannot be reached by the workers", to_string(node));
      replica_set_->drop(rank);
      membership_.restart(node, clock_ + kTimeUntilRetry, event);
      events_.push_back(event + "; going on with its replica");
    }
    return;
  }
}

}  // namespace oarlock
