#include "pserver/node/server.h"

#include <algorithm>
#include <utility>

#include "common/core/error.h"
#include "pserver/shard/async_shard.h"

namespace oarlock {
namespace {

using State = Replica::State;

// The most early messages that a resyncing replica keeps for each worker. The worker repeats any
// that are dropped for want of room.
constexpr size_t kMostEarlyMessages = 32;

}  // namespace

void Server::follow(const Plan& plan) {
  if (plan.version <= plan_.version) return;
  const size_t rank = options_.self.node.rank;
  const bool ours =
      rank < plan.servers.size() && plan.servers[rank].incarnation == options_.self.incarnation;
  const Replica own = ours ? plan.servers[rank] : Replica();
  if (own.since != own_.since) forget();
  plan_ = plan;
  own_ = own;
  std::erase_if(saved_, [&](const SavedPart& part) { return part.step <= plan.acknowledged; });
  if (sync_ != nullptr) sync_->follow(plan_);
  if (shard_ && plan_.halts() && plan_.save_at)
    shard_->stop_at(*plan_.save_at, plan_.last_decision);
  follow_resyncs();
}

void Server::forget() {
  end_resync();
  disk_.cancel_save();
  writing_.reset();
  deltas_.reset();
  if (shard_) dropped_ += shard_->progress().server.dropped_messages;
  sync_ = nullptr;
  shard_.reset();
  store_.reset();
  failure_.reset();
  too_large_ = false;
  last_snapshot_ = 0;
  saved_.clear();
  resync_snapshot_.reset();
  caught_up_ = false;
  replay_.reset();
  asked_.reset();
  early_.clear();
}

void Server::end_resync() {
  if (!resync_source_) return;
  if (writing_ && writing_->name.resync != 0) {
    disk_.cancel_save();
    writing_.reset();
  }
  if (const std::optional<ResyncSnapshot>& snapshot = resync_source_->snapshot()) {
    disk_.remove(
        {plan_.generation, snapshot->part.step, options_.self.incarnation, snapshot->since});
  }
  if (sync_ != nullptr) sync_->set_record(nullptr);
  resync_source_.reset();
}

void Server::follow_resyncs() {
  const auto resyncs_from_us = [&](const Replica& replica) {
    return replica.resyncs() && replica.source == options_.self.node.rank;
  };
  const auto replica = std::find_if(plan_.servers.begin(), plan_.servers.end(), resyncs_from_us);
  const bool wanted = replica != plan_.servers.end() && own_.state == State::kInSync;
  if (resync_source_ && !(wanted && resync_source_->since() == replica->since)) end_resync();
  if (!wanted || resync_source_ || !store_) return;
  resync_source_.emplace(
      NodeId{Role::kServer, static_cast<uint32_t>(replica - plan_.servers.begin())}, replica->since,
      std::max(options_.resync_bytes, store_->bytes() / 4));
}

bool Server::must_load() const {
  return !store_ && !failure_ &&
         (resyncing() ? resync_snapshot_.has_value() : own_.state == State::kInSync);
}

void Server::load() {
  StoreOptions store_options = options_.store;
  store_options.shard = options_.self.node.rank / plan_.replicas;
  store_options.shards = plan_.shards();
  ShardOptions options = options_.shard;
  options.replicated = plan_.replicas > 1;
  options.first_step = resync_snapshot_ ? resync_snapshot_->part.step : plan_.first_step;
  options.first_samples = resync_snapshot_ ? resync_snapshot_->part.samples : plan_.first_samples;
  if (resync_snapshot_) {
    options.previous = resync_snapshot_->previous;
    options.trained = resync_snapshot_->part.trained;
  }
  options.memory_limit =
      options_.memory_limit ? options_.memory_limit(plan_.servers.size()) : SIZE_MAX;
  lone_limit_ = options_.memory_limit ? options_.memory_limit(plan_.replicas) : SIZE_MAX;

  if (store_options.spill.memory == 0) store_options.spill.memory = options.memory_limit;
  auto store = std::make_unique<Store>(store_options, pool_);
  try {
    if (resync_snapshot_ && !resync_snapshot_->part.error.empty())
      throw Error("its source could not save: {}", resync_snapshot_->part.error);
    if (resync_snapshot_) {
      const SavedPart& part = resync_snapshot_->part;
      disk_.load_part(*store, {plan_.generation, part.step, part.writer, own_.since},
                      {part.bytes, part.checksum});
    } else if (plan_.first_step > 0 || options_.has_start) {
      options.trained = disk_.load_checkpoint(*store, plan_.first_step);
    }
    too_large_ = !resync_snapshot_ && !store->fits(options.memory_limit);
    if (too_large_) throw Error("{}", describe_full(store->bytes(), store->spill_progress()));
  } catch (const Error& error) {
    // The file may have gone only because this plan is out of date; the coordinator knows.
    failure_ = {error.what(), false, true};
    return;
  }
  store_ = std::move(store);
  store_->use_devices(options_.devices);
  if (options_.async) {
    shard_ = std::make_unique<AsyncShard>(options, *store_, pool_);
    return;
  }
  auto shard = std::make_unique<Shard>(options, *store_, pool_);
  sync_ = shard.get();
  shard_ = std::move(shard);
  if (options.publishes) deltas_.emplace(options_.self, disk_, plan_);
  sync_->follow(plan_);
}

void Server::handle(Envelope envelope, Outbox& outbox) {
  // What is left over from another generation, or from before a replica joined, is no fault.
  if (envelope.token.generation != plan_.generation || own_.state == State::kAbsent) return;
  const size_t first = outbox.size();
  if (envelope.sender.node.role == Role::kServer) {
    from_server(std::move(envelope), outbox);
  } else if (shard_ && envelope.token.replica_version >= plan_.replica_version) {
    from_worker(std::move(envelope), outbox);
  }
  add_token(outbox, first);
}

void Server::from_worker(Envelope envelope, Outbox& outbox) {
  if (plan_.halts()) return;
  const NodeId& worker = envelope.sender.node;
  if (!resyncing() || !sync_->is_early(envelope.message)) {
    return shard_->handle(worker, std::move(envelope.message), outbox);
  }
  std::vector<Message>& early = early_[worker];
  if (early.size() == kMostEarlyMessages) early.erase(early.begin());
  early.push_back(std::move(envelope.message));
}

void Server::from_server(Envelope envelope, Outbox& outbox) {
  Message& message = envelope.message;
  if (const auto* request = std::get_if<ResyncRequest>(&message)) {
    if (resync_source_) resync_source_->handle(*request, outbox);
  } else if (auto* snapshot = std::get_if<ResyncSnapshot>(&message)) {
    if (resyncing() && snapshot->since == own_.since && !resync_snapshot_)
      resync_snapshot_ = std::move(*snapshot);
  } else if (auto* replay = std::get_if<Replay>(&message)) {
    if (awaits_replay(replay->step)) replay_ = std::move(*replay);
  } else if (const auto* caught_up = std::get_if<CaughtUp>(&message)) {
    caught_up_ |= awaits_replay(caught_up->step);
  } else {
    ++dropped_;
  }
}

void Server::catch_up(Millis now, Outbox& outbox) {
  if (replay_ && !sync_->wants_save() && !sync_->wants_delta())
    sync_->replay(*std::exchange(replay_, std::nullopt), outbox);
  for (auto& [worker, messages] : std::exchange(early_, {})) {
    for (Message& message : messages)
      from_worker({{.node = worker}, {}, std::move(message)}, outbox);
  }
  if (!resyncing() || must_load()) return;
  const ResyncRequest request{own_.since, shard_ ? std::optional(shard_->step()) : std::nullopt};
  if (request == asked_ && now - asked_at_ < options_.retry) return;
  asked_ = request;
  asked_at_ = now;
  outbox.push_back({source(), request});
}

void Server::collect_save(Outbox& outbox) {
  // The last checkpoint ends the job, so it is reported only with the delta of its step.
  if (writing_ && writing_->part.last && deltas_ && deltas_->busy()) return;
  const std::optional<Disk::Saved> saved = writing_ ? disk_.take_saved() : std::nullopt;
  if (!saved) return;
  auto [name, part] = *std::exchange(writing_, std::nullopt);
  part.bytes = saved->sum.bytes;
  part.checksum = saved->sum.checksum;
  part.error = saved->error;
  part.base = saved->base;
  name.resync == 0 ? saved_.push_back(part) : resync_source_->written(part, outbox);
}

void Server::start_save(uint64_t resync) {
  const Progress progress = shard_->progress();
  writing_ = {{plan_.generation, shard_->step(), options_.self.incarnation, resync},
              {.step = shard_->step(),
               .samples = progress.server.samples,
               .model_step = progress.step,
               .writer = options_.self.incarnation,
               .last = sync_ != nullptr && sync_->previous().stop,
               .trained = shard_->trained()}};
  disk_.start_save(store_->snapshot(), writing_->name);
}

void Server::start_due_save(Outbox& outbox) {
  if (writing_) return;
  // A resync snapshot goes first, or frequent checkpoints would keep a replica waiting for ever.
  if (resync_source_ && !resync_source_->snapshot()) {
    start_save(resync_source_->since());
    resync_source_->begun(writing_->part, sync_->previous());
    sync_->set_record([this](Replay replay) { resync_source_->record(std::move(replay)); });
    return;
  }
  const uint64_t step = shard_->step();
  const bool wanted = sync_ != nullptr && sync_->wants_save();
  if (!wanted && !(plan_.save_at == step && last_snapshot_ < step)) return;
  if (own_.state != State::kCatchingUp) {
    start_save(0);
    last_snapshot_ = step;
  }
  if (sync_ != nullptr) sync_->saved(outbox);
}

void Server::start_due_writes(Outbox& outbox) {
  if (deltas_) deltas_->advance(*sync_, plan_);
  collect_save(outbox);
  if (shard_) start_due_save(outbox);
}

void Server::tick(Millis now, Outbox& outbox) {
  const size_t first = outbox.size();
  start_due_writes(outbox);
  catch_up(now, outbox);
  if (sync_ != nullptr)
    sync_->hold(plan_.directive == Directive::kHold || (resync_source_ && resync_source_->full()),
                outbox);
  start_due_writes(outbox);
  if (resync_source_) resync_source_->answer(outbox);
  if (sync_ != nullptr) sync_->tick(now);
  add_token(outbox, first);
}

void Server::add_token(Outbox& outbox, size_t first) const {
  for (size_t i = first; i < outbox.size(); ++i) outbox[i].token = plan_.token();
}

Heartbeat Server::report() const {
  Progress progress = shard_ ? shard_->progress() : Progress{.step = plan_.first_step};
  const bool stopped =
      progress.activity == Activity::kStopped || progress.activity == Activity::kNotFinite;
  if (resyncing() && !caught_up_) {
    progress.activity = Activity::kResyncing;
    progress.subject = own_.source;
  } else if (!shard_) {
    progress.activity = own_.state == State::kInSync ? Activity::kRestoring : Activity::kStandingBy;
  } else if (stopped && writing_) {
    // A server reports that it has stopped only once it has no part left to write.
    progress.activity = Activity::kSaving;
  }
  progress.server.dropped_messages += dropped_;
  progress.server.since = own_.since;
  progress.server.snapshot = last_snapshot_;
  progress.server.writing = writing_.has_value();
  progress.token = plan_.token();
  progress.server.full |= too_large_;
  progress.server.lone_limit = lone_limit_;
  if (shard_ && plan_.halts())
    progress.server.halted = sync_ != nullptr ? sync_->previous() : CommitDecision();
  return {.progress = std::move(progress),
          .saved = saved_,
          .failure = failure_,
          .deltas = deltas_ ? deltas_->parts() : std::vector<DeltaPart>()};
}

}  // namespace oarlock
