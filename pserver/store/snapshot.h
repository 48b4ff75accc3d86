#pragma once

#include <memory>
#include <span>
#include <vector>

#include "pserver/store/store.h"
#include "pserver/table/spilled_snapshot.h"
#include "pserver/table/table_snapshot.h"

namespace oarlock {

// A store's parameters and optimizer state at one moment, to be read once. Store::snapshot makes
// one that stays true while training goes on.
//
// A Server hands it to its Disk, whose writer thread reads and destroys it. One thread at a time
// may use it, and any thread may destroy it, unread or half read. The store must not be destroyed,
// moved from or assigned to until then.
class Snapshot {
 public:
  // Copies nothing, so `store` must not change while this is read.
  explicit Snapshot(const Store& store);
  ~Snapshot() { release(); }
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;

  // Use the store only for its options and layout: its values go on changing.
  const Store& store() const { return store_; }
  const Rates& script_rates() const { return script_rates_; }
  std::span<const float> dense_plane(size_t plane) const { return dense_[plane]; }
  const EarlierWeights& earlier() const { return earlier_; }
  TableImage& table(size_t index) {
    if (spilled_) return spilled_->table(index);
    return index < on_device_.size() ? *on_device_[index] : *tables_[index];
  }

  // The memory that old rows take now. Thread-safe.
  size_t copied_bytes() const { return budget_->used(); }

  // A store that spills can move no row out until this has been called, or a table has been read.
  void let_rows_spill(const Poll& poll) {
    if (spilled_) spilled_->drain_memory(poll);
  }

  // `release_dense` frees the dense values. `release` frees all values, and ends any wait in
  // Store::apply.
  void release_dense() noexcept { dense_.clear(); }
  void release() noexcept;
  bool released() const { return released_; }

 private:
  friend class Store;

  Snapshot(const Store& store, std::vector<std::shared_ptr<TableImage>> on_device);

  const Store& store_;
  Rates script_rates_;
  std::vector<Array<float>> dense_;
  EarlierWeights earlier_;
  // Shared with the store, which lets go of them on its own thread.
  std::shared_ptr<CopyBudget> budget_;
  std::vector<std::shared_ptr<TableSnapshot>> tables_;
  std::vector<std::shared_ptr<TableImage>> on_device_;  // The model's tables, if they are there.
  std::unique_ptr<SpilledSnapshot> spilled_;  // If any row is spilled, it stands for `tables_`.
  bool released_ = false;
};

}  // namespace oarlock
