#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "common/core/buffer.h"
#include "common/protocol/messages.h"
#include "worker/graph/feed.h"

namespace oarlock {

struct ClientOptions {
  ParameterSpecs specs;
  double clip_norm = 0;
  double divisor = 0;  // As ShardOptions'.
  uint64_t first_step = 0;
  Millis retry{1000};           // Between probes, while a request is unanswered.
  bool lockstep = false;        // As ShardOptions::lockstep_workers.
  bool dense_resident = false;  // As Store::keep_dense_on.
  size_t slices = SIZE_MAX;     // Of a step.
  bool async = false;
  uint32_t rank = 0;  // Spreads the workers' reads over the replicas of a shard.
};

// A worker's side of the protocol. It owns no socket, clock, thread or model: it says what it
// needs, and its driver supplies that, hands over replies and delivers the outbox.
//
// Ids for the next step are asked for as soon as this step's gradient is pushed, so that reading
// data overlaps the wait for the other workers. In asynchronous mode each plan names one slice
// instead, and the client pulls, pushes and waits for the next plan.
//
// Slices that it has begun to compute stay its own until they are pushed, whatever the plans say.
// Another worker may compute them too, and whichever is first counts.
class Client {
 public:
  enum class Need { kNothing, kIds, kGradient };

  explicit Client(ClientOptions options);

  Need need() const { return need_; }
  uint64_t step() const { return step_; }
  const Range& slices() const { return slices_; }
  uint64_t task() const { return task_; }  // As Plan::task.

  // Answers kIds with those that slices() of step() look up, for each table.
  void give_ids(std::vector<Array<Id>> ids, Outbox& outbox, Purpose purpose = Purpose::kTraining);
  // Lets go of the parameters, and needs other ids for the same step. Outside lockstep the shards
  // may move on meanwhile, or a plan change; it then lets go of those ids too.
  void pull_again() { start(step_, previous_); }
  bool has_ids() const { return ids_.has_value(); }
  bool has_servers() const { return !peers_.empty() && !fault_; }
  // Of the step before step(), once it is known.
  const std::optional<CommitDecision>& previous() const { return previous_; }

  // Valid while the need is kGradient.
  const ParameterView& parameters() const { return parameters_; }
  // While the need is kGradient: a bucket of a whole-model push that is to come.
  void give_bucket(const GradientBucket& bucket, Outbox& outbox);
  // Answers kGradient with whole-model pushes that cover slices().
  void give_gradient(const std::vector<Push>& pushes, Outbox& outbox);

  // All plans must be of one generation.
  void follow(const Plan& plan);
  void handle(const NodeId& sender, Message message, Outbox& outbox);
  // Asks after what has gone unanswered for too long.
  void tick(Millis now, Outbox& outbox);

  Progress progress() const;

 private:
  // One replica of a shard.
  struct Peer {
    NodeId node;
    size_t shard = 0;
    bool reads = false;  // Of a shard's replicas, the one that sends parameters.
    ShardRanges ranges;
    std::vector<Push> pushes;  // Of step_ - 1, until its decision is known.
    std::optional<Prepared> prepared;
    std::optional<SliceAck> applied;  // In asynchronous mode, in place of `prepared`.
    std::optional<Pull> pull;         // Of step_.
    std::optional<Params> params;
    bool stopped = false;
    uint64_t probes_before = 0;  // Those sent before its latest request say nothing about that.
  };

  void find_peers();
  void go_back();
  void take_assignment();
  void start(uint64_t step, std::optional<CommitDecision> previous);
  void learn(const CommitDecision& decision, Outbox& outbox);
  void pull_if_able(Outbox& outbox);
  void on_params(Peer& peer, Params params);
  void on_prepared(Peer& peer, Prepared prepared, Outbox& outbox);
  void on_slice_ack(Peer& peer, const SliceAck& ack, Outbox& outbox);
  void on_stale_step(Peer& peer, const StaleStep& stale, Outbox& outbox);
  void on_probe(Peer& peer, const Probe& probe, Outbox& outbox);
  void judge(const Push& whole);
  void assemble();
  void send_probes(Outbox& outbox);
  Progress activity() const;
  bool awaits(const Peer& peer) const;

  ClientOptions options_;
  Layout layout_;
  Plan plan_;
  std::vector<Peer> peers_;
  Need need_ = Need::kNothing;

  // The plan's, but for as long as `at_work_` an earlier plan's.
  Range slices_;
  uint64_t task_ = 0;
  // From getting a step's parameters until its push or, in asynchronous mode, the push's answer.
  bool at_work_ = false;

  uint64_t step_;                           // Whose parameters are sought or held.
  std::optional<CommitDecision> previous_;  // Of step_ - 1, once known.
  // The decision of step_ - 2 while that of step_ - 1 is unknown. A new plan then means going back
  // one step, which may lack the very slices that the plan hands us.
  CommitDecision earlier_;
  std::optional<std::vector<Array<Id>>> ids_;
  Purpose purpose_ = Purpose::kTraining;
  uint64_t request_ = 0;
  std::optional<Progress> fault_;  // Why it has given up.

  // In asynchronous mode.
  double clip_ = 1;
  uint64_t finished_ = 0;

  std::vector<GradientBucket> ahead_;  // For each run, where its buckets have got to.
  ParameterView parameters_;
  Buffer<float> dense_;  // These two join the replies of several shards.
  std::vector<Buffer<float>> rows_;

  std::optional<Millis> probe_at_;
  uint64_t probes_ = 0;
  std::map<uint32_t, size_t> unanswered_;  // By rank, the probes since a server was last heard.
};

}  // namespace oarlock
