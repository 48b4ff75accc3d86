#include "launch/cluster/coordinator.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace oarlock {
namespace {

constexpr Millis kLongestTick{500};
constexpr Millis kCheckEvery{100};
constexpr Millis kStaleReport{2000};
// How long scripts get to complete a step that is under way, or to make one more, before the
// servers checkpoint without them.
constexpr Millis kTimeToCommit{500};
constexpr Millis kTimeToStep{2000};
constexpr size_t kMostNamed = 8;

double in_seconds(Millis time) { return static_cast<double>(time.count()) / 1000; }

std::string first_few(std::vector<std::string> items, const char* separator) {
  if (items.size() > kMostNamed) {
    items[kMostNamed] = fmt::format("and {} more", items.size() - kMostNamed);
    items.resize(kMostNamed + 1);
  }
  return fmt::format("{}", fmt::join(items, separator));
}

}  // namespace

Coordinator::Coordinator(const CoordinatorOptions& options)
    : options_(options), plan_{.version = 1, .acknowledged = options.first_step} {
  const Member absent{.heartbeat = {.progress = {.step = options.first_step}}};
  for (uint32_t i = 0; i < options.servers; ++i) members_[{Role::kServer, i}] = absent;
  for (uint32_t i = 0; i < options.workers; ++i) members_[{Role::kWorker, i}] = absent;
}

const Heartbeat& Coordinator::server(size_t rank) const {
  return members_.at({Role::kServer, static_cast<uint32_t>(rank)}).heartbeat;
}

Plan Coordinator::plan_for(const NodeId& node) const {
  Plan plan = plan_;
  if (node.role == Role::kWorker)
    plan.slices = even_part(options_.slices, options_.workers, node.rank);
  return plan;
}

void Coordinator::announce(Outbox& outbox) {
  ++plan_.version;
  for (const auto& [node, member] : members_) {
    if (member.heard) outbox.push_back({node, plan_for(node)});
  }
}

void Coordinator::handle(const NodeId& sender, const Message& message, Outbox& outbox) {
  const auto* heartbeat = std::get_if<Heartbeat>(&message);
  const auto found = members_.find(sender);
  if (heartbeat == nullptr || found == members_.end()) return;
  Member& member = found->second;
  const Progress& before = member.heartbeat.progress;
  if (heartbeat->progress.step != before.step || heartbeat->progress.activity != before.activity) {
    last_advance_ = clock_;
  }
  if (sender.role == Role::kServer && heartbeat->progress.step != before.step) last_step_ = clock_;
  member = {*heartbeat, clock_, member.ended};

  if (const std::optional<Failure>& failure = heartbeat->failure) fail(*failure);
  if (heartbeat->signal != 0) request_stop(static_cast<int>(heartbeat->signal), outbox);
  if (start_if_all_came() || (!heartbeat->saved.empty() && gather_parts())) {
    announce(outbox);
  } else {
    outbox.push_back({sender, plan_for(sender)});
  }
}

bool Coordinator::start_if_all_came() {
  if (started()) return false;
  for (const auto& [node, member] : members_) {
    if (!member.heard || (node.role == Role::kServer && member.heartbeat.endpoint.empty())) {
      return false;
    }
  }
  for (size_t i = 0; i < options_.servers; ++i) plan_.servers.push_back(server(i).endpoint);
  last_save_ = started_at_ = last_step_ = clock_;
  return true;
}

bool Coordinator::gather_parts() {
  const uint64_t before = plan_.acknowledged;
  for (const SavedPart& first : server(0).saved) {
    if (first.step <= plan_.acknowledged) continue;
    std::vector<SavedPart> parts;
    for (size_t i = 0; i < options_.servers; ++i) {
      const auto same_step = [&](const SavedPart& part) { return part.step == first.step; };
      std::copy_if(server(i).saved.begin(), server(i).saved.end(), std::back_inserter(parts),
                   same_step);
    }
    if (parts.size() != options_.servers) break;
    // If commits fall behind, those that would be pruned at once are passed over.
    if (complete_.size() >= options_.keep) complete_.erase(complete_.begin());
    complete_.push_back(parts);
    plan_.acknowledged = first.step;
    plan_.save_after.reset();
    last_save_ = clock_;
  }
  return plan_.acknowledged != before;
}

std::optional<std::vector<SavedPart>> Coordinator::take_checkpoint() {
  if (committing_ || complete_.empty()) return std::nullopt;
  committing_ = true;
  std::vector<SavedPart> parts = std::move(complete_.front());
  complete_.erase(complete_.begin());
  return parts;
}

void Coordinator::committed() { committing_ = false; }

void Coordinator::on_exit(const NodeId& node, const std::string& how) {
  std::string message = fmt::format("{} {} at step {}", to_string(node), how, progress().step);
  if (!options_.scripts || node.role != Role::kWorker) return fail({std::move(message)});
  members_.at(node).ended = clock_;
  blame_script(std::move(message));
}

void Coordinator::on_script_end(const NodeId& node) {
  members_.at(node).ended = clock_;
  for (const auto& [other, member] : members_) {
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

void Coordinator::request_stop(int signal, Outbox& outbox) {
  if (plan_.stop) return;
  stop_signal_ = signal;
  plan_.stop = true;
  if (options_.scripts) finish_within(kTimeToStep);
  announce(outbox);
}

void Coordinator::fail(Failure failure) {
  if (!failure_) failure_ = std::move(failure);
  salvaging_ = false;
}

void Coordinator::tick(Millis now, Outbox& outbox) {
  clock_ += std::min(now - last_tick_.value_or(now), kLongestTick);
  last_tick_ = now;
  if (clock_ - last_check_ >= kCheckEvery && !all_stopped()) {
    last_check_ = clock_;
    if (options_.scripts) check_for_deserters();
    if (options_.scripts && scripts_are_busy()) last_advance_ = clock_;
    check_deadlines();
  }
  if (finish_at_ && clock_ >= *finish_at_ && !plan_.finish) {
    plan_.finish = true;
    announce(outbox);
  }
  if (started() && options_.save_every.count() > 0 && !plan_.save_after &&
      clock_ - last_save_ >= options_.save_every) {
    plan_.save_after = plan_.acknowledged;
    announce(outbox);
  }
}

// While nobody waits for anybody, scripts may take as long over their own work as they like.
bool Coordinator::scripts_are_busy() const {
  return std::all_of(members_.begin(), members_.end(), [&](const auto& entry) {
    const auto& [node, member] = entry;
    if (!started()) return node.role == Role::kServer || !member.heard;
    return node.role == Role::kWorker ||
           member.heartbeat.progress.activity == Activity::kStandingBy;
  });
}

void Coordinator::check_for_deserters() {
  for (const auto& [node, member] : members_) {
    // A report may have been on its way since before the script ended.
    const Member& witness = members_.at({Role::kServer, 0});
    if (!member.ended || witness.heard.value_or(Millis(0)) - *member.ended < kStaleReport) continue;
    const Progress& waiting = witness.heartbeat.progress;
    if (started() ? waiting.activity == Activity::kAwaitingWorker && waiting.subject == node.rank
                  : !scripts_are_busy()) {
      blame_script(
          fmt::format("{} ended at step {}, while the others still wait for it; every worker must "
                      "train, set parameters, save and load alike",
                      to_string(node), waiting.step));
    }
  }
}

void Coordinator::check_deadlines() {
  const Deadlines& deadlines = options_.deadlines;
  const auto late = [&](Millis since, Millis limit) {
    return limit.count() > 0 && clock_ - since > limit;
  };
  const bool idle = options_.scripts && (finish_at_ || scripts_are_busy());
  std::vector<std::string> absent;
  std::vector<std::string> silent;
  std::vector<std::string> activities;
  const bool stalled = late(last_advance_, deadlines.stall);
  for (const auto& [node, member] : members_) {
    // A script's heartbeats end with its executor, which matters only if another waits for it.
    if (member.ended || (idle && node.role == Role::kWorker)) continue;
    const bool may_be_late = options_.scripts && node.role == Role::kWorker;
    if (!member.heard && !may_be_late && late(Millis(0), deadlines.start))
      absent.push_back(to_string(node));
    if (member.heard && late(*member.heard, deadlines.heartbeat)) silent.push_back(to_string(node));
    if (stalled) {
      activities.push_back(to_string(node) + " is " + describe(member.heartbeat.progress));
    }
  }
  if (!absent.empty()) {
    fail({fmt::format("{} did not start within {} s (cluster.start_seconds)",
                      first_few(absent, ", "), in_seconds(deadlines.start))});
  } else if (!silent.empty()) {
    fail({fmt::format("{} sent no heartbeat for {} s (cluster.heartbeat_seconds) at step {}",
                      first_few(silent, ", "), in_seconds(deadlines.heartbeat), progress().step)});
  } else if (stalled) {
    fail({fmt::format("no progress for {} s (cluster.stall_seconds): {}",
                      in_seconds(deadlines.stall), first_few(activities, "; "))});
  }
}

bool Coordinator::all_stopped() const {
  for (size_t i = 0; i < options_.servers; ++i) {
    const Activity activity = server(i).progress.activity;
    if (activity != Activity::kStopped && activity != Activity::kNotFinite) return false;
  }
  return true;
}

// Even after a failure: a checkpoint that is whole on disk is worth finishing.
bool Coordinator::over() const {
  const bool never_trained = options_.scripts && !started() && (plan_.finish || plan_.stop);
  return !committing_ && complete_.empty() &&
         ((failure_ && !salvaging_) || all_stopped() || never_trained);
}

void Coordinator::dismiss(Outbox& outbox) {
  plan_.exit = true;
  announce(outbox);
}

std::optional<Failure> Coordinator::failure() const {
  if (failure_ || server(0).progress.activity != Activity::kNotFinite) return failure_;
  return Failure{fmt::format(
      "the loss or its gradient is not finite in step {}, which was not applied; try a lower "
      "optimizer.lr, optimizer.clip_norm or a data.transform",
      server(0).progress.step + 1)};
}

const Progress& Coordinator::progress() const {
  const Progress* least = &server(0).progress;
  for (size_t i = 1; i < options_.servers; ++i) {
    if (server(i).progress.step < least->step) least = &server(i).progress;
  }
  return *least;
}

}  // namespace oarlock
