// The part of Store that keeps parameters on devices.

#include <algorithm>
#include <utility>

#include "common/core/check.h"
#include "pserver/store/snapshot.h"
#include "pserver/store/store.h"

namespace oarlock {
namespace {

bool has_bounds(const TableBounds& bounds) { return !bounds.admits_all() || bounds.evicts(); }

// Moving large tables takes long, and must not pass for a stall. Each finished task is progress.
void count_progress(ThreadPool& pool) {
  pool.run(1, [](size_t /*task*/) {});
}

}  // namespace

void Store::use_devices(const StoreDevices& devices) {
  devices_ = devices;
  if (spill_) devices_.tables = nullptr;
  if (devices_.model != nullptr) newer_ = Newer::kHost;
  if (devices_.tables != nullptr) devices_.tables->close();  // An earlier store may have used them.
  freeze_resident();
}

void Store::freeze_resident() {
  if (!has_resident_model()) return;
  std::vector<bool> frozen;
  frozen.reserve(rates_.size());
  for (const Rate& rate : rates_) frozen.push_back(rate.frozen);
  devices_.model->set_frozen(frozen);
}

void Store::replace(Store other, const std::set<std::string>& kept) {
  if (!kept.empty()) refresh();
  for (const Block& block : blocks()) {
    if (!kept.contains(options_.specs.dense[block.parameter].name)) continue;
    std::copy_n(dense_plane(0) + offset_of(block), block.size,
                other.writable_dense_plane(0) + offset_of(block));
  }
  std::optional<Snapshot> own;
  Buffer<float> weights;
  for (size_t t = 0; t < states_.size(); ++t) {
    if (!kept.contains(tables_[t].spec().name)) continue;
    const Table& table = tables_[t];
    const auto copy = [&](std::span<const Id> ids, std::span<const float> rows) {
      weights.clear();
      for (size_t i = 0; i < ids.size(); ++i)
        weights.append(rows.subspan(i * table.width(), table.spec().dim));
      other.assign_rows(other.tables_[t], ids, weights.data());
      count_progress(*pool_);
    };
    if (!own) own.emplace(*this);
    own->table(t).read(copy, [&] { count_progress(*pool_); });
  }
  own.reset();
  const StoreDevices devices = devices_;
  *this = std::move(other);
  use_devices(devices);
}

void Store::write_resident_dense() {
  if (newer_ != Newer::kHost) return;
  for (size_t plane = 0; plane < dense_planes(); ++plane)
    devices_.model->write(plane, {dense_plane(plane), ranges_.floats.size()});
  newer_ = Newer::kNeither;
}

void Store::refresh() {
  if (newer_ != Newer::kDevice) return;
  for (size_t plane = 0; plane < dense_planes(); ++plane)
    devices_.model->read(plane, {own_plane(plane), ranges_.floats.size()});
  newer_ = Newer::kNeither;
}

Measures Store::measure_resident(uint64_t step, double count, const StepRule& rule) {
  using enum ResidentModel::Fetch;
  ResidentModel& model = *devices_.model;
  if (tables_in_model()) {
    std::vector<size_t> rows = model.distinct_ids();
    for (size_t t = 0; t < rows.size(); ++t) {
      if (is_frozen_table(t)) rows[t] = 0;
      states_[t].most_new_rows = rows[t];
    }
    make_room_on_device(rows);
  }
  const bool with_norms = rule.clip_norm > 0;
  if (!states_.empty() && !tables_in_model()) return model.measure(with_norms, kAll);
  if (std::ranges::any_of(options_.bounds, has_bounds) || (tracks_changes_ && !states_.empty()))
    return model.measure(with_norms, kIdsAndCounts);
  if (count == 0) return model.measure(with_norms, kNothing);
  Measures measures = model.measure_and_apply(step_update(step, 0), rule.clip_norm,
                                              rule.divisor > 0 ? rule.divisor : count);
  if (measures.finite) applied_scale_ = measures.scale;
  return measures;
}

void Store::make_room_on_device(std::span<const size_t> rows) {
  if (!devices_.tables->make_room(rows)) move_tables_to_host(TablePlace::kOutgrewGpu);
}

// Takes the table's ledger through the step, as `apply_on_host` would take the table.
TableChange Store::change_of(size_t table, const GradientView& gradient) {
  TableState& state = states_[table];
  const SparseView& rows = gradient.tables[table];
  if (!state.ledger) return {rows, rows.ids};
  Table& ledger = *state.ledger;
  ledger.set_today(tables_[table].today());
  const std::span<const Id> admitted =
      state.admission
          ? state.admission->admit(rows, gradient.counts[table], ledger, tables_[state.counts]).ids
          : rows.ids;
  ledger.find_or_create(admitted, state.rows);
  for (float* row : state.rows) ledger.set_date(row, ledger.today());
  ledger.remove(state.leaving);
  if (!evictors_.empty()) evictors_[table].evict(TieredTable(ledger), {}, &state.leaving);
  return {rows, admitted, state.leaving};
}

void Store::apply_on_devices(const GradientView& gradient, const StepUpdate& update,
                             uint64_t step) {
  if (tables_on_device() && !tables_in_model()) {
    std::vector<size_t> rows;
    for (const SparseView& table : gradient.tables) rows.push_back(table.ids.size());
    make_room_on_device(rows);
  }
  std::vector<TableChange> changes(tables_on_device() ? states_.size() : 0);
  pool_->run(changes.size(), [&](size_t t) {
    changes[t] = change_of(t, gradient);
    note_changes(t, changes[t].admitted);
  });

  if (const std::optional<float> scale = std::exchange(applied_scale_, std::nullopt)) {
    OARLOCK_CHECK(*scale == update.scale);  // The device has decided as the host has.
  } else if (has_resident_model()) {
    devices_.model->apply(update, std::span(changes).first(tables_in_model() ? changes.size() : 0));
  }
  if (has_resident_model()) newer_ = Newer::kDevice;
  if (!tables_on_device()) return;
  if (!tables_in_model()) devices_.tables->apply(update, changes);
  for (TableState& state : states_) state.leaving.clear();
  if (const std::optional<size_t> table = devices_.tables->overflowed())
    throw overflow_error(tables_[*table].spec().name, step);
}

void Store::clear_table(size_t table) {
  Table& old = tables_[table];
  Table empty = new_table(old.spec(), options_.specs.seed, old.shape());
  clear_spilled(table);
  empty.set_today(old.today());
  old = std::move(empty);
  states_[table].last_read = {};
}

void Store::move_tables_to_device() {
  if (devices_.tables == nullptr || table_place_ != TablePlace::kHost || states_.empty() ||
      std::ranges::any_of(tables(), &Table::has_snapshot)) {
    return;
  }
  DeviceTables& device = *devices_.tables;
  std::vector<DeviceTables::Spec> specs;
  std::vector<size_t> sizes;
  for (size_t t = 0; t < states_.size(); ++t) {
    specs.push_back({tables_[t].spec(), tables_[t].shape(), trains_on_zeros(t)});
    sizes.push_back(tables_[t].rows());
  }
  if (!device.open(std::move(specs), options_.specs.seed, ranges_.partitions) ||
      !device.make_room(sizes)) {
    device.close();
    table_place_ = TablePlace::kOutgrewGpu;
    return;
  }

  constexpr size_t kChunkFloats = size_t{1} << 16;
  std::vector<std::optional<Table>> ledgers(states_.size());
  Buffer<Id> ids;
  Buffer<float> rows;
  Buffer<float*> dates;
  for (size_t t = 0; t < states_.size(); ++t) {
    const Table& table = tables_[t];
    std::optional<Table>& ledger = ledgers[t];
    if (has_bounds(options_.bounds[t]))
      ledger.emplace(TableSpec{table.spec().name}, 0, RowShape{.dated = true}, ranges_.partitions);
    const auto send = [&] {
      device.insert(t, ids, rows.data());
      if (ledger) ledger->find_or_create(ids, dates);
      for (size_t i = 0; ledger && table.shape().dated && i < ids.size(); ++i)
        ledger->set_date(dates[i], table.date(&rows[i * table.width()]));
      ids.clear();
      rows.clear();
    };
    for (size_t p = ranges_.partitions.first; p < ranges_.partitions.end;
         p = table.neighbours(p).end) {
      table.for_each_row(table.neighbours(p), [&](Table::Entry entry) {
        ids.push_back(entry.id);
        rows.append({entry.row, table.width()});
        if (rows.size() + 2 * ids.size() >= kChunkFloats) send();
      });
      count_progress(*pool_);
    }
    send();
    if (ledger) ledger->set_today(table.today());
  }
  // Only now, so that a failure above has lost nothing.
  for (size_t t = 0; t < states_.size(); ++t) {
    states_[t].ledger = std::move(ledgers[t]);
    clear_table(t);
  }
  table_place_ = TablePlace::kGpu;
}

void Store::move_tables_to_host(TablePlace why) {
  if (!tables_on_device()) return;
  const std::vector<std::shared_ptr<TableImage>> images = devices_.tables->images();
  Buffer<float*> rows;
  for (size_t t = 0; t < states_.size(); ++t) {
    Table& table = tables_[t];
    const auto emit = [&](std::span<const Id> ids, std::span<const float> values) {
      table.find_or_create(ids, rows);
      for (size_t i = 0; i < ids.size(); ++i)
        copy_row(&values[i * table.width()], table.width(), rows[i]);
    };
    images[t]->read(emit, [&] { count_progress(*pool_); });
  }
  for (TableState& state : states_) {
    state.ledger.reset();
    state.most_new_rows = 0;
  }
  devices_.tables->close();
  table_place_ = why;
}

}  // namespace oarlock
