#include "launch/monitor/job_stats.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace oarlock {
namespace {

constexpr Millis kWindow{3000};
constexpr Millis kSampleEvery{200};
constexpr Millis kLeastEvidence{1000};
// A straggler costs the others at least this share of their time.
constexpr double kLeastCost = 0.3;
// A node that is blamed for being busy must work at least this many times as long as its peers.
constexpr double kLeastRatio = 1.5;

double as_seconds(Millis time) { return std::chrono::duration<double>(time).count(); }

double total_seconds(const Usage& usage) {
  return std::accumulate(usage.seconds.begin(), usage.seconds.end(), 0.0);
}

Usage usage_between(const Usage& first, Usage last) {
  for (size_t i = 0; i < last.seconds.size(); ++i) last.seconds[i] -= first.seconds[i];
  last.samples -= first.samples;
  last.sent_bytes -= first.sent_bytes;
  last.received_bytes -= first.received_bytes;
  return last;
}

// A worker's pull is mostly a wait for the servers.
double busy_share(Role role, const Usage& usage) {
  const double idle =
      usage.seconds[Usage::kWaiting] + (role == Role::kWorker ? usage.seconds[Usage::kPull] : 0);
  return 1 - idle / total_seconds(usage);
}

bool is_at_work(const Member& member) {
  const Activity activity = member.progress().activity;
  return member.heard && !member.ended && activity > Activity::kStandingBy &&
         activity < Activity::kLeft;
}

bool awaits_workers(const Progress& progress) {
  return progress.activity == Activity::kAwaitingSlice ||
         progress.activity == Activity::kAwaitingWorker;
}

// The worker whose gradient alone a server lacks. Heartbeats leave at different moments, so they
// agree on the step only while it drags on.
std::optional<NodeId> last_to_push(const Membership& membership) {
  std::optional<uint64_t> step;
  for (const auto& [node, member] : membership.members()) {
    if (node.role == Role::kServer && awaits_workers(member.progress()))
      step = std::max(step.value_or(0), member.progress().step);
  }
  std::vector<NodeId> late;
  size_t pushed = 0;
  for (const auto& [node, member] : membership.members()) {
    if (node.role != Role::kWorker || !is_at_work(member)) continue;
    const Progress& progress = member.progress();
    if (progress.activity == Activity::kAwaitingPrepared && progress.step == step) {
      ++pushed;
    } else {
      late.push_back(node);
    }
  }
  return pushed > 0 && late.size() == 1 ? std::optional(late[0]) : std::nullopt;
}

// The server that every worker has been waiting for since its heartbeat before the last, while the
// other servers have done their part.
std::optional<NodeId> last_to_answer(const Membership& membership) {
  const Progress* wait = nullptr;
  for (const auto& [node, member] : membership.members()) {
    if (node.role != Role::kWorker || !is_at_work(member)) continue;
    const Progress& progress = member.progress();
    const bool waits = progress.activity == Activity::kAwaitingParams ||
                       progress.activity == Activity::kAwaitingPrepared;
    if (!waits || member.changed == member.heard ||
        (wait != nullptr && (wait->subject != progress.subject || wait->step != progress.step))) {
      return std::nullopt;
    }
    wait = &progress;
  }
  if (wait == nullptr) return std::nullopt;
  const NodeId server{Role::kServer, static_cast<uint32_t>(wait->subject)};
  for (const auto& [node, member] : membership.members()) {
    if (node.role != Role::kServer || node == server || !is_at_work(member)) continue;
    const Progress& progress = member.progress();
    const bool ahead = wait->activity == Activity::kAwaitingPrepared
                           ? progress.activity == Activity::kAwaitingDecision
                           : progress.step == wait->step;
    if (!ahead) return std::nullopt;
  }
  return server;
}

}  // namespace

JobStats::Track& JobStats::record(const NodeId& node, uint64_t incarnation, Sample sample,
                                  bool done) {
  Track& track = tracks_[node];
  if (track.samples.empty() || track.incarnation != incarnation) {
    // A new process starts from zero, so even a job that is over within a tick has statistics.
    const Sample start{last_time_.value_or(sample.time), last_step_.value_or(0)};
    track = {incarnation, {start, start}};
  }
  if (std::exchange(track.done, done) && done) return track;
  std::deque<Sample>& samples = track.samples;
  sample.holding += samples.back().holding;
  if (samples.back().time - samples[samples.size() - 2].time < kSampleEvery) samples.pop_back();
  samples.push_back(sample);
  while (sample.time - samples[1].time >= kWindow) samples.pop_front();
  return track;
}

void JobStats::update(const Coordinator& coordinator, const Usage& own, Millis now,
                      Status& status) {
  const Membership& membership = coordinator.membership();
  if (!last_step_) last_step_ = coordinator.plan().first_step;
  std::erase_if(tracks_, [&](const auto& entry) {
    return entry.first.role != Role::kCoordinator && !membership.members().contains(entry.first);
  });
  std::optional<NodeId> holder = last_to_push(membership);
  if (!holder) holder = last_to_answer(membership);
  // A pause of this process is nobody's fault.
  const Millis tick = std::min(now - last_time_.value_or(now), kSampleEvery);
  const bool trained = coordinator.dismissed() || (status.steps > 0 && status.step >= status.steps);

  for (NodeStatus& shown : status.nodes) {
    const NodeId node = shown.id();
    const Member* member = node.role == Role::kCoordinator ? nullptr : &membership.at(node);
    const Usage& usage = member != nullptr ? member->heartbeat.usage : own;
    const Progress& progress = member != nullptr ? member->progress() : coordinator.progress();
    const bool done =
        progress.activity >= Activity::kLeft || (status.steps > 0 && progress.step >= status.steps);
    const Track& track =
        record(node, member != nullptr ? member->incarnation : 0,
               {now, progress.step, usage, holder == node ? tick : Millis(0)}, done);
    const Sample& first = track.samples.front();
    const Sample& last = track.samples.back();
    const Usage recent = usage_between(first.usage, last.usage);
    shown.show(usage);
    // Use the node's own clock if it has worked, since heartbeats take their time to come.
    const double measured = total_seconds(recent);
    const double seconds = measured > 0 ? measured : as_seconds(last.time - first.time);
    if (seconds <= 0) continue;
    shown.samples_per_second = static_cast<double>(recent.samples) / seconds;
    shown.sent_bytes_per_second = static_cast<double>(recent.sent_bytes) / seconds;
    shown.received_bytes_per_second = static_cast<double>(recent.received_bytes) / seconds;
    if (measured <= 0) continue;
    if (last.step > first.step)
      shown.step_seconds = seconds / static_cast<double>(last.step - first.step);
    for (size_t i = 0; i < recent.seconds.size(); ++i) shown.time[i] = recent.seconds[i] / seconds;
  }
  last_time_ = now;
  last_step_ = status.step;

  // Each server applies every sample.
  status.samples_per_second = 0;
  for (const NodeStatus& shown : status.nodes) {
    if (shown.id().role == Role::kServer)
      status.samples_per_second = std::max(status.samples_per_second, shown.samples_per_second);
  }
  if (trained) return;
  std::optional<Suspect> found = silent(coordinator);
  if (!found) {
    found = slowest(Role::kServer, membership);
    const std::optional<Suspect> worker =
        mode_.unbounded ? std::nullopt : slowest(Role::kWorker, membership);
    if (worker && (!found || worker->weight > found->weight)) found = worker;
  }
  status.straggler = found ? to_string(found->node) : "";
  status.straggler_reason = found ? found->reason : "";
}

std::optional<JobStats::Suspect> JobStats::silent(const Coordinator& coordinator) const {
  const Membership::Members& members = coordinator.membership().members();
  // Silence is measured against the other nodes' heartbeats, so it needs no deadline, and a slow
  // coordinator blames nobody.
  Millis latest{0};
  for (const auto& [node, member] : members)
    latest = std::max(latest, member.heard.value_or(Millis(0)));
  const Millis limit = kLeastEvidence + Millis(5) * static_cast<int64_t>(members.size());
  const Progress& job = coordinator.progress();
  std::optional<Suspect> found;
  for (const auto& [node, member] : members) {
    // In asynchronous mode a worker stands by between any two slices.
    const bool between = mode_.async && member.progress().activity == Activity::kStandingBy;
    if (!is_at_work(member) && !between) continue;
    // In lockstep a script is silent once its executor has gone, and may never be missed.
    const bool missed = !mode_.lockstep || node.role == Role::kServer ||
                        (job.activity == Activity::kAwaitingWorker && job.subject == node.rank);
    const Millis silence = coordinator.silence(member).value_or(
        latest - *member.heard > limit ? latest - *member.heard : Millis(0));
    const double seconds = as_seconds(silence);
    if (missed && seconds > (found ? found->weight : 0))
      found = {node, seconds, fmt::format("silent for {:.0f} s", seconds)};
  }
  return found;
}

std::optional<JobStats::Suspect> JobStats::slowest(Role role, const Membership& membership) const {
  struct Peer {
    NodeId node;
    double busy;
    double holding;
  };
  std::vector<Peer> peers;
  for (const auto& [node, track] : tracks_) {
    const Sample& first = track.samples.front();
    const Sample& last = track.samples.back();
    const Usage recent = usage_between(first.usage, last.usage);
    if (node.role != role || last.time - first.time < kLeastEvidence ||
        total_seconds(recent) <= 0 || (recent.samples == 0 && !is_at_work(membership.at(node)))) {
      continue;
    }
    peers.push_back(
        {node, busy_share(role, recent),
         as_seconds(last.holding - first.holding) / as_seconds(last.time - first.time)});
  }
  // The only one of its role is no slower than any other.
  if (peers.size() < 2) return std::nullopt;
  const Peer holder = *std::ranges::max_element(peers, {}, &Peer::holding);
  if (holder.holding >= kLeastCost) {
    return Suspect{
        holder.node, holder.holding,
        fmt::format("the job waits for it alone {:.0f}% of the time", 100 * holder.holding)};
  }
  std::ranges::sort(peers, {}, &Peer::busy);
  const Peer& busiest = peers.back();
  const double usual = peers[(peers.size() - 1) / 2].busy;
  if (busiest.busy - usual < kLeastCost || busiest.busy < kLeastRatio * usual) return std::nullopt;
  return Suspect{busiest.node, busiest.busy - usual,
                 fmt::format("busy {:.0f}% of the time, and the other {}s {:.0f}%",
                             100 * busiest.busy, to_string(role), 100 * usual)};
}

}  // namespace oarlock
