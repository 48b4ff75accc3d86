#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "pserver/shard/gradient_buckets.h"
#include "pserver/shard/late_slices.h"
#include "pserver/shard/lockstep_barrier.h"
#include "pserver/shard/score_window.h"
#include "pserver/shard/shard_base.h"

namespace oarlock {

// A server's side of the synchronous protocol, for one replica of one shard. A Server owns it, and
// calls it on its working thread.
//
// The commit rule: step s is applied only on a commit decision, and a decision exists only once
// every replica of every shard is Prepared. So if any has advanced, all hold the whole gradient;
// and if none has, all can still serve step s to another worker.
class Shard final : public ShardBase {
 public:
  Shard(ShardOptions options, Store& store, ThreadPool& pool);

  // Throws InputError if workers in lockstep disagree on what to do.
  void handle(const NodeId& sender, Message message, Outbox& outbox) override;
  void follow(const Plan& plan);
  void stop_at(uint64_t step, const CommitDecision& decision) override;
  Progress progress() const override;
  // Tells the time, as LateSlices::note asks. It is used only for the report.
  void tick(Millis now);
  const CommitDecision& previous() const { return previous_; }

  // While true the store does not change. The Server takes a snapshot, and calls `saved`.
  bool wants_save() const { return wants_save_; }
  void saved(Outbox& outbox);

  // While true the store does not change either. The Server then calls `take_delta`.
  bool wants_delta() const;
  Delta take_delta();

  // For the source of a resync: `record` is called with each step as it is applied.
  void set_record(std::function<void(Replay)> record) { record_ = std::move(record); }
  // While held, the shard completes no further step.
  void hold(bool held, Outbox& outbox);

  // For a replica that is being resynced: applies `replay` if it is for the shard's current step.
  void replay(Replay replay, Outbox& outbox);
  // Whether a worker's message would be dropped only because the shard has not got so far.
  bool is_early(const Message& message) const;

  // The command that every worker has given. The driver must execute it, and then call
  // `acknowledge_command`.
  std::optional<Command> due_command() const;
  void acknowledge_command(const CommandAck& ack, Outbox& outbox) {
    barrier_->acknowledge(ack, outbox);
  }
  // The driver has put another model in the store. Steps on the wire count on regardless.
  void restored(uint64_t model_step, uint64_t samples);

 private:
  void finish();
  bool awaits_last_step() const { return finished_after_ && !previous_.stop; }
  bool fits(const Pull& pull) const;
  bool fits(const Push& push) const;
  bool fits(const GradientBucket& bucket) const;
  void on_pull(const NodeId& sender, Pull pull, Outbox& outbox);
  void on_push(const NodeId& sender, Push push, Outbox& outbox);
  void complete_if_able(Outbox& outbox);
  bool is_delta_due() const;
  void commit(const CommitDecision& decision);
  void answer(const NodeId& sender, const Pull& pull, Outbox& outbox);
  bool alone() const { return store_.options().shards == 1 && !options_.replicated && !lockstep(); }
  bool lockstep() const { return barrier_.has_value(); }

  GradientBuckets buckets_;
  CommitDecision previous_;           // The commit decision of step_ - 1.
  std::optional<Prepared> prepared_;  // Set once step_ is complete.
  std::set<NodeId> awaiting_prepared_;
  std::map<NodeId, Pull> early_pulls_;  // Pulls for step_ + 1; only a lone shard gets them.

  std::optional<LockstepBarrier> barrier_;
  std::optional<CommitDecision> finished_after_;  // `previous_`, when Directive::kFinish came.

  Plan plan_;
  uint64_t last_save_;
  bool wants_save_ = false;
  std::function<void(Replay)> record_;
  bool held_ = false;
  uint64_t model_step_;
  uint64_t last_delta_;
  std::optional<ScoreWindow> window_;
  LateSlices late_;
};

}  // namespace oarlock
