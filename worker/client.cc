#include "worker/client.h"

#include <algorithm>
#include <utility>

namespace oarlock {
namespace {

constexpr Millis kLongestPatience{60'000};

NodeId server(size_t rank) { return {Role::kServer, static_cast<uint32_t>(rank)}; }

}  // namespace

Client::Client(ClientOptions options)
    : options_(std::move(options)),
      layout_(options_.dense_resident ? std::span<const DenseSpec>() : options_.specs.dense),
      step_(options_.first_step),
      previous_(Verdict()),
      rows_(options_.specs.tables.size()),
      patience_(options_.retry) {
  parameters_.tables.resize(options_.specs.tables.size());
}

void Client::follow(const Plan& plan) {
  if (plan.version < plan_.version) return;
  const bool changed = plan.slices != plan_.slices || plan.servers.size() != peers_.size();
  plan_ = plan;
  if (!changed) return;
  peers_.assign(plan.servers.size(), {});
  for (size_t i = 0; i < peers_.size(); ++i) peers_[i].ranges = layout_.shard(i, peers_.size());
  previous_ ? start(step_, previous_) : start(step_ - 1, earlier_);
}

// Drops whatever was under way.
void Client::start(uint64_t step, std::optional<Verdict> previous) {
  step_ = step;
  previous_ = previous;
  ids_.reset();
  for (Peer& peer : peers_) peer = {.ranges = peer.ranges};
  need_ = peers_.empty() || plan_.slices.size() == 0 ? Need::kNothing : Need::kIds;
  // Slow steps are normal for some jobs, and repeating their pushes would only slow them more.
  patience_ = std::clamp(2 * std::exchange(waited_, Millis(0)), options_.retry, kLongestPatience);
  waiting_since_.reset();
}

void Client::give_ids(std::vector<Array<Id>> ids, Outbox& outbox, Purpose purpose) {
  ids_ = std::move(ids);
  purpose_ = purpose;
  need_ = Need::kNothing;
  pull_if_able(outbox);
}

void Client::pull_if_able(Outbox& outbox) {
  // A lone shard reaches the verdict by itself, so the pull can follow the push at once.
  if (!ids_ || peers_[0].pull || !(previous_ || (peers_.size() == 1 && !options_.lockstep))) return;
  ++request_;
  for (size_t i = 0; i < peers_.size(); ++i) {
    Pull pull{step_, request_, previous_, {}, purpose_};
    pull.ids.reserve(ids_->size());
    for (const Array<Id>& ids : *ids_) {
      const Range part = ids_in(ids, peers_[i].ranges.partitions);
      pull.ids.push_back(ids.slice(part.first, part.size()));
    }
    peers_[i].pull = pull;
    outbox.push_back({server(i), std::move(pull)});
  }
}

void Client::give_piece(const Piece& piece, Outbox& outbox) {
  ahead_.push_back({.run = piece.run, .first = piece.first});
  for (size_t i = 0; i < peers_.size(); ++i) {
    const Range& floats = peers_[i].ranges.floats;
    const size_t first = std::max(floats.first, piece.first);
    const size_t end = std::min(floats.end, piece.first + piece.values.size());
    if (first >= end) continue;
    outbox.push_back({server(i), Piece{piece.step, piece.run, first - floats.first,
                                       piece.values.slice(first - piece.first, end - first)}});
  }
}

void Client::give_gradient(const std::vector<Push>& pushes, Outbox& outbox) {
  const std::vector<Piece> ahead = std::exchange(ahead_, {});
  earlier_ = *previous_;
  start(step_ + 1, std::nullopt);
  for (size_t i = 0; i < peers_.size(); ++i) {
    const ShardRanges& ranges = peers_[i].ranges;
    for (const Push& whole : pushes) {
      Push push{whole.step, whole.run, whole.totals, {}, {}, whole.slices, whole.batch};
      if (!whole.dense.empty())
        push.dense = whole.dense.slice(ranges.floats.first, ranges.floats.size());
      push.tables.reserve(whole.tables.size());
      for (size_t t = 0; t < whole.tables.size(); ++t) {
        const auto& [ids, values] = whole.tables[t];
        const size_t dim = options_.specs.tables[t].dim;
        const Range part = ids_in(ids, ranges.partitions);
        push.tables.push_back({ids.slice(part.first, part.size()),
                               values.slice(part.first * dim, part.size() * dim)});
      }
      peers_[i].pushes.push_back(push);
      for (const Piece& piece : ahead) {
        const size_t left = piece.first - std::min(piece.first, ranges.floats.first);
        if (piece.run == push.run && left < push.dense.size())
          push.dense = push.dense.slice(0, left);
      }
      outbox.push_back({server(i), std::move(push)});
    }
  }
}

void Client::handle(const NodeId& sender, Message message, Outbox& outbox) {
  if (sender.role != Role::kServer || sender.rank >= peers_.size()) return;
  Peer& peer = peers_[sender.rank];
  if (auto* params = std::get_if<Params>(&message)) on_params(peer, std::move(*params));
  if (auto* ready = std::get_if<Ready>(&message)) on_ready(peer, std::move(*ready), outbox);
  if (const auto* ahead = std::get_if<Ahead>(&message)) on_ahead(peer, *ahead, outbox);
}

void Client::learn(const Verdict& verdict, Outbox& outbox) {
  previous_ = verdict;
  for (Peer& peer : peers_) peer.pushes.clear();
  pull_if_able(outbox);
}

void Client::on_ready(Peer& peer, Ready ready, Outbox& outbox) {
  if (previous_ || ready.step + 1 != step_) return;
  peer.ready = std::move(ready);
  if (std::any_of(peers_.begin(), peers_.end(), [](const Peer& p) { return !p.ready; })) return;
  std::vector<Ready> readies;
  for (Peer& each : peers_) readies.push_back(std::move(*each.ready));
  learn(verdict_of(readies, options_.clip_norm), outbox);
}

void Client::on_ahead(Peer& peer, const Ahead& ahead, Outbox& outbox) {
  if (ahead.step > step_) start(ahead.step, ahead.previous);
  if (ahead.step != step_) return;
  peer.stopped = ahead.previous.stop;
  if (!previous_) learn(ahead.previous, outbox);
}

void Client::on_params(Peer& peer, Params params) {
  const size_t dense = purpose_ == Purpose::kCommit ? 0 : peer.ranges.floats.size();
  if (!peer.pull || peer.params || params.step != step_ || params.request != request_ ||
      params.dense.size() != dense || params.rows.size() != rows_.size()) {
    return;
  }
  for (size_t t = 0; t < rows_.size(); ++t) {
    if (params.rows[t].size() != peer.pull->ids[t].size() * options_.specs.tables[t].dim) return;
  }
  peer.params = std::move(params);
  if (std::any_of(peers_.begin(), peers_.end(), [](const Peer& p) { return !p.params; })) return;
  // Every shard has applied the last step, so none will need its verdict or its pushes from us.
  if (!previous_) previous_ = Verdict();
  for (Peer& each : peers_) each.pushes.clear();
  assemble();
  need_ = Need::kGradient;
}

void Client::assemble() {
  const auto join = [&](Buffer<float>& joined, const auto& part_of) {
    if (peers_.size() == 1) return part_of(*peers_[0].params).data();
    joined.clear();
    for (const Peer& peer : peers_) joined.append(part_of(*peer.params));
    return std::as_const(joined).data();
  };
  parameters_.dense = join(
      dense_, [](const Params& p) -> const auto& { return p.dense; });
  for (size_t t = 0; t < rows_.size(); ++t) {
    parameters_.tables[t] = join(
        rows_[t], [&](const Params& p) -> const auto& { return p.rows[t]; });
  }
}

bool Client::awaits(const Peer& peer) const {
  return (!peer.pushes.empty() && !peer.ready) || (peer.pull && !peer.params && !peer.stopped);
}

void Client::tick(Millis now, Outbox& outbox) {
  if (std::none_of(peers_.begin(), peers_.end(), [&](const Peer& p) { return awaits(p); })) return;
  if (!waiting_since_) waiting_since_ = now;
  waited_ = now - *waiting_since_;
  if (waited_ < patience_) return;
  patience_ = waited_ + std::min(patience_, kLongestPatience);
  for (size_t i = 0; i < peers_.size(); ++i) {
    const Peer& peer = peers_[i];
    if (!awaits(peer)) continue;
    for (const Push& push : peer.pushes) outbox.push_back({server(i), push});
    if (peer.pull) outbox.push_back({server(i), *peer.pull});
  }
}

Progress Client::progress() const {
  if (peers_.empty()) return {.step = step_};
  if (plan_.slices.size() == 0) return {.activity = Activity::kStandingBy, .step = step_};
  if (need_ != Need::kNothing) return {.activity = Activity::kComputing, .step = step_};
  for (size_t i = 0; i < peers_.size(); ++i) {
    if (!awaits(peers_[i])) continue;
    return previous_ ? Progress{Activity::kAwaitingParams, i, step_}
                     : Progress{Activity::kAwaitingReady, i, step_ - 1};
  }
  return {.activity = Activity::kStopped, .step = step_};
}

}  // namespace oarlock
