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

}  // namespace

Error overflow_error(const std::string& name, uint64_t step, std::span<const float> gradient,
                     double scale) {
  float largest = 0;
  for (const float value : gradient) largest = std::max(largest, std::abs(value));
  return Error(
      "parameter {} is not finite after step {}{}; scale large inputs down with data.transform, "
      "set optimizer.clip_norm, or lower optimizer.lr",
      quote(name), step + 1,
      gradient.empty() ? ""
                       : fmt::format(", in which its gradient reached {:.3g}", largest * scale));
}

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
    tables_.push_back(
        new_table(specs.tables[t], specs.seed, row_shape(options_.table_optimizer, bounds[t])));
    evictors_.emplace_back(bounds[t].evict_after_steps, ranges_.partitions.size());
  }
  waiting_shares_.resize(states_.size());
  for (size_t t = 0; t < states_.size(); ++t) {
    if (bounds[t].admits_all()) continue;
    states_[t].admission.emplace(bounds[t].min_count);
    states_[t].counts = tables_.size();
    tables_.push_back(new_table(counts_of(specs.tables[t]), 0, kCountShape));
    evictors_.emplace_back(bounds[t].evict_after_steps, ranges_.partitions.size());
    std::vector<uint64_t>& shares = waiting_shares_.emplace_back();
    for (size_t p = 0; bounds[t].max_rows > 0 && p < kPartitions; ++p) {
      shares.push_back(even_part(bounds[t].most_waiting(), kPartitions, p).size());
    }
  }
  if (std::ranges::none_of(bounds, &TableBounds::evicts)) evictors_.clear();
  for (Table& table : tables_) table.set_today(options_.prior.all);
  set_script_rates({});
  if (!options_.spill.folder.empty() && !tables_.empty()) start_spilling();
}

Table Store::new_table(const TableSpec& spec, uint64_t seed, const RowShape& shape) const {
  const SpillOptions& spill = options_.spill;
  return {spec, seed, shape, ranges_.partitions,
          spill.folder.empty() ? 0 : spill.memory / states_.size() + 1};
}

Store Store::fresh() const {
  Store store(options_, *pool_);
  store.set_script_rates(script_rates_);
  return store;
}

void Store::set_script_rates(Rates rates) {
  script_rates_ = std::move(rates);
  const Rates all = merged(options_.rates, script_rates_);
  std::vector<Rate> each;
  for (const DenseSpec& spec : options_.specs.dense) each.push_back(rate_of(all, spec.name));
  for (size_t t = 0; t < states_.size(); ++t) {
    const Rate& rate = each.emplace_back(rate_of(all, tables_[t].spec().name));
    // A device is told how to read absent rows as the tables move there.
    if (tables_on_device() && rate.frozen != is_frozen_table(t))
      move_tables_to_host(TablePlace::kHost);
  }
  rates_ = std::move(each);
  freeze_resident();
}

size_t Store::dense_bytes() const {
  const size_t planes = dense_planes() + (options_.keeps_earlier ? 1 : 0);
  return planes * ranges_.floats.size() * sizeof(float);
}

size_t Store::bytes() const {
  size_t bytes = dense_bytes();
  for (size_t t = 0; t < states_.size(); ++t) bytes += table_bytes(t);
  return bytes;
}

// A table on a device counts too, since it may have to come back.
size_t Store::table_bytes(size_t table) const {
  const auto own = [&](size_t t) { return tables_[t].bytes() + spill_index_bytes(t); };
  return own(table) + (tables_on_device() ? tables_[table].growth(rows(table)) : 0) +
         (counts_ids(table) ? own(states_[table].counts) : 0);
}

size_t Store::growth(const GradientView& gradient) const {
  size_t bytes = 0;
  for (size_t t = 0; t < states_.size(); ++t) {
    if (is_frozen_table(t)) continue;
    const size_t ids = std::max(gradient.tables[t].ids.size(), states_[t].most_new_rows);
    bytes += tables_[t].growth(ids) + (counts_ids(t) ? tables_[states_[t].counts].growth(ids) : 0);
  }
  return bytes;
}

const float* Store::dense_plane(size_t plane) const {
  return plane == 0 ? weights_->data() : state_.data() + (plane - 1) * ranges_.floats.size();
}

float* Store::writable_dense_plane(size_t plane) {
  refresh();
  if (has_resident_model()) newer_ = Newer::kHost;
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
  if (purpose == Purpose::kEarlier) return read_earlier(ids);
  Params params;
  write_resident_dense();
  bring_in(ids);
  const bool rounds = options_.rounds_reads && !is_scoring(purpose);
  if (wants_dense(purpose) && !has_resident_model())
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
    if (tables_on_device()) continue;
    LastRead& last = states_[t].last_read;
    last.ids = is_scoring(purpose) || trains_on_zeros(t) ? Array<Id>() : ids[t];
    last.weights = rounds ? Array<float>() : params.rows[t];
    last.numbers.resize(ids[t].size());
  }
  const auto absent_as_zeros = [&](size_t t) {
    return (is_scoring(purpose) && tables_[t].spec().rows == 0) || trains_on_zeros(t);
  };
  const auto weights_of = [&](size_t t) { return const_cast<float*>(params.rows[t].data()); };
  if (tables_on_device() && floats > 0) {
    std::vector<DeviceTables::Read> reads;
    for (size_t t = 0; t < states_.size(); ++t)
      reads.push_back({ids[t], weights_of(t), absent_as_zeros(t)});
    devices_.tables->read(reads);
  }
  cut_chunks([&](size_t t) { return ids[t].size(); });
  pool_->run(chunks_.size(), [&](size_t p) {
    const auto& [t, rows] = chunks_[p];
    const TableSpec& spec = tables_[t].spec();
    float* const weights = weights_of(t) + rows.first * spec.dim;
    if (!tables_on_device()) {
      tables_[t].read({ids[t].data() + rows.first, rows.size()}, weights,
                      &states_[t].last_read.numbers[rows.first], absent_as_zeros(t));
    }
    if (rounds) round_to_bf16(weights, weights, rows.size() * spec.dim);
    // No step applies anything to these rows, which is when others count as used.
    for (size_t i = rows.first; spill_ && is_frozen_table(t) && i < rows.end; ++i) {
      const uint32_t number = states_[t].last_read.numbers[i];
      if (number != RowIndex::kAbsent) tables_[t].uses(number).note_use();
    }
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
  ledger(table).find(ids, numbers.data());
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
  return evictors_[table].surplus(tiered(table), use, max_rows);
}

std::vector<Surplus> Store::surpluses(const GradientView& gradient, uint64_t step) {
  bring_in(gradient);
  const auto is_capped = [](const TableBounds& bounds) { return bounds.max_rows > 0; };
  std::vector<Surplus> all(std::ranges::any_of(options_.bounds, is_capped) ? states_.size() : 0);
  pool_->run(all.size(), [&](size_t t) { all[t] = surplus(t, gradient, step); });
  return all;
}

void Store::apply(const GradientView& gradient, const StepCount& count, double scale,
                  std::span<const RowAge> oldest_kept) {
  if (copy_budget_) copy_budget_->wait_to_start_step();
  bring_in(gradient);
  // The candidates are found anew, since a replica that replays a step has offered none.
  pool_->run(std::min(oldest_kept.size(), states_.size()), [&](size_t t) {
    if (oldest_kept[t] == RowAge()) return;
    const Surplus offer = surplus(t, gradient, count.step);
    for (const RowAge& row : offer.candidates) {
      if (row < oldest_kept[t]) states_[t].leaving.push_back(row.id);
    }
  });
  const StepUpdate update = step_update(count, scale);
  if (options_.keeps_earlier) keep_earlier(gradient, update.date);
  for (Table& table : tables_) table.set_today(update.date);
  apply_on_devices(gradient, update, count.step);
  apply_on_host(gradient, update, count.step);
  settle_step(gradient);
  move_tables_to_device();
}

StepUpdate Store::step_update(const StepCount& count, double scale) const {
  const PriorSteps& prior = options_.prior;
  const StepCount of_dense(count.step, prior.dense + count.updates);
  const StepCount of_tables(count.step, prior.tables + count.updates);
  const Update usual_dense = dense_update(options_.dense_optimizer, of_dense, scale);
  const Update usual_tables = table_update(options_.table_optimizer, of_tables, scale);
  // Asynchronous steps come out of order, and dates must not fall.
  StepUpdate update{
      .scale = usual_dense.scale,
      .date = std::max(tables_.empty() ? 0 : tables_[0].today(), prior.all + count.step)};
  const std::vector<DenseSpec>& dense = options_.specs.dense;
  update.dense.resize(dense.size());
  update.tables.resize(states_.size());
  const auto at_rate = [](OptimizerOptions options, double lr) {
    options.lr = lr;
    return options;
  };
  for (size_t p = 0; p < dense.size(); ++p) {
    const auto& [lr, frozen] = rates_[p];
    const Update own =
        lr ? dense_update(at_rate(options_.dense_optimizer, *lr), of_dense, scale) : usual_dense;
    if (!frozen) update.dense[p] = dense[p].bias ? own.for_bias() : own;
  }
  for (size_t t = 0; t < states_.size(); ++t) {
    const auto& [lr, frozen] = rates_[dense.size() + t];
    if (frozen) continue;
    update.tables[t] =
        lr ? table_update(at_rate(options_.table_optimizer, *lr), of_tables, scale) : usual_tables;
  }
  return update;
}

void Store::apply_on_host(const GradientView& gradient, const StepUpdate& update, uint64_t step) {
  const size_t first_on_host = tables_on_device() ? states_.size() : 0;  // Among all_tables().
  pool_->run(states_.size() - first_on_host, [&](size_t t) { find_rows(t, gradient); });
  cut_chunks([&](size_t t) { return t < first_on_host ? 0 : states_[t].rows.size(); });
  float* weights = has_resident_model() ? nullptr : own_plane(0);
  const auto update_chunk = [&](size_t t, const Range& part) {
    const std::optional<Update>& own = update.tables[t];
    if (!own) return;
    const Table& table = tables_[t];
    const size_t dim = table.spec().dim;
    const std::span<float* const> rows(states_[t].rows.data() + part.first, part.size());
    const float* values = states_[t].gradient.values + part.first * dim;
    if (!(table.shape().squares ? update_rows_rowwise : update_rows)(*own, values, rows, dim))
      throw overflow_error(table.spec().name, step, {values, rows.size() * dim}, update.scale);
    if (!table.shape().dated) return;
    for (float* row : rows) table.set_date(row, table.today());
  };
  const auto update_block = [&](const Block& block) {
    const DenseSpec& spec = options_.specs.dense[block.parameter];
    const size_t offset = offset_of(block);
    const float* values = gradient.dense + offset;
    const std::optional<Update>& own = update.dense[block.parameter];
    const bool keeps = options_.dense_optimizer.keeps_gradient && !spec.assigned;
    if (!own || (!gradient.used.empty() && gradient.used[block.parameter] == 0)) {
      if (keeps) std::fill_n(weights + offset, block.size, kNoGradient);
    } else if (spec.assigned || (keeps && update.scale == 1)) {
      std::copy_n(values, block.size, weights + offset);
    } else if (keeps) {
      std::transform(values, values + block.size, weights + offset,
                     [scale = update.scale](float sum) { return sum * scale; });
    } else if (!update_dense(*own, values, weights + offset,
                             state_.empty() ? nullptr : state_.data() + offset,
                             ranges_.floats.size(), block.size)) {
      throw overflow_error(spec.name, step, {values, block.size}, update.scale);
    }
  };
  const bool has_dense = !has_resident_model() && gradient.dense != nullptr;
  pool_->run(chunks_.size() + (has_dense ? blocks().size() : 0), [&](size_t task) {
    if (task < chunks_.size()) return update_chunk(chunks_[task].table, chunks_[task].rows);
    update_block(blocks()[task - chunks_.size()]);
  });
  if (!tracks_changes_ && evictors_.empty()) return;
  // The tables of a group share an index, so one thread takes them all.
  const std::vector<std::vector<size_t>> groups =
      spill_ ? table_groups() : std::vector<std::vector<size_t>>();
  pool_->run(spill_ ? groups.size() : tables_.size() - first_on_host, [&](size_t task) {
    if (!spill_) return evict_after_step(first_on_host + task);
    for (const size_t t : groups[task]) evict_after_step(t);
  });
}

void Store::evict_after_step(size_t table) {
  if (table >= states_.size()) return evict(table);
  TableState& state = states_[table];
  if (!evictors_.empty()) {
    tiered(table).remove(state.leaving);
    evictors_[table].evict(tiered(table), {}, &state.leaving);
  }
  note_changes(table, state.gradient.ids);
  state.leaving.clear();
}

void Store::evict(size_t table, std::span<const uint64_t> shares) {
  if (evictors_.empty()) return;
  evictors_[table].evict(tiered(table), shares.empty() ? waiting_shares_[table] : shares);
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
  for (size_t t = 0; t < tables_.size(); ++t)
    hash += t < states_.size() ? rows(t) : tables_[t].rows() + spilled_rows(t);
  std::vector<std::vector<float>> weights(states_.size());
  std::vector<DeviceTables::Read> reads;
  for (size_t t = 0; t < states_.size(); ++t) {
    const auto& [ids, values] = gradient.tables[t];
    const size_t dim = tables_[t].spec().dim;
    const size_t count = std::min(kRows, ids.size());
    const size_t first = key_of(step) % (ids.size() - count + 1);
    weights[t].resize(count * dim);
    reads.push_back({ids.subspan(first, count), weights[t].data(), false});
    if (!tables_on_device()) tables_[t].read(reads[t].ids, reads[t].weights);
    add(values + first * dim, weights[t].size());
  }
  if (tables_on_device()) devices_.tables->read(reads);
  for (const std::vector<float>& each : weights) add(each.data(), each.size());
  return hash;
}

void Store::assign(const std::string& name, std::span<const float> values) {
  const auto require = [&](size_t count) {
    if (values.size() != count)
      throw Error("{} takes {} values, not {}", name, count, values.size());
  };
  for (size_t p = 0; p < options_.specs.dense.size(); ++p) {
    const DenseSpec& spec = options_.specs.dense[p];
    if (spec.name != name) continue;
    require(element_count(spec.shape));
    assign_plane(p, 0, values);
  }
  for (Table& table : tables()) {
    const TableSpec& spec = table.spec();
    if (spec.name != name) continue;
    require(spec.rows * spec.dim);
    move_tables_to_host(TablePlace::kHost);
    Buffer<Id> ids(spec.rows);
    std::iota(ids.begin(), ids.end(), 0);
    assign_rows(table, ids, values.data());
  }
}

void Store::replace_rows(const std::string& name, std::span<const Id> ids,
                         std::span<const float> values) {
  for (size_t t = 0; t < states_.size(); ++t) {
    if (tables_[t].spec().name != name) continue;
    const size_t count = ids.size() * tables_[t].spec().dim;
    if (values.size() != count)
      throw Error("{} takes {} values, not {}", name, count, values.size());
    move_tables_to_host(TablePlace::kHost);
    clear_table(t);
    assign_rows(tables_[t], ids, values.data());
  }
}

void Store::assign_plane(size_t parameter, size_t plane, std::span<const float> values) {
  for (const Block& block : blocks()) {
    if (block.parameter != parameter) continue;
    std::copy_n(&values[block.element], block.size, writable_dense_plane(plane) + offset_of(block));
  }
}

void Store::assign_rows(Table& table, std::span<const Id> ids, const float* values) {
  constexpr size_t kChunkFloats = size_t{1} << 18;
  const size_t dim = table.spec().dim;
  const size_t chunk = divide_up(kChunkFloats, table.width());
  const auto is_ours = [&](Id id) { return ranges_.partitions.contains(partition_of(id)); };
  Buffer<Id> ours;
  Buffer<float*> rows;
  for (size_t first = 0; first < ids.size(); first += chunk) {
    const std::span<const Id> some = ids.subspan(first, std::min(chunk, ids.size() - first));
    ours.clear();
    for (const Id id : some) {
      if (is_ours(id)) ours.push_back(id);
    }
    make_room(Urgency::kWhileLoading);
    bring_in(&table - tables_.data(), ours);
    table.find_or_create(ours, rows);
    for (size_t i = 0, next = 0; i < some.size(); ++i) {
      if (is_ours(some[i])) std::copy_n(values + (first + i) * dim, dim, rows[next++]);
    }
  }
  make_room(Urgency::kNow);
}

}  // namespace oarlock
