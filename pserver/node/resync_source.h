#pragma once

#include <deque>
#include <optional>

#include "common/protocol/messages.h"

namespace oarlock {

// The source's side of a resync: a snapshot in a file, then every step since, until it is fetched.
class ResyncSource {
 public:
  // Past `most_bytes` of steps, `full` asks that training wait until all have been fetched.
  ResyncSource(const NodeId& target, uint64_t since, size_t most_bytes)
      : target_(target), since_(since), most_bytes_(most_bytes) {}

  uint64_t since() const { return since_; }
  bool full() const { return full_; }
  const std::optional<ResyncSnapshot>& snapshot() const { return resync_snapshot_; }

  // The snapshot has been taken, and then written.
  void begun(const SavedPart& part, const CommitDecision& previous) {
    resync_snapshot_ = {since_, part, previous};
  }
  void written(const SavedPart& part, Outbox& outbox);

  void record(Replay replay);
  void handle(const ResyncRequest& request, Outbox& outbox);
  // Sends the step that the follower waits for, if it has come since.
  void answer(Outbox& outbox);

 private:
  NodeId target_;
  uint64_t since_;
  size_t most_bytes_;
  std::optional<ResyncSnapshot> resync_snapshot_;
  bool written_ = false;
  std::deque<Replay> log_;
  size_t bytes_ = 0;
  bool full_ = false;
  std::optional<uint64_t> awaited_;
};

}  // namespace oarlock
