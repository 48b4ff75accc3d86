#include "pserver/store/snapshot.h"

#include <algorithm>

#include "common/core/error.h"
#include "pserver/store/spill.h"

namespace oarlock {

Snapshot::Snapshot(const Store& store) : Snapshot(store, store.device_images()) {}

Snapshot::Snapshot(const Store& store, std::vector<std::shared_ptr<TableImage>> on_device)
    : store_(store),
      script_rates_(store.script_rates()),
      earlier_(store.earlier()),
      on_device_(std::move(on_device)) {
  for (size_t plane = 0; plane < store.dense_planes(); ++plane) {
    dense_.emplace_back(nullptr, std::span(store.dense_plane(plane), store.ranges().floats.size()));
  }
  size_t bytes = 0;
  for (const Table& table : store.all_tables()) bytes += table.bytes();
  budget_ = std::make_shared<CopyBudget>(bytes);
  for (const Table& table : store.all_tables()) {
    tables_.push_back(std::make_shared<TableSnapshot>(table, budget_));
  }
  if (!store.spill_) return;
  const std::vector<std::shared_ptr<TableImage>> in_memory(tables_.begin(), tables_.end());
  spilled_ = store.spill_->snapshot(store.all_tables(), in_memory);
}

void Snapshot::release() noexcept {
  release_dense();
  for (const auto& table : tables_) table->release();
  earlier_ = {};
  on_device_.clear();
  spilled_.reset();
  released_ = true;
}

std::unique_ptr<Snapshot> Store::snapshot() {
  refresh();
  if (std::any_of(tables_.begin(), tables_.end(), std::mem_fn(&Table::has_snapshot))) {
    throw Error("[store] an earlier snapshot is still in use");
  }
  for (Table& table : tables_) table.drop_released_snapshot();
  std::vector<std::shared_ptr<TableImage>> copies;
  if (tables_on_device()) copies = devices_.tables->copies();
  if (copies.empty()) move_tables_to_host(TablePlace::kOutgrewGpu);
  std::unique_ptr<Snapshot> snapshot(new Snapshot(*this, std::move(copies)));
  snapshot->dense_[0] = weights_->share(weights_);
  for (size_t plane = 1; plane < dense_planes(); ++plane) {
    const auto copy = std::make_shared<Buffer<float>>();
    copy->append(snapshot->dense_[plane]);
    snapshot->dense_[plane] = Array<float>(copy);
  }
  for (size_t t = snapshot->on_device_.size(); t < tables_.size(); ++t)
    tables_[t].set_snapshot(snapshot->tables_[t]);
  copy_budget_ = snapshot->budget_;
  return snapshot;
}

}  // namespace oarlock
