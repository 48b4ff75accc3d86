#include "worker/node/client.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/core/check.h"
#include "common/core/vector_math.h"

namespace oarlock {
namespace {

// The servers that workers talk to.
std::vector<Replica> serving(const Plan& plan) {
  std::vector<Replica> replicas;
  for (const Replica& replica : plan.servers) {
    if (plan.started && replica.serves())
      replicas.push_back({.incarnation = replica.incarnation, .since = replica.since});
  }
  return replicas;
}

// Whether every peer has its `reply`. Replies tend to come in the order of the requests, so the
// search begins at the peer that answered last. From the front, each search would pass all the
// peers that have answered already.
template <typename Peer, typename Reply>
bool all_have(const std::vector<Peer>& peers, const Peer& latest,
              std::optional<Reply> Peer::*reply) {
  const auto has = [&](const Peer& peer) { return (peer.*reply).has_value(); };
  const auto from = peers.begin() + (&latest - peers.data());
  return std::all_of(from, peers.end(), has) && std::all_of(peers.begin(), from, has);
}

// Each table's ids that lie in `partitions`.
std::vector<Array<Id>> share_of(const std::vector<Array<Id>>& all, const Range& partitions) {
  std::vector<Array<Id>> share;
  share.reserve(all.size());
  for (const Array<Id>& ids : all) {
    const Range part = partitions.size() > 0 ? ids_in(ids, partitions) : Range();
    share.push_back(ids.slice(part.first, part.size()));
  }
  return share;
}

// Takes a server's rank and its unanswered probes. A second probe goes out only after the first has
// been unanswered for `retry`.
bool is_unreached(const std::pair<const uint32_t, size_t>& server) { return server.second > 1; }

}  // namespace

Client::Client(ClientOptions options)
    : options_(std::move(options)),
      layout_(options_.dense_resident ? std::span<const DenseSpec>() : options_.specs.dense),
      step_(options_.first_step),
      previous_(CommitDecision()),
      rows_(options_.specs.tables.size()) {
  parameters_.tables.resize(options_.specs.tables.size());
}

void Client::follow(const Plan& plan) {
  if (plan.version < plan_.version || plan.slices.first > plan.slices.end ||
      plan.slices.end > options_.slices) {
    return;
  }
  const bool other_servers = serving(plan) != serving(plan_);
  const bool other_assignment = plan.slices != slices_ || plan.task != task_;
  // Unanswered probes do not count against a server that has been replaced or no longer serves.
  std::erase_if(unanswered_, [&](const auto& entry) {
    const uint32_t rank = entry.first;
    return !plan.started || rank >= plan.servers.size() || !plan.servers[rank].serves() ||
           plan.servers[rank].since != plan_.servers[rank].since;
  });
  const bool lacked_rows = lacks_rows();
  plan_ = plan;
  // A reply to an earlier process of this rank must not pass for ours.
  request_ = std::max(request_, plan.version << 24);
  if (other_servers) {
    find_peers();
    at_work_ = false;
    slices_ = plan_.slices;
    task_ = plan_.task;
    go_back();
  } else if (other_assignment && !at_work_) {
    take_assignment();
  } else if (lacked_rows && !lacks_rows()) {
    drop_pulls();
  }
}

void Client::take_assignment() {
  slices_ = plan_.slices;
  task_ = plan_.task;
  const auto covers = [&](const std::vector<Push>& pushes) {
    return !pushes.empty() &&
           (slices_.size() == 0 || (pushes[0].slice_range.first <= slices_.first &&
                                    slices_.end <= pushes.back().slice_range.end));
  };
  if (options_.async || peers_.empty() || !covers(peers_[0].pushes)) return go_back();
  // Our pushes of the previous step already cover the new slices, so the client need not go back to
  // that step, and keeps waiting for its commit decision.
  drop_pulls();
}

void Client::drop_pulls() {
  for (Peer& peer : peers_) {
    peer.pull.reset();
    peer.params.reset();
  }
  ask_for_ids();
}

void Client::ask_for_ids() {
  ids_.reset();
  const bool has_work = !fault_ && !peers_.empty() && slices_.size() > 0;
  need_ = has_work && !lacks_rows() ? Need::kIds : Need::kNothing;
  if (!has_work || !lacks_rows()) return;
  ids_.emplace(rows_.size());
  purpose_ = Purpose::kTrainingRows;
}

void Client::find_peers() {
  peers_.clear();
  for (size_t shard = 0; plan_.started && shard < plan_.shards(); ++shard) {
    const size_t first = peers_.size();
    for (uint32_t rank = shard * plan_.replicas; rank < (shard + 1) * plan_.replicas; ++rank) {
      if (!plan_.servers[rank].serves()) continue;
      peers_.push_back({{Role::kServer, rank}, shard, false, layout_.shard(shard, plan_.shards())});
    }
    if (peers_.size() == first) return peers_.clear();
    peers_[first + options_.rank % (peers_.size() - first)].reads = true;
  }
}

void Client::go_back() {
  if (options_.async) {
    start(task_ > 0 ? step_of_task(task_, options_.slices) : step_, CommitDecision());
  } else {
    previous_ ? start(step_, previous_) : start(step_ - 1, earlier_);
  }
}

// Moves to `step`, and drops the ids, requests and replies that were under way.
void Client::start(uint64_t step, std::optional<CommitDecision> previous) {
  step_ = step;
  previous_ = std::move(previous);
  for (Peer& peer : peers_) peer = {peer.node, peer.shard, peer.reads, peer.ranges};
  ask_for_ids();
  probe_at_.reset();
}

void Client::give_ids(std::vector<Array<Id>> ids, Outbox& outbox, Purpose purpose) {
  // Splitting the ids among several shards relies on their order. A lone shard checks it itself.
  const auto in_order = [](const Array<Id>& each) {
    return std::ranges::is_sorted(each, {}, key_of);
  };
  OARLOCK_CHECK(plan_.shards() <= 1 || std::ranges::all_of(ids, in_order));
  ids_ = std::move(ids);
  purpose_ = purpose;
  need_ = Need::kNothing;
  pull_if_able(outbox);
}

void Client::give_prefetch(uint64_t step, const std::vector<Array<Id>>& ids, Outbox& outbox) const {
  for (const Peer& peer : peers_)
    outbox.push_back({peer.node, Prefetch{step, share_of(ids, peer.ranges.partitions)}});
}

void Client::pull_if_able(Outbox& outbox) {
  // A lone shard reaches the commit decision by itself, so the pull can follow the push at once.
  const bool alone = plan_.servers.size() == 1 && !options_.lockstep;
  if (!ids_ || peers_[0].pull || !(previous_ || alone)) return;
  ++request_;
  for (Peer& peer : peers_) {
    Pull pull{step_, request_, previous_, {}, peer.reads ? purpose_ : Purpose::kTrainingRows};
    pull.ids = share_of(*ids_, peer.reads ? peer.ranges.partitions : Range());
    peer.pull = pull;
    peer.probes_before = probes_;
    outbox.push_back({peer.node, std::move(pull)});
  }
}

void Client::give_bucket(const GradientBucket& bucket, Outbox& outbox) {
  if (options_.async) return;  // Two tries at one slice differ, so their buckets must not mix.
  sent_buckets_.push_back({.slice_range = bucket.slice_range, .first = bucket.first});
  for (const Peer& peer : peers_) {
    const Range& floats = peer.ranges.floats;
    const size_t first = std::max(floats.first, bucket.first);
    const size_t end = std::min(floats.end, bucket.first + bucket.values.size());
    if (first >= end) continue;
    outbox.push_back(
        {peer.node, GradientBucket{bucket.step, bucket.slice_range, first - floats.first,
                                   bucket.values.slice(first - bucket.first, end - first)}});
  }
}

void Client::give_gradient(const std::vector<Push>& pushes, Outbox& outbox) {
  OARLOCK_CHECK(need_ == Need::kGradient);
  const std::vector<GradientBucket> ahead = std::exchange(sent_buckets_, {});
  earlier_ = *previous_;
  start(options_.async ? step_ : step_ + 1, std::nullopt);
  if (options_.async) check_and_clip(pushes.at(0));
  if (fault_) return;
  for (Peer& peer : peers_) {
    const ShardRanges& ranges = peer.ranges;
    peer.probes_before = probes_;
    for (const Push& whole : pushes) {
      Push push{.step = whole.step,
                .slice_range = whole.slice_range,
                .totals = whole.totals,
                .slices = whole.slices,
                .batch = whole.batch,
                .clip = clip_,
                .used = whole.used,
                .save = whole.save};
      if (!whole.dense.empty())
        push.dense = whole.dense.slice(ranges.floats.first, ranges.floats.size());
      if (peer.shard == 0) push.scores = whole.scores;
      push.tables.reserve(whole.tables.size());
      for (size_t t = 0; t < whole.tables.size(); ++t) {
        const auto& [ids, values, counts] = whole.tables[t];
        const size_t dim = options_.specs.tables[t].dim;
        const Range part = is_frozen(t) ? Range() : ids_in(ids, ranges.partitions);
        push.tables.push_back({ids.slice(part.first, part.size()),
                               values.slice(part.first * dim, part.size() * dim),
                               counts.empty() ? counts : counts.slice(part.first, part.size())});
      }
      peer.pushes.push_back(push);
      for (const GradientBucket& bucket : ahead) {
        const size_t left = bucket.first - std::min(bucket.first, ranges.floats.first);
        if (bucket.slice_range == push.slice_range && left < push.dense.size())
          push.dense = push.dense.slice(0, left);
      }
      outbox.push_back({peer.node, std::move(push)});
    }
  }
  if (options_.async) return;
  at_work_ = false;
  if (slices_ != plan_.slices) take_assignment();
}

bool Client::is_frozen(size_t table) const {
  return rate_of(options_.rates, options_.specs.tables[table].name).frozen;
}

// No shard sees a whole gradient in asynchronous mode, so the worker itself checks that the
// gradient is finite and computes its clipping factor.
void Client::check_and_clip(const Push& whole) {
  need_ = Need::kNothing;
  Prepared prepared{.count = whole.totals.count, .block_norms = {0}};
  for (size_t p = 0; p < options_.specs.dense.size(); ++p) {
    const DenseSpec& spec = options_.specs.dense[p];
    const double squares =
        sum_of_squares(whole.dense.slice(layout_.offset(p), element_count(spec.shape)));
    if (!spec.assigned || !std::isfinite(squares)) prepared.block_norms[0] += squares;
  }
  for (size_t t = 0; t < whole.tables.size(); ++t) {
    if (!is_frozen(t)) prepared.block_norms[0] += sum_of_squares(whole.tables[t].values);
  }
  if (!std::isfinite(prepared.block_norms[0] + whole.totals.loss)) {
    fault_ = {Activity::kNotFinite, whole.slice_range.first, step_};
  }
  clip_ = decide_commit({&prepared, 1}, options_.clip_norm, options_.divisor).clip;
}

void Client::handle(const NodeId& sender, Message message, Outbox& outbox) {
  const auto found = std::ranges::lower_bound(peers_, sender, {}, &Peer::node);
  if (found == peers_.end() || found->node != sender || fault_) return;
  Peer& peer = *found;
  unanswered_.erase(sender.rank);
  if (auto* params = std::get_if<Params>(&message)) on_params(peer, std::move(*params));
  if (auto* prepared = std::get_if<Prepared>(&message))
    on_prepared(peer, std::move(*prepared), outbox);
  if (const auto* ack = std::get_if<SliceAck>(&message)) on_slice_ack(peer, *ack, outbox);
  if (const auto* stale = std::get_if<StaleStep>(&message)) on_stale_step(peer, *stale, outbox);
  if (const auto* probe = std::get_if<Probe>(&message)) on_probe(peer, *probe, outbox);
}

void Client::learn(const CommitDecision& decision, Outbox& outbox) {
  previous_ = decision;
  for (Peer& peer : peers_) {
    peer.pushes.clear();
    peer.prepared.reset();
    peer.applied.reset();
  }
  pull_if_able(outbox);
  if (options_.async || slices_.size() > 0) return;
  // A worker without slices makes no pull that would carry the decision, and those that have its
  // slices now may compute for long before they pull. So an empty pull commits the step.
  const Pull commit{step_, 0, decision, std::vector<Array<Id>>(rows_.size()),
                    Purpose::kTrainingRows};
  for (const Peer& peer : peers_) {
    if (!peer.pull) outbox.push_back({peer.node, commit});
  }
}

void Client::on_slice_ack(Peer& peer, const SliceAck& ack, Outbox& outbox) {
  if (!options_.async || previous_ || ack != SliceAck{step_, slices_.first}) return;
  peer.applied = ack;
  if (!all_have(peers_, peer, &Peer::applied)) return;
  finished_ = task_;
  at_work_ = false;
  learn({}, outbox);
  if (task_ != plan_.task) take_assignment();
}

void Client::on_prepared(Peer& peer, Prepared prepared, Outbox& outbox) {
  const bool ours = !previous_ && prepared.step + 1 == step_;
  // A shard answers a pull with Prepared if other workers have completed the step that this one was
  // to compute.
  const bool spared = previous_ && peer.pull && is_for_gradient(purpose_) && prepared.step == step_;
  if (options_.async || !(ours || spared)) return;
  peer.prepared = std::move(prepared);
  if (!all_have(peers_, peer, &Peer::prepared)) return;

  std::vector<Prepared> all_prepared;  // One for each shard.
  for (Peer& each : peers_) {
    if (each.shard == all_prepared.size()) {
      all_prepared.push_back(std::move(*each.prepared));
    } else if (each.prepared->digest != all_prepared.back().digest) {
      fault_ = {Activity::kDiverged, each.node.rank, each.prepared->step};
      need_ = Need::kNothing;
      return;
    } else {
      // Replicas hear the coordinator's requests at different moments, so their flags are merged.
      all_prepared.back().finite &= each.prepared->finite;
      all_prepared.back().save |= each.prepared->save;
      all_prepared.back().stop |= each.prepared->stop;
      all_prepared.back().publish |= each.prepared->publish;
    }
  }
  // The commit rule: a decision needs the answer of every replica of every shard.
  OARLOCK_CHECK(all_prepared.size() == plan_.shards());
  if (spared) {
    at_work_ = false;
    slices_ = plan_.slices;
    start(step_ + 1, std::nullopt);
  }
  learn(decide_commit(all_prepared, options_.clip_norm, options_.divisor), outbox);
}

void Client::on_stale_step(Peer& peer, const StaleStep& stale, Outbox& outbox) {
  if (stale.step > step_) {
    at_work_ = false;
    slices_ = plan_.slices;
    start(stale.step, stale.previous);
  }
  if (stale.step != step_) return;
  peer.stopped = stale.previous.stop;
  if (!previous_) learn(stale.previous, outbox);
}

void Client::on_params(Peer& peer, Params params) {
  const size_t dense = !wants_dense(purpose_) || !peer.reads ? 0 : peer.ranges.floats.size();
  if (!peer.pull || peer.params || params.step != step_ || params.request != peer.pull->request ||
      params.dense.size() != dense || params.rows.size() != rows_.size()) {
    return;
  }
  for (size_t t = 0; t < rows_.size(); ++t) {
    if (params.rows[t].size() != peer.pull->ids[t].size() * options_.specs.tables[t].dim) return;
  }
  peer.params = std::move(params);
  if (!all_have(peers_, peer, &Peer::params)) return;
  // Every shard has applied the previous step, so none will need its decision or its pushes again.
  if (!previous_) previous_ = CommitDecision();
  for (Peer& each : peers_) each.pushes.clear();
  if (lacks_rows()) return;
  assemble();
  need_ = Need::kGradient;
  at_work_ |= is_for_gradient(purpose_) && slices_.size() > 0;
}

void Client::assemble() {
  const auto join = [&](Buffer<float>& joined, const auto& part_of) {
    joined.clear();
    for (const Peer& peer : peers_) {
      if (peer.reads && plan_.shards() == 1) return part_of(*peer.params).data();
      joined.append(part_of(*peer.params));
    }
    return std::as_const(joined).data();
  };
  parameters_.dense = join(
      dense_, [](const Params& p) -> const auto& { return p.dense; });
  for (size_t t = 0; t < rows_.size(); ++t) {
    parameters_.tables[t] = join(
        rows_[t], [&](const Params& p) -> const auto& { return p.rows[t]; });
  }
}

void Client::keep_parameters(KeptParameters& kept) {
  OARLOCK_CHECK(need_ == Need::kGradient);
  kept.view = parameters_;
  kept.replies.clear();
  for (const Peer& peer : peers_) kept.replies.push_back(*peer.params);
  kept.dense.swap(dense_);
  kept.rows.resize(rows_.size());
  kept.rows.swap(rows_);
}

bool Client::awaits(const Peer& peer) const {
  return (!peer.pushes.empty() && !peer.prepared && !peer.applied) ||
         (peer.pull && !peer.params && !peer.stopped);
}

void Client::tick(Millis now, Outbox& outbox) {
  if (lacks_rows() && !fault_) pull_if_able(outbox);
  const auto awaited = [&](const Peer& peer) { return awaits(peer); };
  if (unanswered_.empty() && std::ranges::none_of(peers_, awaited)) return;
  if (!probe_at_) probe_at_ = now + options_.retry;
  if (now < *probe_at_) return;
  probe_at_ = now + options_.retry;
  send_probes(outbox);
}

// A silent server is probed even if no reply is due from it, to learn when its link is back. So are
// all the others meanwhile, since the coordinator may drop it if this worker reaches them.
void Client::send_probes(Outbox& outbox) {
  ++probes_;
  const bool any_unreached = std::ranges::any_of(unanswered_, is_unreached);
  for (const Peer& peer : peers_) {
    if (!any_unreached && !awaits(peer) && !unanswered_.contains(peer.node.rank)) continue;
    ++unanswered_[peer.node.rank];
    Probe probe{probes_, UINT64_MAX};
    if (const std::vector<Push>& pushes = peer.pushes; !pushes.empty()) {
      probe = {
          probes_, pushes[0].step, {pushes[0].slice_range.first, pushes.back().slice_range.end}};
    }
    outbox.push_back({peer.node, probe});
  }
}

void Client::on_probe(Peer& peer, const Probe& probe, Outbox& outbox) {
  if (probe.held || probe.number <= peer.probes_before || probe.number > probes_ || !awaits(peer))
    return;
  peer.probes_before = probes_;
  for (const Push& push : peer.pushes) outbox.push_back({peer.node, push});
  if (peer.pull) outbox.push_back({peer.node, *peer.pull});
}

Progress Client::activity() const {
  if (fault_) return *fault_;
  if (peers_.empty() || slices_.size() == 0) return {Activity::kStandingBy, 0, step_};
  if (need_ != Need::kNothing) return {Activity::kComputing, 0, step_};
  for (const Peer& peer : peers_) {
    if (!awaits(peer)) continue;
    return previous_ ? Progress{Activity::kAwaitingParams, peer.node.rank, step_}
                     : Progress{Activity::kAwaitingPrepared, peer.node.rank,
                                step_ - (options_.async ? 0 : 1)};
  }
  return {options_.async || lacks_rows() ? Activity::kStandingBy : Activity::kStopped, 0, step_};
}

Progress Client::progress() const {
  Progress progress = activity();
  progress.worker.finished = finished_;
  progress.token = plan_.token();
  for (const auto& server : unanswered_) {
    if (is_unreached(server)) progress.worker.unreached.push_back(server.first);
  }
  return progress;
}

}  // namespace oarlock
