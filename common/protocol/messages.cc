#include "common/protocol/messages.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <new>
#include <tuple>

#include "common/core/error.h"
#include "common/core/storage/refusal.h"

namespace oarlock {

const char* to_string(Role role) {
  if (role == Role::kCoordinator) return "coordinator";
  return role == Role::kServer ? "pserver" : "worker";
}

std::string to_string(const NodeId& node) {
  return fmt::format("{} {}", to_string(node.role), node.rank);
}

Totals& Totals::operator+=(const Totals& other) {
  loss += other.loss;
  count += other.count;
  samples += other.samples;
  return *this;
}

std::vector<RowAge> oldest_kept(std::span<const Prepared> all_prepared) {
  std::vector<RowAge> kept;
  std::vector<RowAge> candidates;
  const size_t tables = all_prepared[0].surpluses.size();
  for (size_t t = 0; t < tables; ++t) {
    double rows = 0;  // Unlike an integer, it cannot overflow on a malformed message.
    candidates.clear();
    for (const Prepared& prepared : all_prepared) {
      if (prepared.surpluses.size() != tables) continue;
      const Surplus& surplus = prepared.surpluses[t];
      rows += static_cast<double>(surplus.rows);
      candidates.insert(candidates.end(), surplus.candidates.begin(), surplus.candidates.end());
    }
    if (rows <= 0) continue;
    kept.resize(tables);
    kept[t] = {UINT64_MAX, 0};
    if (rows >= static_cast<double>(candidates.size())) continue;
    const auto first_kept = candidates.begin() + static_cast<ptrdiff_t>(rows);
    std::nth_element(candidates.begin(), first_kept, candidates.end());
    kept[t] = *first_kept;
  }
  return kept;
}

CommitDecision decide_commit(std::span<const Prepared> all_prepared, double clip_norm,
                             double divisor) {
  CommitDecision decision;
  // Two running sums, so that the order of the terms is the same for any number of shards.
  double blocks = 0;
  double partitions = 0;
  for (const Prepared& prepared : all_prepared) {
    if (!prepared.finite) return {.apply = false, .stop = true};
    decision.save |= prepared.save;
    decision.stop |= prepared.stop;
    decision.publish |= prepared.publish;
    for (const double part : prepared.block_norms) blocks += part;
    for (const double part : prepared.partition_norms) partitions += part;
  }
  decision.oldest_kept = oldest_kept(all_prepared);
  if (all_prepared[0].count > 0) decision.loss = all_prepared[0].loss / all_prepared[0].count;
  if (clip_norm > 0 && all_prepared[0].count > 0) {
    const double norm =
        std::sqrt(blocks + partitions) / (divisor > 0 ? divisor : all_prepared[0].count);
    if (norm > clip_norm) decision.clip = clip_norm / norm;
  }
  return decision;
}

std::string describe(const Progress& progress) {
  const uint64_t step = progress.step + 1;  // To users, step 7 is the one that ends at step 7.
  const uint64_t subject = progress.subject;
  switch (progress.activity) {
    case Activity::kStarting:
      return "starting";
    case Activity::kStandingBy:
      return "standing by";
    case Activity::kComputing:
      return fmt::format("computing step {}", step);
    case Activity::kAwaitingParams:
      return fmt::format("waiting for pserver {} to send the parameters of step {}", subject, step);
    case Activity::kAwaitingPrepared:
      return fmt::format("waiting for pserver {} to complete step {}", subject, step);
    case Activity::kAwaitingSlice:
      return fmt::format("waiting for slice {} of step {}", subject, step);
    case Activity::kAwaitingDecision:
      return fmt::format("waiting for a worker to commit step {}", step);
    case Activity::kAwaitingWorker:
      return fmt::format("waiting for worker {} at step {}", subject, progress.step);
    case Activity::kSaving:
      return fmt::format("saving step {}", progress.step);
    case Activity::kRestoring:
      return fmt::format("restoring step {}", progress.step);
    case Activity::kResyncing:
      return fmt::format("being resynced from pserver {}", subject);
    case Activity::kHeld:
      return fmt::format("waiting at step {} for a replica or an evaluation to catch up",
                         progress.step);
    case Activity::kDiverged:
      return fmt::format("waiting, as pserver {} differs from its replica", subject);
    case Activity::kLeft:
      return fmt::format("out of its loop at step {}", progress.step);
    case Activity::kStopped:
    case Activity::kNotFinite:
      break;
  }
  return fmt::format("stopped at step {}", progress.step);
}

std::string describe_full(size_t bytes, const SpillProgress& spill) {
  if (!spill.problem.empty())
    return spill.problem + "; make room there, or name another folder in cluster.spill";
  const bool spills = spill.disk_bytes > 0;
  const double megabytes = static_cast<double>(bytes - spill.movable_bytes) / 1e6;
  return fmt::format(
      "{} {:.{}f} MB, and another step could pass its memory limit; raise cluster.server_memory, {}"
      "add servers, or bound the tables with tables.max_rows, tables.evict_after_steps or "
      "tables.min_count",
      spills ? "its dense parameters and the index of its spilled rows take"
             : "its parameters take",
      megabytes, megabytes < 0.1 ? 3 : 1, spills ? "" : "set cluster.spill, ");
}

Failure current_failure() {
  try {
    throw;
  } catch (const InputError& error) {
    return {error.what(), true};
  } catch (const StoreRefused& error) {
    return {error.what(), true};
  } catch (const std::bad_alloc&) {
    return {"out of memory"};
  } catch (const std::exception& error) {
    return {error.what()};
  }
}

bool is_urgent(const Heartbeat& before, const Heartbeat& now) {
  const auto gist = [](const Heartbeat& beat) {
    const Progress& p = beat.progress;
    const bool routine = p.activity > Activity::kStarting && p.activity <= Activity::kSaving;
    const bool has_delta =
        !beat.deltas.empty() && beat.deltas.back().state != DeltaPart::State::kUnderWay;
    return std::tuple(routine ? Activity::kComputing : p.activity, p.server.since,
                      p.server.snapshot, p.worker.finished, p.server.full,
                      p.server.halted.has_value(), p.worker.unreached.size(), p.token,
                      beat.saved.size(), beat.failure.has_value(), has_delta,
                      p.server.late_slices.size());
  };
  return gist(before) != gist(now);
}

}  // namespace oarlock
