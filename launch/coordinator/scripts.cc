// The part of Coordinator that is for workers that are users' scripts.

#include <fmt/core.h>

#include <algorithm>

#include "launch/coordinator/coordinator.h"

namespace oarlock {
namespace {

constexpr Millis kStaleReport{2000};
// A script first says that it has left its loop, and only then whether an exception made it.
constexpr Millis kTimeToExplain{300};

}  // namespace

void Coordinator::on_script_end(const NodeId& node) {
  membership_.at(node).ended = clock_;
  if (options_.is(WorkerKind::kScript)) {
    if (ended() || stop_signal_ != 0) return;
    return halt(
        {fmt::format("{} ended at step {}, before its job did", to_string(node), progress_.step)});
  }
  for (const auto& [other, member] : membership_.members()) {
    if (other.role == Role::kWorker && !member.ended) return;
  }
  finish_within(Millis(0));
}

void Coordinator::on_script_success(const Identity& process) {
  if (membership_.find(process) != nullptr) on_script_end(process.node);
}

void Coordinator::on_script_failure(const Identity& process, const std::string& how) {
  if (membership_.find(process) == nullptr) return;
  // Such a script exits as a signal would have ended it, once it has saved.
  if (options_.scripts_save && stop_signal_ != 0) return on_script_end(process.node);
  membership_.at(process.node).ended = clock_;
  if (ended() && (stop_signal_ != 0 || !options_.is(WorkerKind::kScript))) return;
  halt(parting_.value_or(
      Failure{fmt::format("{} {} {} step {}", to_string(process.node), how,
                          ended() ? "after the job had ended at" : "at", progress_.step)}));
}

void Coordinator::on_script_stop(const Identity& process, int signal, const std::string& how) {
  request_stop(signal);
  options_.is(WorkerKind::kScript) ? on_exit(process, how) : on_script_end(process.node);
}

void Coordinator::restart_all(const std::string& event) {
  for (const auto& [node, member] : membership_.members()) membership_.restart(node, clock_, event);
  roll_back();
  events_.push_back(event + "; starting all scripts again, from their last checkpoint");
}

void Coordinator::declare(CoordinatorOptions options) {
  options_ = std::move(options);
  furthest_step_ = options_.first_step;
  finish_at_.reset();
  begin(options_.generation, options_.first_step, options_.first_samples);
  if (options_.first_step >= options_.steps || stop_signal_ != 0) phase_ = Phase::kEnded;
  for (const auto& [node, member] : membership_.members()) {
    membership_.at(node).worked = clock_;
    if (member.ended) on_script_end(node);
  }
}

// No shard can pass a step whose slices a script has left undone, so they checkpoint there. If
// other workers had taken those over, the step is a later one, or the shards stop by themselves.
void Coordinator::watch_leavers() {
  for (const auto& [node, member] : membership_.members()) {
    const Progress& progress = member.progress();
    if (progress.activity != Activity::kLeft) continue;
    if (!finish_at_) finish_at_ = clock_ + (options_.in_process ? Millis(0) : kTimeToExplain);
    const bool holds_step = !options_.async && progress.token.generation == plan_.generation;
    leave_at_ = std::max(leave_at_.value_or(0), holds_step ? progress.step : 0);
  }
  if (!leave_at_) return;
  plan_.save_at = leave_at_ = std::max(*leave_at_, progress_.step);
  direct(Directive::kStop);
  if (plan_.acknowledged < *leave_at_ || clock_ < *finish_at_) return;
  progress_.step = plan_.acknowledged;
  phase_ = Phase::kEnded;
  if (parting_) fail(*parting_);
}

bool Coordinator::awaits_scripts() const {
  const auto runs = [](const auto& entry) {
    return entry.first.role == Role::kWorker && !entry.second.ended;
  };
  return options_.is(WorkerKind::kScript) && !options_.in_process && !failure_ &&
         stop_signal_ == 0 && std::ranges::any_of(membership_.members(), runs);
}

// What follows a script's loop may be what the job was for, so it gets to run.
void Coordinator::lose_after_end(const NodeId& node, const std::string& how) {
  if (node.role != Role::kWorker || !awaits_scripts()) return;
  const std::string event = fmt::format("{} {} after the last step", to_string(node), how);
  if (!may_restart(node, event)) return;
  membership_.restart(node, clock_, event);
  events_.push_back(event + "; starting it again");
}

void Coordinator::finish_within(Millis delay) {
  finish_at_ = std::min(finish_at_.value_or(Millis::max()), clock_ + delay);
}

// Once every shard has said where Directive::kFinish found it, tells those that are a step behind.
// Their `subject` is the step on the wire, which also counts those that applied nothing.
void Coordinator::name_last_step() {
  const std::vector<const Heartbeat*> reports = replica_set_->in_sync_reports();
  const auto has_said = [](const Heartbeat* report) {
    return report->progress.server.halted.has_value();
  };
  if (reports.size() < plan_.servers.size() || !std::ranges::all_of(reports, has_said)) return;
  const Progress& furthest = std::ranges::max(reports, {}, [](const Heartbeat* each) {
                               return each->progress.subject;
                             })->progress;
  plan_.save_at = furthest.subject;
  plan_.last_decision = *furthest.server.halted;
}

// While nobody waits for anybody, scripts may take as long over their own work as they like.
bool Coordinator::scripts_are_busy() const {
  const Membership::Members& members = membership_.members();
  return std::all_of(members.begin(), members.end(), [&](const auto& entry) {
    const auto& [node, member] = entry;
    if (!started()) return node.role == Role::kServer || !member.heard;
    return node.role == Role::kWorker || member.progress().activity == Activity::kStandingBy;
  });
}

void Coordinator::watch_scripts() {
  if (scripts_are_busy()) last_advance_ = clock_;
  const Member& witness = membership_.server(0);
  for (const auto& [node, member] : membership_.members()) {
    // A report may have been on its way since before the script ended.
    if (!member.ended || witness.heard.value_or(Millis(0)) - *member.ended < kStaleReport) continue;
    const Progress& waiting = witness.progress();
    if (started() ? waiting.activity == Activity::kAwaitingWorker && waiting.subject == node.rank
                  : !scripts_are_busy()) {
      halt(
          {fmt::format("{} ended at step {}, while the others still wait for it; every worker must "
                       "train, set parameters, save and load alike",
                       to_string(node), waiting.step)});
    }
  }
}

}  // namespace oarlock
