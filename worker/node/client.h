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
  double divisor = 0;  // Of each summed gradient. 0: the count of its own loss terms.
  uint64_t first_step = 0;
  Millis retry{1000};           // Between probes, while a request is unanswered.
  bool lockstep = false;        // Every worker takes part in every step (WorkerKind::kLockstep).
  bool dense_resident = false;  // Dense parameters stay on the GPU, so no message carries them.
  size_t slices = SIZE_MAX;     // How many slices a step's batch is cut into.
  bool async = false;
  uint32_t rank = 0;  // Spreads the workers' reads over the replicas of a shard.
  Rates rates;        // Those of the job file. The gradients of frozen tables are not sent.
};

// Pulled parameters that outlast the client's step. `view` points into the rest.
struct KeptParameters {
  ParameterView view;
  std::vector<Params> replies;
  Buffer<float> dense;
  std::vector<Buffer<float>> rows;
};

// A worker's side of the protocol with the shards, for one generation. It owns no socket, clock,
// thread or model: it says what it needs, and its driver supplies that, hands over replies and
// delivers the outbox. A Worker owns it, and only the thread that drives that Worker calls it.
//
// Ids for the next step are asked for as soon as this step's gradient is pushed, so that reading
// data overlaps the wait for the other workers. In asynchronous mode each plan names one slice
// instead, and the client pulls, pushes and waits for the next plan.
//
// At Plan::available the client pulls no ids. That commits the step before, and it then waits.
//
// Slices that the client has begun to compute stay its own until they are pushed, whatever the
// plans say. Another worker may compute them too, and whichever push is first counts.
class Client {
 public:
  enum class Need { kNothing, kIds, kGradient };

  explicit Client(ClientOptions options);

  Need need() const { return need_; }
  uint64_t step() const { return step_; }
  const Range& slices() const { return slices_; }
  uint64_t generation() const { return plan_.generation; }
  uint64_t task() const { return task_; }  // In asynchronous mode, the Plan::task at hand.

  // Answers Need::kIds. `ids` has, for each table, the distinct ids that slices() of step() look
  // up, in ascending order of their keys.
  void give_ids(std::vector<Array<Id>> ids, Outbox& outbox, Purpose purpose = Purpose::kTraining);
  // Tells every replica the ids that a later step will pull. They are ordered as for `give_ids`.
  void give_prefetch(uint64_t step, const std::vector<Array<Id>>& ids, Outbox& outbox) const;
  bool has_rows(uint64_t step) const { return step < plan_.available; }
  // Drops the pulled parameters and goes back to Need::kIds, for other ids of the same step.
  // Outside lockstep the shards may move on meanwhile, or the plan may change; the client then
  // drops the new ids too.
  void pull_again() { start(step_, previous_); }
  bool has_ids() const { return ids_.has_value(); }
  bool has_servers() const { return !peers_.empty() && !fault_; }
  // The commit decision of the step before step(), once it is known.
  const std::optional<CommitDecision>& previous() const { return previous_; }

  // The pulled parameters. Valid while the need is kGradient.
  const ParameterView& parameters() const { return parameters_; }
  // Hands them over, and takes the buffers that `kept` had. `parameters` is void from then on.
  void keep_parameters(KeptParameters& kept);
  // Sends a bucket of the whole model's dense gradient ahead of its push. Call it only while the
  // need is kGradient.
  void give_bucket(const GradientBucket& bucket, Outbox& outbox);
  // Answers kGradient with whole-model pushes that cover slices().
  void give_gradient(const std::vector<Push>& pushes, Outbox& outbox);

  // For the next commit decisions. Only in lockstep, where every worker sets the same.
  void set_clip_norm(double clip_norm) { options_.clip_norm = clip_norm; }

  // Adopts `plan` unless it is out of date. All plans given to a client must be of one generation.
  void follow(const Plan& plan);
  void handle(const NodeId& sender, Message message, Outbox& outbox);
  // Probes the servers whose replies are overdue.
  void tick(Millis now, Outbox& outbox);

  Progress progress() const;

 private:
  // One replica of a shard.
  struct Peer {
    NodeId node;
    size_t shard = 0;
    bool reads = false;  // Of a shard's replicas, the one that sends parameters.
    ShardRanges ranges;
    // The last gradient's pushes, kept for resending until their step is decided.
    std::vector<Push> pushes;
    std::optional<Prepared> prepared;
    std::optional<SliceAck> applied;  // In asynchronous mode, in place of `prepared`.
    std::optional<Pull> pull;         // The request for the parameters of step_, once it is sent.
    std::optional<Params> params;
    bool stopped = false;
    // `probes_` at the latest request. Earlier probes say nothing of it.
    uint64_t probes_before = 0;
  };

  bool lacks_rows() const { return !has_rows(step_); }
  void ask_for_ids();
  void drop_pulls();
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
  bool is_frozen(size_t table) const;
  void check_and_clip(const Push& whole);
  void assemble();
  void send_probes(Outbox& outbox);
  Progress activity() const;
  bool awaits(const Peer& peer) const;

  ClientOptions options_;
  Layout layout_;
  Plan plan_;
  std::vector<Peer> peers_;
  Need need_ = Need::kNothing;

  // The slices to compute: the current plan's or, while `at_work_`, possibly an earlier plan's.
  Range slices_;
  uint64_t task_ = 0;
  // True from getting a step's parameters until its push or, in asynchronous mode, until every
  // shard has acknowledged the push.
  bool at_work_ = false;

  uint64_t step_;                           // The step whose parameters are sought or held.
  std::optional<CommitDecision> previous_;  // The decision of step_ - 1, once known.
  // The commit decision of step_ - 2, for use while that of step_ - 1 is unknown. A new plan then
  // sends the client back to step_ - 1, which may lack the very slices that the plan assigns to it.
  CommitDecision earlier_;
  std::optional<std::vector<Array<Id>>> ids_;
  Purpose purpose_ = Purpose::kTraining;
  uint64_t request_ = 0;
  std::optional<Progress> fault_;  // Set once the client has given up, and says why.

  // Asynchronous mode only: the last gradient's clipping factor, and the latest Plan::task that
  // every shard has applied.
  double clip_ = 1;
  uint64_t finished_ = 0;

  // The slice range and offset of each bucket sent ahead, so that the pushes can leave it out.
  std::vector<GradientBucket> sent_buckets_;
  ParameterView parameters_;
  Buffer<float> dense_;  // `dense_` and `rows_` hold the replies of several shards, joined.
  std::vector<Buffer<float>> rows_;

  std::optional<Millis> probe_at_;
  uint64_t probes_ = 0;
  std::map<uint32_t, size_t> unanswered_;  // By rank, the probes sent since a server last spoke.
};

}  // namespace oarlock
