#include "launch/coordinator/copies.h"

#include <algorithm>
#include <functional>
#include <set>

namespace oarlock {

using State = Copy::State;

Copies::Copies(Plan& plan, const Roster& roster, size_t shards)
    : plan_(plan), roster_(roster), joining_(shards * plan.replicas) {
  plan_.servers.assign(joining_.size(), {});
  plan_.started = false;
}

Range Copies::siblings(size_t rank) const {
  const size_t first = rank / plan_.replicas * plan_.replicas;
  return {first, first + plan_.replicas};
}

const Heartbeat* Copies::report(size_t rank) const {
  const Heartbeat& heartbeat = roster_.server(rank).heartbeat;
  const Copy& copy = plan_.servers[rank];
  return copy.state != State::kAbsent && heartbeat.progress.since == copy.since ? &heartbeat
                                                                                : nullptr;
}

std::vector<const Heartbeat*> Copies::full_reports() const {
  std::vector<const Heartbeat*> reports;
  for (size_t rank = 0; rank < plan_.servers.size(); ++rank) {
    if (plan_.servers[rank].state == State::kFull && report(rank)) reports.push_back(report(rank));
  }
  return reports;
}

std::vector<size_t> Copies::other_full_copies(size_t rank) const {
  std::vector<size_t> ranks;
  for (size_t other = siblings(rank).first; other < siblings(rank).end; ++other) {
    if (other != rank && plan_.servers[other].state == State::kFull) ranks.push_back(other);
  }
  return ranks;
}

bool Copies::ready(size_t rank) const {
  const Heartbeat* heartbeat = report(rank);
  return heartbeat != nullptr && !heartbeat->failure &&
         heartbeat->progress.activity != Activity::kRestoring &&
         heartbeat->progress.activity != Activity::kRefilling;
}

bool Copies::all_ready() const {
  for (size_t rank = 0; rank < plan_.servers.size(); ++rank) {
    if (!ready(rank)) return false;
  }
  return true;
}

void Copies::assign(size_t rank, State state, size_t source) {
  const Member& member = roster_.server(rank);
  plan_.servers[rank] = {state, member.heartbeat.endpoint, member.incarnation, plan_.version + 1,
                         static_cast<uint32_t>(source)};
  joining_[rank] = {};
}

bool Copies::drop(size_t rank) {
  const bool needed = plan_.started && plan_.servers[rank].state == State::kFull;
  if (needed && other_full_copies(rank).empty()) return false;
  plan_.servers[rank] = {};
  for (size_t other = siblings(rank).first; other < siblings(rank).end; ++other) {
    Copy& copy = plan_.servers[other];
    if (copy.state != State::kFull && copy.source == rank) copy = {};
  }
  return true;
}

// Returns whether the copy has become full.
bool Copies::advance_refill(size_t rank) {
  Copy& copy = plan_.servers[rank];
  Joining& joining = joining_[rank];
  if (!ready(rank)) return false;
  if (copy.state == State::kFilling) {
    copy.state = State::kJoining;
    plan_.fence = joining.version = plan_.version + 1;
    return false;
  }
  // Once the source turns away workers that leave this copy out, no later step can do without it.
  const Progress& source = roster_.server(copy.source).progress();
  if (!joining.fenced_at && source.stamp.fence >= joining.version) joining.fenced_at = source.step;
  const Progress& own = report(rank)->progress;
  if (!joining.fenced_at || own.stamp.fence < joining.version || own.step <= *joining.fenced_at) {
    return false;
  }
  copy.state = State::kFull;
  joining.full_from = own.step;
  return true;
}

std::vector<size_t> Copies::advance(Millis now, Millis suspect) {
  std::vector<size_t> filled;
  for (size_t rank = 0; rank < plan_.servers.size(); ++rank) {
    const Member& member = roster_.server(rank);
    const State state = plan_.servers[rank].state;
    const bool listens = !member.heartbeat.endpoint.empty() &&
                         (suspect.count() == 0 || now - *member.heard <= suspect);
    if (!plan_.started) {
      if (state == State::kAbsent && listens) assign(rank, State::kFull, rank);
    } else if (plan_.stop) {
      if (state != State::kFull) drop(rank);  // The last checkpoint must not wait for a refill.
    } else if (state == State::kAbsent) {
      // A source feeds one copy at a time.
      const auto first = plan_.servers.begin() + static_cast<ptrdiff_t>(siblings(rank).first);
      const bool busy = std::any_of(first, first + static_cast<ptrdiff_t>(plan_.replicas),
                                    std::mem_fn(&Copy::refills));
      if (listens && !busy) assign(rank, State::kFilling, other_full_copies(rank).front());
    } else if (state != State::kFull && advance_refill(rank)) {
      filled.push_back(rank);
    }
  }
  return filled;
}

std::optional<Copies::Gathered> Copies::gather(uint64_t step) const {
  Gathered gathered;
  for (size_t rank = 0; rank < plan_.servers.size(); ++rank) {
    if (plan_.servers[rank].state != State::kFull) continue;
    const std::vector<SavedPart>& saved = roster_.server(rank).heartbeat.saved;
    const auto part = std::ranges::find(saved, step, &SavedPart::step);
    if (part == saved.end() || !part->error.empty()) {
      if (step > joining_[rank].full_from) return std::nullopt;
    } else if (gathered.parts.size() == rank / plan_.replicas) {
      gathered.parts.push_back(*part);
    } else if (gathered.parts.size() < rank / plan_.replicas) {
      return std::nullopt;
    } else if (part->checksum != gathered.parts.back().checksum) {
      gathered.diverged = rank;
    }
  }
  if (gathered.parts.size() < plan_.shards()) return std::nullopt;
  return gathered;
}

std::optional<Copies::Gathered> Copies::gather() const {
  std::set<uint64_t> steps;
  for (size_t rank = 0; rank < plan_.replicas; ++rank) {
    for (const SavedPart& part : roster_.server(rank).heartbeat.saved) steps.insert(part.step);
  }
  for (auto step = steps.upper_bound(plan_.acknowledged); step != steps.end(); ++step) {
    if (auto gathered = gather(*step)) return gathered;
  }
  return std::nullopt;
}

}  // namespace oarlock
