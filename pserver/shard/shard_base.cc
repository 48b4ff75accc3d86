#include "pserver/shard/shard_base.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <utility>

namespace oarlock {

ShardBase::ShardBase(ShardOptions options, Store& store, ThreadPool& pool)
    : options_(std::move(options)),
      store_(store),
      sum_(store, options_.slices, pool),
      step_(options_.first_step),
      samples_(options_.first_samples),
      pool_(pool) {}

bool ShardBase::are_own_ids(std::span<const Id> ids) const {
  if (ids.empty()) return true;
  uint64_t key = key_of(ids[0]);
  bool ascending = true;
  for (const Id id : ids.subspan(1)) ascending &= std::exchange(key, key_of(id)) < key_of(id);
  const Range& mine = store_.ranges().partitions;
  return ascending && mine.contains(partition_of(ids[0])) && mine.contains(partition_of_key(key));
}

template <typename IdsOf>
bool ShardBase::are_own_ids(size_t tables, const IdsOf& ids_of) const {
  std::atomic<bool> own = true;
  pool_.run(tables, [&](size_t t) {
    if (!are_own_ids(ids_of(t))) own = false;
  });
  return own;
}

bool ShardBase::fits_model(const std::vector<Array<Id>>& ids) const {
  return ids.size() == store_.tables().size() &&
         are_own_ids(ids.size(), [&](size_t t) -> std::span<const Id> { return ids[t]; });
}

bool ShardBase::fits_model(const Push& push) const {
  if (!(std::isfinite(push.totals.count) && push.totals.count >= 0) ||
      push.dense.size() > store_.exchanged_floats() ||
      push.tables.size() != store_.tables().size() ||
      (!push.used.empty() && push.used.size() != store_.options().specs.dense.size())) {
    return false;
  }
  for (size_t t = 0; t < push.tables.size(); ++t) {
    const auto& [ids, values, counts] = push.tables[t];
    if (values.size() != ids.size() * store_.tables()[t].spec().dim ||
        counts.size() != (store_.counts_ids(t) ? ids.size() : 0))
      return false;
  }
  return are_own_ids(push.tables.size(),
                     [&](size_t t) -> std::span<const Id> { return push.tables[t].ids; });
}

Params ShardBase::read(const Pull& pull) {
  store_.take_prefetched(pull.step);
  Params params = store_.read(pull.ids, pull.purpose);
  params.step = pull.step;
  params.request = pull.request;
  return params;
}

void ShardBase::apply(const CommitDecision& decision, StepCount when, uint64_t step) {
  if (options_.applying) options_.applying(step, false);
  commit_step(store_, sum_, decision, when, options_.divisor);
  if (options_.applying) options_.applying(step, true);
  constexpr double kKept = 0.98;
  const Totals& applied = sum_.totals();
  samples_ += applied.samples;
  options_.trained += applied;
  recent_ = {recent_.loss * kKept + applied.loss, recent_.count * kKept + applied.count};
}

bool ShardBase::fills_memory() {
  const size_t growth = store_.spills() ? 0 : 2 * store_.growth(sum_.gradient());
  return full_ |= !store_.fits(options_.memory_limit - std::min(growth, options_.memory_limit));
}

Progress ShardBase::progress() const {
  Progress progress{.step = step_,
                    .server = {.samples = samples_,
                               .loss = recent_.count > 0 ? recent_.loss / recent_.count : 0,
                               .dropped_messages = dropped_,
                               .bytes = store_.bytes(),
                               .full = full_,
                               .table_place = store_.table_place(),
                               .spill = store_.spill_progress()}};
  for (size_t t = 0; t < store_.tables().size(); ++t) {
    progress.server.tables.push_back({store_.rows(t), store_.table_bytes(t)});
    progress.server.rows += store_.rows(t);
  }
  return progress;
}

}  // namespace oarlock
