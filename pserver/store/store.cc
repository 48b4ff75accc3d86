#include "pserver/store/store.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "common/core/error.h"
#include "common/core/text.h"
#include "common/formats/checkpoint.h"

namespace oarlock {
namespace {

constexpr size_t kChunkRows = 2048;

Error overflow(const std::string& name, uint64_t step, std::span<const float> gradient,
               double scale) {
  float largest = 0;
  for (const float value : gradient) largest = std::max(largest, std::abs(value));
  return Error(
      "parameter {} is not finite after step {}, in which its gradient reached {:.3g}; scale "
      "large inputs down with data.transform, set optimizer.clip_norm, or lower optimizer.lr",
      quote(name), step + 1, largest * scale);
}

}  // namespace

RowShape row_shape(const OptimizerOptions& optimizer, const TableBounds& bounds) {
  return {optimizer.rowwise ? 1 : plane_count(optimizer), optimizer.rowwise, bounds.evicts()};
}

Store::Store(StoreOptions options, ThreadPool& pool)
    : options_(std::move(options)),
      pool_(&pool),
      layout_(options_.specs.dense),
      ranges_(layout_.shard(options_.shard, options_.shards)),
      weights_(std::make_shared<ShmFloats>(ranges_.floats.size(), options_.in_shm)),
      states_(options_.specs.tables.size()) {
  const ParameterSpecs& specs = options_.specs;
  state_.assign((dense_planes() - 1) * ranges_.floats.size(), 0);
  pool_->run(blocks().size(), [&](size_t b) {
    const Block& block = blocks()[b];
    const DenseSpec& spec = specs.dense[block.parameter];
    InitialValues(specs.seed, spec.name, spec.initializer)
        .dense(block.element, {weights_->data() + offset_of(block), block.size});
  });
  std::vector<TableBounds>& bounds = options_.bounds;
  bounds.resize(states_.size());
  for (size_t t = 0; t < states_.size(); ++t) {
    tables_.emplace_back(specs.tables[t], specs.seed,
                         row_shape(options_.table_optimizer, bounds[t]), ranges_.partitions);
    evictors_.emplace_back(bounds[t].evict_after_steps, ranges_.partitions.size());
  }
  waiting_shares_.resize(states_.size());
  for (size_t t = 0; t < states_.size(); ++t) {
    if (bounds[t].admits_all()) continue;
    states_[t].admission.emplace(bounds[t].min_count);
    states_[t].counts = tables_.size();
    tables_.emplace_back(counts_of(specs.tables[t]), 0, kCountShape, ranges_.partitions);
    evictors_.emplace_back(bounds[t].evict_after_steps, ranges_.partitions.size());
    std::vector<uint64_t>& shares = waiting_shares_.emplace_back();
    for (size_t p = 0; bounds[t].max_rows > 0 && p < kPartitions; ++p) {
      shares.push_back(even_part(bounds[t].most_waiting(), kPartitions, p).size());
    }
  }
  if (std::ranges::none_of(bounds, &TableBounds::evicts)) evictors_.clear();
  for (Table& table : tables_) table.set_today(options_.prior.all);
}

size_t Store::bytes() const {
  size_t bytes = dense_planes() * ranges_.floats.size() * sizeof(float);
  for (const Table& table : tables_) bytes += table.bytes();
  return bytes;
}

size_t Store::growth(const GradientView& gradient) const {
  size_t bytes = 0;
  for (size_t t = 0; t < states_.size(); ++t) {
    const size_t ids = gradient.tables[t].ids.size();
    bytes += tables_[t].growth(ids) + (counts_ids(t) ? tables_[states_[t].counts].growth(ids) : 0);
  }
  return bytes;
}

const float* Store::dense_plane(size_t plane) const {
  return plane == 0 ? weights_->data() : state_.data() + (plane - 1) * ranges_.floats.size();
}

Store Store::fresh() const {
  Store store(options_, *pool_);
  if (resident_ != nullptr) store.keep_dense_on(*resident_);
  return store;
}

void Store::keep_dense_on(ResidentDense& device) {
  resident_ = &device;
  newer_ = Newer::kHost;
}

void Store::refresh() {
  if (newer_ != Newer::kDevice) return;
  for (size_t plane = 0; plane < dense_planes(); ++plane) {
    resident_->read(plane, {own_plane(plane), ranges_.floats.size()});
  }
  newer_ = Newer::kNeither;
}

float* Store::writable_dense_plane(size_t plane) {
  refresh();
  if (resident_ != nullptr) newer_ = Newer::kHost;
  return own_plane(plane);
}

Array<float> Store::rounded_weights() {
  if (!rounded_.empty()) return rounded_;
  const std::shared_ptr<Buffer<float>> rounded = roundings_.take();
  if (rounded->empty()) rounded->assign(weights_->size(), 0);  // For the padding.
  pool_->run(blocks().size(), [&](size_t b) {
    const size_t offset = offset_of(blocks()[b]);
    round_to_bf16(weights_->data() + offset, rounded->data() + offset, blocks()[b].size);
  });
  return rounded_ = Array<float>(rounded);
}

float* Store::own_plane(size_t plane) {
  rounded_ = {};
  if (plane == 0 && (!is_sole_owner(weights_) || weights_->has_readers())) {
    const auto copy = std::make_shared<ShmFloats>(weights_->size(), options_.in_shm);
    std::copy_n(weights_->data(), weights_->size(), copy->data());
    weights_ = copy;
  }
  return const_cast<float*>(dense_plane(plane));
}

template <typename CountIds>
void Store::cut_chunks(const CountIds& count_ids) {
  chunks_.clear();
  for (size_t t = 0; t < states_.size(); ++t) {
    const size_t count = count_ids(t);
    for (size_t first = 0; first < count; first += kChunkRows) {
      chunks_.push_back({t, {first, std::min(count, first + kChunkRows)}});
    }
  }
}

Params Store::read(std::span<const Array<Id>> ids, Purpose purpose) {
  Params params;
  if (newer_ == Newer::kHost) {
    for (size_t plane = 0; plane < dense_planes(); ++plane) {
      resident_->write(plane, {dense_plane(plane), ranges_.floats.size()});
    }
    newer_ = Newer::kNeither;
  }
  const bool rounds = options_.rounds_reads && !is_scoring(purpose);
  if (wants_dense(purpose) && resident_ == nullptr)
    params.dense = rounds ? rounded_weights() : weights_->share(weights_);
  const auto floats_of = [&](size_t t) { return ids[t].size() * tables_[t].spec().dim; };
  size_t floats = 0;
  for (size_t t = 0; t < states_.size(); ++t) floats += round_up(floats_of(t), kAlignedFloats);
  const std::shared_ptr<Buffer<float>> reply = replies_.take();
  reply->clear();
  reply->resize(floats);
  params.rows.resize(states_.size());
  for (size_t t = 0, offset = 0; t < states_.size(); ++t) {
    if (ids[t].empty()) continue;  // A script reads one table at a time.
    params.rows[t] = Array<float>(reply).slice(offset, floats_of(t));
    offset += round_up(floats_of(t), kAlignedFloats);
    LastRead& last = states_[t].last_read;
    last.ids = is_scoring(purpose) || counts_ids(t) ? Array<Id>() : ids[t];
    last.weights = rounds ? Array<float>() : params.rows[t];
    last.numbers.resize(ids[t].size());
  }
  cut_chunks([&](size_t t) { return ids[t].size(); });
  pool_->run(chunks_.size(), [&](size_t p) {
    const auto& [t, rows] = chunks_[p];
    const TableSpec& spec = tables_[t].spec();
    float* const weights = const_cast<float*>(params.rows[t].data()) + rows.first * spec.dim;
    tables_[t].read({ids[t].data() + rows.first, rows.size()}, weights,
                    &states_[t].last_read.numbers[rows.first],
                    (is_scoring(purpose) && spec.rows == 0) || counts_ids(t));
    if (rounds) round_to_bf16(weights, weights, rows.size() * spec.dim);
  });
  return params;
}

void Store::find_rows(size_t table, const GradientView& gradient) {
  TableState& state = states_[table];
  state.gradient = gradient.tables[table];
  if (state.admission) {
    state.gradient = state.admission->admit(state.gradient, gradient.counts[table], tables_[table],
                                            tables_[state.counts]);
  }
  const std::span<const Id> ids = state.gradient.ids;
  LastRead& last = state.last_read;
  const Array<Id> read = std::exchange(last.ids, {});
  const bool same = std::equal(ids.begin(), ids.end(), read.begin(), read.end());
  tables_[table].find_or_create(ids, state.rows, same ? last.numbers.data() : nullptr,
                                last.weights.data());
  last.weights = {};
}

Surplus Store::surplus(size_t table, const GradientView& gradient, uint64_t step) {
  const uint64_t max_rows = options_.bounds[table].max_rows;
  if (max_rows == 0) return {};
  TableState& state = states_[table];
  const std::span<const Id> ids = gradient.tables[table].ids;
  std::vector<uint32_t> numbers(ids.size());
  tables_[table].find(ids, numbers.data());
  Evictor::Step& use = state.use;
  use.date = std::max(tables_[table].today(), options_.prior.all + step);
  use.ids.clear();
  use.is_new.clear();
  for (size_t i = 0; i < ids.size(); ++i) {
    const bool absent = numbers[i] == RowIndex::kAbsent;
    if (absent && state.admission &&
        !state.admission->is_due(ids[i], gradient.counts[table][i], tables_[state.counts]))
      continue;
    use.ids.push_back(ids[i]);
    use.is_new.push_back(absent ? 1 : 0);
  }
  return evictors_[table].surplus(tables_[table], use, max_rows);
}

std::vector<Surplus> Store::surpluses(const GradientView& gradient, uint64_t step) {
  const auto is_capped = [](const TableBounds& bounds) { return bounds.max_rows > 0; };
  std::vector<Surplus> all(std::ranges::any_of(options_.bounds, is_capped) ? states_.size() : 0);
  pool_->run(all.size(), [&](size_t t) { all[t] = surplus(t, gradient, step); });
  return all;
}

void Store::apply(const GradientView& gradient, const StepCount& count, double scale,
                  std::span<const RowAge> oldest_kept) {
  if (copy_budget_) copy_budget_->wait_to_start_step();
  // The candidates are found anew, since a replica that replays a step has offered none.
  pool_->run(std::min(oldest_kept.size(), states_.size()), [&](size_t t) {
    if (oldest_kept[t] == RowAge()) return;
    const Surplus offer = surplus(t, gradient, count.step);
    for (const RowAge& row : offer.candidates) {
      if (row < oldest_kept[t]) states_[t].leaving.push_back(row.id);
    }
  });
  const PriorSteps& prior = options_.prior;
  const Update for_dense =
      dense_update(options_.dense_optimizer, {count.step, prior.dense + count.updates}, scale);
  const Update for_tables =
      table_update(options_.table_optimizer, {count.step, prior.tables + count.updates}, scale);
  if (resident_ != nullptr) {
    resident_->apply(for_dense);
    newer_ = Newer::kDevice;
  }
  // Asynchronous steps come out of order, and dates must not fall.
  for (Table& table : tables_) table.set_today(std::max(table.today(), prior.all + count.step));
  pool_->run(states_.size(), [&](size_t t) { find_rows(t, gradient); });
  cut_chunks([&](size_t t) { return states_[t].rows.size(); });
  float* weights = own_plane(0);
  const auto update_chunk = [&](size_t t, const Range& part) {
    const Table& table = tables_[t];
    const size_t dim = table.spec().dim;
    const std::span<float* const> rows(states_[t].rows.data() + part.first, part.size());
    const float* values = states_[t].gradient.values + part.first * dim;
    if (!(table.shape().squares ? update_rows_rowwise : update_rows)(for_tables, values, rows, dim))
      throw overflow(table.spec().name, count.step, {values, rows.size() * dim}, scale);
    if (!table.shape().dated) return;
    for (float* row : rows) table.set_date(row, table.today());
  };
  const auto update_block = [&](const Block& block) {
    const DenseSpec& spec = options_.specs.dense[block.parameter];
    const size_t offset = offset_of(block);
    const float* values = gradient.dense + offset;
    if (!gradient.used.empty() && gradient.used[block.parameter] == 0) return;
    if (spec.assigned) {
      std::copy_n(values, block.size, weights + offset);
    } else if (!update_dense(spec.bias ? for_dense.for_bias() : for_dense, values, weights + offset,
                             state_.empty() ? nullptr : state_.data() + offset,
                             ranges_.floats.size(), block.size)) {
      throw overflow(spec.name, count.step, {values, block.size}, scale);
    }
  };
  pool_->run(chunks_.size() + (resident_ != nullptr ? 0 : blocks().size()), [&](size_t task) {
    if (task < chunks_.size()) return update_chunk(chunks_[task].table, chunks_[task].rows);
    update_block(blocks()[task - chunks_.size()]);
  });
  pool_->run(evictors_.size(), [&](size_t t) {
    if (t < states_.size()) {
      tables_[t].remove(states_[t].leaving);
      states_[t].leaving.clear();
    }
    evict(t);
  });
}

void Store::evict(size_t table, std::span<const uint64_t> shares) {
  if (evictors_.empty()) return;
  evictors_[table].evict(tables_[table], shares.empty() ? waiting_shares_[table] : shares);
}

uint64_t Store::digest(const GradientView& gradient, uint64_t step) const {
  constexpr size_t kRows = 4;
  uint64_t hash = step;
  const auto add = [&](const float* values, size_t count) {
    hash = key_of(hash) ^ hash_text({reinterpret_cast<const char*>(values), count * sizeof(float)});
  };
  if (!blocks().empty()) {
    const Block& block = blocks()[step % blocks().size()];
    add(gradient.dense + offset_of(block), block.size);
    for (size_t p = 0; p < dense_planes(); ++p) add(dense_plane(p) + offset_of(block), block.size);
  }
  std::vector<float> weights;
  for (const Table& table : tables_) hash += table.rows();
  for (size_t t = 0; t < states_.size(); ++t) {
    const auto& [ids, values] = gradient.tables[t];
    const size_t dim = tables_[t].spec().dim;
    const size_t count = std::min(kRows, ids.size());
    const size_t first = key_of(step) % (ids.size() - count + 1);
    weights.resize(count * dim);
    tables_[t].read(ids.subspan(first, count), weights.data());
    add(weights.data(), weights.size());
    add(values + first * dim, weights.size());
  }
  return hash;
}

void Store::assign(const std::string& name, std::span<const float> values) {
  const auto require = [&](size_t count) {
    if (values.size() != count)
      throw Error("{} takes {} values, not {}", name, count, values.size());
  };
  for (const Block& block : blocks()) {
    const DenseSpec& spec = options_.specs.dense[block.parameter];
    if (spec.name != name) continue;
    require(element_count(spec.shape));
    std::copy_n(&values[block.element], block.size, writable_dense_plane(0) + offset_of(block));
  }
  for (Table& table : tables()) {
    const TableSpec& spec = table.spec();
    if (spec.name != name) continue;
    require(spec.rows * spec.dim);
    Buffer<Id> ids(spec.rows);
    std::iota(ids.begin(), ids.end(), 0);
    assign_rows(table, ids, values.data());
  }
}

void Store::assign_rows(Table& table, std::span<const Id> ids, const float* values) {
  const size_t dim = table.spec().dim;
  const auto is_ours = [&](Id id) { return ranges_.partitions.contains(partition_of(id)); };
  Buffer<Id> ours;
  for (const Id id : ids) {
    if (is_ours(id)) ours.push_back(id);
  }
  Buffer<float*> rows;
  table.find_or_create(ours, rows);
  for (size_t i = 0, next = 0; i < ids.size(); ++i) {
    if (is_ours(ids[i])) std::copy_n(values + i * dim, dim, rows[next++]);
  }
}

}  // namespace oarlock
