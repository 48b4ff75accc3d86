#include "pserver/node/server.h"

#include <algorithm>
#include <utility>

#include "common/core/error.h"
#include "pserver/shard/async_shard.h"

namespace oarlock {
namespace {

using State = Copy::State;

// A worker repeats any that are lost for want of room.
constexpr size_t kMostEarlyMessages = 32;

}  // namespace

void Server::follow(const Plan& plan) {
  if (plan.version <= plan_.version) return;
  const size_t rank = options_.self.node.rank;
  const bool ours =
      rank < plan.servers.size() && plan.servers[rank].incarnation == options_.self.incarnation;
  const Copy own = ours ? plan.servers[rank] : Copy();
  if (own.since != own_.since) forget();
  plan_ = plan;
  own_ = own;
  std::erase_if(saved_, [&](const SavedPart& part) { return part.step <= plan.acknowledged; });
  if (sync_ != nullptr) sync_->follow(plan_);
  if (shard_ && plan_.halt && plan_.save_at) shard_->settle_at(*plan_.save_at, plan_.last_verdict);
  follow_refills();
}

void Server::forget() {
  end_feed();
  disk_.cancel_save();
  writing_.reset();
  if (shard_) dropped_ += shard_->progress().dropped_messages;
  sync_ = nullptr;
  shard_.reset();
  store_.reset();
  failure_.reset();
  too_large_ = false;
  last_snapshot_ = 0;
  saved_.clear();
  seed_.reset();
  caught_up_ = false;
  replay_.reset();
  asked_.reset();
  early_.clear();
}

void Server::end_feed() {
  if (!feeder_) return;
  if (writing_ && writing_->name.refill != 0) {
    disk_.cancel_save();
    writing_.reset();
  }
  if (const std::optional<Seed>& seed = feeder_->seed()) {
    disk_.remove({plan_.generation, seed->part.step, options_.self.incarnation, seed->since});
  }
  if (sync_ != nullptr) sync_->set_record(nullptr);
  feeder_.reset();
}

void Server::follow_refills() {
  const auto fed_by_us = [&](const Copy& copy) {
    return copy.refills() && copy.source == options_.self.node.rank;
  };
  const auto copy = std::find_if(plan_.servers.begin(), plan_.servers.end(), fed_by_us);
  const bool wanted = copy != plan_.servers.end() && own_.state == State::kFull;
  if (feeder_ && !(wanted && feeder_->since() == copy->since)) end_feed();
  if (!wanted || feeder_ || !store_) return;
  feeder_.emplace(NodeId{Role::kServer, static_cast<uint32_t>(copy - plan_.servers.begin())},
                  copy->since, std::max(options_.refill_bytes, store_->bytes() / 4));
}

bool Server::must_load() const {
  return !store_ && !failure_ && (refilling() ? seed_.has_value() : own_.state == State::kFull);
}

void Server::load() {
  StoreOptions store_options = options_.store;
  store_options.shard = options_.self.node.rank / plan_.replicas;
  store_options.shards = plan_.shards();
  ShardOptions options = options_.shard;
  options.replicated = plan_.replicas > 1;
  options.first_step = seed_ ? seed_->part.step : plan_.first_step;
  options.first_samples = seed_ ? seed_->part.samples : plan_.first_samples;
  if (seed_) {
    options.previous = seed_->previous;
    options.trained = seed_->part.trained;
  }
  options.memory_limit =
      options_.memory_limit ? options_.memory_limit(plan_.servers.size()) : SIZE_MAX;
  room_ = options_.memory_limit ? options_.memory_limit(plan_.replicas) : SIZE_MAX;

  auto store = std::make_unique<Store>(store_options, pool_);
  try {
    if (seed_ && !seed_->part.error.empty())
      throw Error("its source could not save: {}", seed_->part.error);
    if (seed_) {
      const SavedPart& part = seed_->part;
      disk_.load_part(*store, {plan_.generation, part.step, part.writer, own_.since},
                      {part.bytes, part.checksum});
    } else if (plan_.first_step > 0 || options_.has_start) {
      options.trained = disk_.load_checkpoint(*store, plan_.first_step);
    }
    too_large_ = !seed_ && store->bytes() > options.memory_limit;
    if (too_large_) throw Error("{}", describe_full(store->bytes()));
  } catch (const Error& error) {
    // The file may have gone only because this plan is out of date; the coordinator knows.
    failure_ = {error.what(), false, true};
    return;
  }
  store_ = std::move(store);
  if (options_.resident != nullptr) store_->keep_dense_on(*options_.resident);
  if (options_.async) {
    shard_ = std::make_unique<AsyncShard>(options, *store_, pool_);
    return;
  }
  auto shard = std::make_unique<Shard>(options, *store_, pool_);
  sync_ = shard.get();
  shard_ = std::move(shard);
  sync_->follow(plan_);
}

void Server::handle(Envelope envelope, Outbox& outbox) {
  // What is left over from another generation, or from before a copy joined, is no fault.
  if (envelope.stamp.generation != plan_.generation || own_.state == State::kAbsent) return;
  const size_t first = outbox.size();
  if (envelope.sender.node.role == Role::kServer) {
    from_server(std::move(envelope), outbox);
  } else if (shard_ && envelope.stamp.fence >= plan_.fence) {
    from_worker(std::move(envelope), outbox);
  }
  stamp(outbox, first);
}

void Server::from_worker(Envelope envelope, Outbox& outbox) {
  if (plan_.halt) return;
  const NodeId& worker = envelope.sender.node;
  if (!refilling() || !sync_->is_early(envelope.message)) {
    return shard_->handle(worker, std::move(envelope.message), outbox);
  }
  std::vector<Message>& early = early_[worker];
  if (early.size() == kMostEarlyMessages) early.erase(early.begin());
  early.push_back(std::move(envelope.message));
}

void Server::from_server(Envelope envelope, Outbox& outbox) {
  Message& message = envelope.message;
  if (const auto* follow = std::get_if<Follow>(&message)) {
    if (feeder_) feeder_->handle(*follow, outbox);
  } else if (auto* seed = std::get_if<Seed>(&message)) {
    if (refilling() && seed->since == own_.since && !seed_) seed_ = std::move(*seed);
  } else if (auto* replay = std::get_if<Replay>(&message)) {
    if (!refilling() || !shard_ || replay->step != shard_->step()) return;
    caught_up_ |= replay->pushes.empty();
    if (!replay->pushes.empty()) replay_ = std::move(*replay);
  } else {
    ++dropped_;
  }
}

void Server::catch_up(Millis now, Outbox& outbox) {
  if (replay_ && !sync_->wants_save()) sync_->replay(*std::exchange(replay_, std::nullopt), outbox);
  for (auto& [worker, messages] : std::exchange(early_, {})) {
    for (Message& message : messages)
      from_worker({{.node = worker}, {}, std::move(message)}, outbox);
  }
  if (!refilling() || must_load()) return;
  const Follow follow{own_.since, shard_ ? std::optional(shard_->step()) : std::nullopt};
  if (follow == asked_ && now - asked_at_ < options_.retry) return;
  asked_ = follow;
  asked_at_ = now;
  outbox.push_back({source(), follow});
}

void Server::collect_save(Outbox& outbox) {
  const std::optional<Disk::Saved> saved = writing_ ? disk_.take_saved() : std::nullopt;
  if (!saved) return;
  auto [name, part] = *std::exchange(writing_, std::nullopt);
  part.bytes = saved->sum.bytes;
  part.checksum = saved->sum.checksum;
  part.error = saved->error;
  name.refill == 0 ? saved_.push_back(part) : feeder_->written(part, outbox);
}

void Server::start_save(uint64_t refill) {
  const Progress progress = shard_->progress();
  writing_ = {{plan_.generation, shard_->step(), options_.self.incarnation, refill},
              {.step = shard_->step(),
               .samples = progress.samples,
               .model_step = progress.step,
               .writer = options_.self.incarnation,
               .last = sync_ != nullptr && sync_->previous().stop,
               .trained = shard_->trained()}};
  disk_.start_save(store_->snapshot(), writing_->name);
}

void Server::start_due_save(Outbox& outbox) {
  if (writing_) return;
  // First, or frequent checkpoints would keep a replica waiting for ever.
  if (feeder_ && !feeder_->seed()) {
    start_save(feeder_->since());
    feeder_->begun(writing_->part, sync_->previous());
    sync_->set_record([this](Replay replay) { feeder_->record(std::move(replay)); });
    return;
  }
  const uint64_t step = shard_->step();
  const bool wanted = sync_ != nullptr && sync_->wants_save();
  if (!wanted && !(plan_.save_at == step && last_snapshot_ < step)) return;
  if (own_.state != State::kFilling) {
    start_save(0);
    last_snapshot_ = step;
  }
  if (sync_ != nullptr) sync_->saved(outbox);
}

void Server::tick(Millis now, Outbox& outbox) {
  const size_t first = outbox.size();
  collect_save(outbox);
  if (shard_) start_due_save(outbox);
  catch_up(now, outbox);
  if (sync_ != nullptr) sync_->hold(plan_.hold || (feeder_ && feeder_->full()), outbox);
  if (shard_) start_due_save(outbox);
  if (feeder_) feeder_->answer(outbox);
  stamp(outbox, first);
}

void Server::stamp(Outbox& outbox, size_t first) const {
  for (size_t i = first; i < outbox.size(); ++i) outbox[i].stamp = plan_.stamp();
}

Heartbeat Server::report() const {
  Progress progress = shard_ ? shard_->progress() : Progress{.step = plan_.first_step};
  const bool stopped =
      progress.activity == Activity::kStopped || progress.activity == Activity::kNotFinite;
  if (refilling() && !caught_up_) {
    progress.activity = Activity::kRefilling;
    progress.subject = own_.source;
  } else if (!shard_) {
    progress.activity = own_.state == State::kFull ? Activity::kRestoring : Activity::kStandingBy;
  } else if (stopped && writing_) {
    progress.activity = Activity::kSaving;  // One that is seen to have stopped has no more to say.
  }
  progress.dropped_messages += dropped_;
  progress.since = own_.since;
  progress.snapshot = last_snapshot_;
  progress.writing = writing_.has_value();
  progress.stamp = plan_.stamp();
  progress.full |= too_large_;
  progress.room = room_;
  if (shard_ && plan_.halt) progress.halted = sync_ != nullptr ? sync_->previous() : Verdict();
  return {.progress = progress, .saved = saved_, .failure = failure_};
}

}  // namespace oarlock
