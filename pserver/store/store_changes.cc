// The part of Store that gives what has changed, for a published model.

#include "pserver/store/store.h"

namespace oarlock {

void Store::note_changes(size_t table, std::span<const Id> updated) {
  if (!tracks_changes_ || is_frozen_table(table)) return;
  TableState& state = states_[table];
  state.changed.insert(updated);
  state.changed.insert(state.leaving);
}

// An id that has come and gone counts as removed, since a reader may be at a step in between.
TableDelta Store::changes_of(size_t table) {
  constexpr size_t kPartRows = 8192;
  TableDelta delta;
  Buffer<Id>& ids = delta.ids = states_[table].changed.take();
  if (options_.bounds[table].evicts()) {
    const TieredTable all = tiered(table);
    Buffer<uint32_t> numbers(ids.size());
    ledger(table).find(ids, numbers.data());
    size_t present = 0;
    for (size_t i = 0; i < ids.size(); ++i) {
      const bool has_row = numbers[i] != RowIndex::kAbsent || (spill_ && all.date_of(ids[i]));
      has_row ? void(ids[present++] = ids[i]) : delta.removed.push_back(ids[i]);
    }
    ids.resize(present);
  }
  const size_t dim = tables_[table].spec().dim;
  delta.weights.resize(ids.size() * dim);
  const auto read_part = [&](size_t part) {
    const size_t first = part * kPartRows;
    const std::span<const Id> some(&ids[first], std::min(kPartRows, ids.size() - first));
    make_room(Urgency::kIfFarOver);
    bring_in(table, some);
    tables_[table].read(some, &delta.weights[first * dim]);
  };
  const size_t parts = tables_on_device() ? 0 : divide_up(ids.size(), kPartRows);
  // The changed rows need not fit in memory together.
  for (size_t part = 0; spill_ && part < parts; ++part) read_part(part);
  if (!spill_) pool_->run(parts, read_part);
  return delta;
}

Delta Store::take_changes() {
  refresh();
  Delta delta;
  // The padding between parameters is no part of the model, and must not differ between replicas.
  delta.dense.assign(ranges_.floats.size(), 0);
  for (const Block& block : blocks())
    std::copy_n(dense_plane(0) + offset_of(block), block.size, &delta.dense[offset_of(block)]);
  for (size_t t = 0; t < states_.size(); ++t) delta.tables.push_back(changes_of(t));
  if (!tables_on_device()) return delta;
  std::vector<DeviceTables::Read> reads;
  reads.reserve(delta.tables.size());
  for (TableDelta& table : delta.tables) reads.push_back({table.ids, table.weights.data(), false});
  devices_.tables->read(reads);
  return delta;
}

}  // namespace oarlock
