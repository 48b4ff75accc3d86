#pragma once

#include <deque>
#include <optional>

#include "common/protocol/messages.h"

namespace oarlock {

// The source's side of a resync. It offers the new replica a snapshot in a file, and keeps every
// later step until the replica has fetched it. A Server owns it while the plan names that server as
// a source, and calls it on its working thread.
class ResyncSource {
 public:
  // Past `most_bytes` of steps, `full` asks that training wait until all have been fetched.
  ResyncSource(const NodeId& target, uint64_t since, size_t most_bytes)
      : target_(target), since_(since), most_bytes_(most_bytes) {}

  uint64_t since() const { return since_; }
  bool full() const { return full_; }
  const std::optional<ResyncSnapshot>& snapshot() const { return resync_snapshot_; }

  // Call `begun` when the snapshot has been taken, and `written` when its save has ended.
  void begun(const SavedPart& part, const CommitDecision& previous) {
    resync_snapshot_ = {since_, part, previous};
  }
  void written(const SavedPart& part, Outbox& outbox);

  void record(Replay replay);
  void handle(const ResyncRequest& request, Outbox& outbox);
  // Sends the step that the replica waits for, if it has been recorded since the replica asked.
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
