#include "worker/node/trainer.h"

#include <algorithm>

namespace oarlock {
namespace {

// Each thread holds a batch in memory, twice. One thread is left for driving the device.
size_t loading_threads(const ThreadPool& pool) {
  return std::clamp<size_t>(pool.threads() - 1, 1, 16);
}

}  // namespace

Trainer::Trainer(const TrainerOptions& options, const Program& program, const TrainingRows& rows,
                 Backend& backend, ThreadPool& pool, LookAhead look_ahead, ScoredNodes scored)
    : options_(options),
      program_(program),
      rows_(rows),
      slicing_(program),
      scored_(std::move(scored)),
      backend_(backend),
      look_ahead_(look_ahead),
      loader_([this](LoadedBatch& batch, ThreadPool& own) { load(batch, own); },
              look_ahead == LookAhead::kFeedDevice ? loading_threads(pool) : 0, pool) {
  if (options.delay > 0) delayed_.emplace();
}

void Trainer::serve(Client& client, Outbox& outbox, const std::function<void()>& deliver) {
  if (client.need() == Client::Need::kIds) {
    give_ids(client, outbox);
  } else if (client.need() == Client::Need::kGradient) {
    if (!batch_) rows_.of_step(client.step());  // Throws if the step's own rows are gone.
    if (delayed_) return advance_delayed(client, outbox);
    // The tables may have left the device since the pull, which then lacked their rows.
    if (!batch_ || (!pulled_rows_ && !backend_.keeps_tables())) return client.pull_again();
    give_gradient(client, outbox, deliver);
  }
}

void Trainer::give_ids(Client& client, Outbox& outbox) {
  const auto [step, purpose] =
      delayed_ ? delayed_->wanted(client) : DelayedSteps::Wanted{client.step()};
  ids_.clear();
  for (; !prefetched_.empty() && prefetched_[0]->step <= step; prefetched_.pop_front())
    batch_ = prefetched_[0];
  if (!batch_ || batch_->step != step || batch_->mine != client.slices()) {
    batch_.reset();  // So that its buffers, which are in the cache, are used again.
    try {
      if (client.has_rows(step)) batch_ = loader_.get(step, client.slices());
    } catch (const RowsGone&) {
      // A worker that starts late is at a step that is long past, which a pull will tell it.
    } catch (const std::exception&) {
      if (step == client.step()) throw;  // Otherwise it is thrown if the job gets to that step.
    }
  }
  if (!batch_) {
    return client.give_ids(std::vector<Array<Id>>(program_.specs().tables.size()), outbox, purpose);
  }
  pulled_rows_ = !backend_.keeps_tables();
  ids_ = backend_.ids(batch_->input);
  client.give_ids(ids_, outbox, purpose);
  if (look_ahead_ == LookAhead::kPrefetch) send_prefetches(client, outbox);
}

void Trainer::send_prefetches(const Client& client, Outbox& outbox) {
  const uint64_t next = batch_->step + 1;
  if (!prefetched_.empty() &&
      (prefetched_[0]->step != next || prefetched_[0]->mine != client.slices()))
    prefetched_.clear();
  for (uint64_t step = next + prefetched_.size();
       step < next + kPrefetchSteps && client.has_rows(step); ++step) {
    try {
      prefetched_.push_back(loader_.get(step, client.slices()));
    } catch (const std::exception&) {
      return;  // It is thrown again if the job gets to that step.
    }
    client.give_prefetch(step - options_.delay, backend_.ids(prefetched_.back()->input), outbox);
  }
}

void Trainer::give_gradient(Client& client, Outbox& outbox, const std::function<void()>& deliver) {
  StepWork work{batch_->step, options_.slices, batch_->mine, batch_->input};
  if (look_ahead_ == LookAhead::kFeedDevice) {
    work.next = [this, step = work.step + 1, mine = work.mine]() -> SharedInput {
      try {
        next_ = loader_.get(step, mine);
        return next_->input;
      } catch (const std::exception&) {
        return nullptr;  // It is thrown again if the job gets to that step.
      }
    };
  }
  if (deliver) {
    work.early = [&](const GradientBucket& bucket) {
      client.give_bucket(bucket, outbox);
      deliver();
    };
  }
  client.give_gradient(gradient(*batch_, std::move(work), client.parameters(), ids_), outbox);
}

void Trainer::advance_delayed(Client& client, Outbox& outbox) {
  if (has_due_gradient()) compute_due();
  due_ = batch_;
  delayed_->advance(client, batch_ != nullptr, outbox);
}

void Trainer::compute_due() {
  // The back end has been given a later step's input since, so it is told this one again.
  const std::vector<Array<Id>> ids = backend_.ids(due_->input);
  delayed_->give_gradient(gradient(*due_, {due_->step, options_.slices, due_->mine, due_->input},
                                   delayed_->parameters(), ids));
  due_.reset();
}

std::vector<Push> Trainer::gradient(const LoadedBatch& batch, StepWork work,
                                    const ParameterView& parameters,
                                    std::span<const Array<Id>> ids) {
  std::vector<std::vector<RowScore>> scores(scored_.nodes.empty() ? 0 : work.mine.size());
  if (!scores.empty()) {
    work.watch = [&](size_t slice, std::span<const float* const> values) {
      scored_.add(batch.slices[slice].rows.samples, values, scores[slice]);
    };
  }
  backend_.load(parameters, ids);
  std::vector<Push> pushes = backend_.gradient(work);
  for (size_t i = 0; !scores.empty() && i < pushes.size(); ++i) {
    std::vector<RowScore> own;
    for (size_t slice = pushes[i].slice_range.first; slice < pushes[i].slice_range.end; ++slice)
      std::ranges::copy(scores[slice - work.mine.first], std::back_inserter(own));
    pushes[i].scores = Array(std::move(own));
  }
  return pushes;
}

void Trainer::load(LoadedBatch& batch, ThreadPool& pool) const {
  batch.slices.resize(batch.mine.size());
  batch.feeds.resize(batch.mine.size());
  const std::shared_ptr<const TrainingRows::Stretch> stretch = rows_.of_step(batch.step);
  const uint64_t step = batch.step - stretch->first_step;
  if (stretch->negatives) stretch->negatives->draw(batch.step, pool, batch.negatives);
  pool.run(batch.mine.size(), [&](size_t i) {
    // A short last batch is cut as evenly as any other, so some slices may be empty.
    const Range part =
        slicing_.slice(stretch->order.batch_rows(step), options_.slices, batch.mine.first + i);
    LoadedBatch::Slice& slice = batch.slices[i];
    slice.numbers.resize(part.size());
    stretch->order.rows_of(step, part.first, part.size(), slice.numbers.data());
    stretch->data.read(slice.numbers, slice.rows.samples);
    rows_.binding().bind(slice.rows, batch.feeds[i]);
    batch.negatives.add_to(program_, batch.feeds[i]);
  });
  batch.input = backend_.prepare(batch.feeds, pool);
}

}  // namespace oarlock
