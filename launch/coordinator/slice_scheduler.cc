#include "launch/coordinator/slice_scheduler.h"

#include <fmt/core.h>

#include <algorithm>

namespace oarlock {
namespace {

// A worker lags once it has computed for this many times what its slices usually take.
constexpr double kLagging = 4;
// A worker is slow if a slice takes it more than kSlow times the usual time, and more than
// kLeastSlowPace milliseconds.
constexpr double kSlow = 2;
constexpr double kLeastSlowPace = 5;
constexpr int kMostLagsCounted = 20;
// A worker is cut off once a server has not answered it for the time of so many steps.
constexpr int kStepsUntilCut = 2;
// A race hides whether its worker is still late, so it ends after a while, and may begin again.
constexpr Millis kLongestRace{10'000};
// Until then a spare is not taken from its race for another, nor is a server's report of the
// slice still from before the race.
constexpr Millis kShortestRace{1000};

// The lower median of the paces that are known, or 0.
double usual_pace(const Membership& membership) {
  std::vector<double> paces;
  for (const auto& [node, member] : membership.members()) {
    if (member.progress().worker.pace > 0) paces.push_back(member.progress().worker.pace);
  }
  if (paces.empty()) return 0;
  const auto middle = paces.begin() + static_cast<ptrdiff_t>((paces.size() - 1) / 2);
  std::nth_element(paces.begin(), middle, paces.end());
  return *middle;
}

}  // namespace

SliceScheduler::SliceScheduler(const CoordinatorOptions& options, uint64_t first_step)
    : options_(options),
      step_(first_step),
      last_task_(first_step * options.slices),
      pause_at_(next_period(first_step)) {}

SliceAssignment SliceScheduler::assignment(const NodeId& worker) const {
  const auto found = assignments_.find(worker);
  return found != assignments_.end() ? found->second : SliceAssignment();
}

void SliceScheduler::note_step(uint64_t step, Millis now) {
  if (!step_began_) step_began_ = now;
  if (step <= step_) return;
  step_time_ = (now - *step_began_) / static_cast<int64_t>(step - step_);
  step_began_ = now;
  step_ = step;
  std::erase_if(lags_, [](const auto& entry) { return !entry.second.now; });
  for (auto& [incarnation, record] : lags_) record.before = 0;
}

// A step that is slow for everyone must not pass among the workers for ever, so a worker that has
// lagged and come back gets twice the time.
bool SliceScheduler::lags(const Member& member, double pace, Millis now) {
  const auto found = lags_.find(member.incarnation);
  const Lags record = found != lags_.end() ? found->second : Lags();
  const int64_t factor = int64_t{1} << std::min(record.before, kMostLagsCounted);
  const Millis patience = options_.deadlines.suspect * factor;
  // Whether it still has its slices must not matter, or it would lose and regain them by turns.
  const auto expected = kLagging * pace * static_cast<double>(options_.async ? 1 : options_.slices);
  const Millis busy = now - member.changed;
  const bool lagging =
      member.progress().activity == Activity::kComputing
          ? pace > 0 && busy > patience && static_cast<double>(busy.count()) > expected
          : now - member.worked > patience;
  if (lagging != record.now)
    lags_[member.incarnation] = {lagging, record.before + (lagging ? 0 : 1)};
  return lagging;
}

bool SliceScheduler::is_cut(const Member& worker, Millis now) const {
  const Deadlines& deadlines = options_.deadlines;
  if (!worker.cut || deadlines.suspect.count() == 0) return false;
  // A probe waits behind the worker's push, which on a slow link takes much of a step.
  Millis usual = step_time_ ? *step_time_ * kStepsUntilCut : deadlines.heartbeat;
  if (deadlines.stall.count() > 0) usual = std::min(usual, deadlines.stall / 2);
  return cut_.contains(worker.incarnation) ||
         now - *worker.cut > std::max(deadlines.suspect, usual);
}

std::vector<NodeId> SliceScheduler::usable(const Membership& membership, uint64_t generation,
                                           Millis now) {
  const Millis suspect = options_.deadlines.suspect;
  const double pace = usual_pace(membership);
  std::vector<NodeId> workers;
  std::set<uint64_t> cut;
  for (const auto& [node, member] : membership.members()) {
    const Progress& progress = member.progress();
    if (node.role != Role::kWorker || progress.activity == Activity::kStarting ||
        progress.token.generation != generation) {
      continue;
    }
    if (is_cut(member, now)) {
      cut.insert(member.incarnation);
    } else if (suspect.count() == 0 ||
               (now - *member.heard <= suspect && !lags(member, pace, now))) {
      workers.push_back(node);
    }
  }
  cut_ = std::move(cut);
  return workers;
}

// Puts the workers that have long been slow last, where they stand by if there are workers to
// spare.
void SliceScheduler::bench_slow(const Membership& membership, std::vector<NodeId>& workers,
                                Millis now) {
  const double limit = std::max(kSlow * usual_pace(membership), kLeastSlowPace);
  std::map<uint64_t, Millis> slow;
  for (const NodeId& node : workers) {
    const Member& member = membership.at(node);
    if (member.progress().worker.pace <= limit) continue;
    slow[member.incarnation] = slow_since_.try_emplace(member.incarnation, now).first->second;
  }
  slow_since_ = std::move(slow);
  std::stable_partition(workers.begin(), workers.end(), [&](const NodeId& node) {
    const auto found = slow_since_.find(membership.at(node).incarnation);
    return found == slow_since_.end() || now - found->second <= options_.deadlines.suspect;
  });
}

std::map<NodeId, SliceAssignment> SliceScheduler::assign_slices(const Membership& membership,
                                                                std::vector<NodeId> workers,
                                                                Millis now) {
  const size_t all = membership.count(Role::kWorker);
  const size_t busy = std::min(options_.slices, without_spares(all, options_.spares));
  std::vector<NodeId> spares;
  if (workers.size() > busy) {
    if (options_.deadlines.suspect.count() > 0) bench_slow(membership, workers, now);
    spares.assign(workers.begin() + static_cast<ptrdiff_t>(busy), workers.end());
    workers.resize(busy);
    std::sort(workers.begin(), workers.end());
  }
  // If all workers are in doubt, it is likelier that the machine is slow than that they have
  // failed.
  if (workers.empty()) return assignments_;
  std::map<NodeId, SliceAssignment> assignments;
  for (size_t i = 0; i < workers.size(); ++i) {
    assignments[workers[i]] = {even_part(options_.slices, workers.size(), i)};
  }
  race(membership, spares, assignments, now);
  return assignments;
}

// Gives spares the slices of the workers that the servers keep waiting for. The first push counts.
void SliceScheduler::race(const Membership& membership, const std::vector<NodeId>& spares,
                          std::map<NodeId, SliceAssignment>& assignments, Millis now) {
  std::erase_if(races_, [&](const auto& entry) {
    const auto& [spare, each] = entry;
    return now - each.began > kLongestRace || !assignments.contains(each.rival) ||
           std::ranges::count(spares, spare) == 0;
  });
  if (spares.empty()) return;
  std::set<size_t> late;
  for (const auto& [node, member] : membership.members()) {
    const std::vector<uint32_t>& slices = member.progress().server.late_slices;
    if (node.role == Role::kServer && now - member.heard.value_or(now) < kShortestRace)
      late.insert(slices.begin(), slices.end());
  }
  const auto busy_since = [&](const NodeId& spare) {
    return races_.contains(spare) ? races_.at(spare).began : Millis::min();
  };
  for (const auto& [worker, assignment] : assignments) {
    const auto slice = late.lower_bound(assignment.slices.first);
    const auto rival_of = [](const auto& entry) { return entry.second.rival; };
    if (slice == late.end() || *slice >= assignment.slices.end ||
        std::ranges::count(races_, worker, rival_of) > 0) {
      continue;
    }
    const NodeId spare = std::ranges::min(spares, {}, busy_since);
    if (busy_since(spare) > now - kShortestRace) break;
    races_[spare] = {worker, now};
    if (raced_.insert(worker).second) {
      events_.push_back(fmt::format("{} holds steps up; {} computes its slices too",
                                    to_string(worker), to_string(spare)));
    }
  }
  for (const auto& [spare, each] : races_) assignments[spare] = assignments.at(each.rival);
}

std::map<NodeId, SliceAssignment> SliceScheduler::assign_tasks(const Membership& membership,
                                                               const std::vector<NodeId>& workers,
                                                               uint64_t generation) {
  for (const auto& [node, member] : membership.members()) {
    if (member.progress().token.generation == generation)
      open_.erase(member.progress().worker.finished);
  }
  std::map<NodeId, SliceAssignment> assignments;
  std::set<uint64_t> unheld = open_;
  for (const NodeId& node : workers) {
    if (unheld.erase(assignment(node).task) > 0) assignments[node] = assignment(node);
  }
  for (const NodeId& node : workers) {
    if (assignments.contains(node)) continue;
    if (unheld.empty()) {
      // A slice of step s reads every gradient of the steps before s - staleness.
      const uint64_t step = step_of(last_task_ + 1);
      const uint64_t oldest = open_.empty() ? step : step_of(*open_.begin());
      if (step >= pause_at_ || step - oldest > options_.staleness.value_or(UINT64_MAX)) break;
      unheld.insert(*open_.insert(++last_task_).first);
    }
    const uint64_t task = unheld.extract(unheld.begin()).value();
    const size_t slice = (task - 1) % options_.slices;
    assignments[node] = {{slice, slice + 1}, task};
  }
  return assignments;
}

std::vector<NodeId> SliceScheduler::assign(const Membership& membership, uint64_t generation,
                                           uint64_t step, Millis now) {
  note_step(step, now);
  std::vector<NodeId> workers = usable(membership, generation, now);
  std::map<NodeId, SliceAssignment> assignments =
      options_.async ? assign_tasks(membership, workers, generation)
                     : assign_slices(membership, std::move(workers), now);
  assignments.swap(assignments_);
  std::vector<NodeId> changed;
  for (const auto& [node, member] : membership.members()) {
    if (node.role == Role::kWorker && assignments[node] != assignment(node))
      changed.push_back(node);
  }
  return changed;
}

uint64_t SliceScheduler::next_period(uint64_t after) const {
  uint64_t next = options_.steps;
  for (const uint64_t period : options_.save_periods) {
    next = std::min(next, (after / period + 1) * period);
  }
  return next;
}

void SliceScheduler::pause_soon() {
  if (!paused_at()) pause_at_ = std::min(pause_at_, step_of(last_task_ + 1) + 1);
}

std::optional<uint64_t> SliceScheduler::paused_at() const {
  if (!open_.empty() || step_of(last_task_ + 1) < pause_at_) return std::nullopt;
  return pause_at_;
}

void SliceScheduler::resume() { pause_at_ = next_period(pause_at_); }

}  // namespace oarlock
