#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/core/buffer.h"
#include "common/core/layout.h"
#include "common/core/prior_steps.h"
#include "common/core/segment.h"
#include "common/core/thread_pool.h"
#include "common/core/vector_math.h"
#include "common/protocol/messages.h"
#include "pserver/store/optimizer.h"
#include "pserver/table/admission.h"
#include "pserver/table/copy_budget.h"
#include "pserver/table/evictor.h"
#include "pserver/table/table.h"
#include "pserver/table/table_bounds.h"

namespace oarlock {

class Snapshot;

struct StoreOptions {
  ParameterSpecs specs;
  OptimizerOptions dense_optimizer;
  OptimizerOptions table_optimizer;
  size_t shard = 0;
  size_t shards = 1;
  std::vector<TableBounds> bounds;  // One for each table, or none.
  PriorSteps prior;
  bool rounds_reads = false;  // Reads round the weights to bf16, unless they are for scoring.
  bool in_shm = false;        // Keeps the dense weights in shared memory, for workers on this host.
};

// The shape of a table's rows.
RowShape row_shape(const OptimizerOptions& optimizer, const TableBounds& bounds);
// The shape of the rows that count the ids not yet admitted to a table.
inline constexpr RowShape kCountShape{.dated = true};

// A step's summed gradient, as far as it falls on one shard. It does not own its values.
struct GradientView {
  const float* dense = nullptr;  // Laid out like the shard's weights.
  std::vector<SparseView> tables;
  // For each table that has a min_count, how often each of its ids occurred.
  std::vector<const uint32_t*> counts;
  std::span<const uint8_t> used;  // Whether each dense parameter has a gradient; empty if all do.
};

// One shard's parameters and their optimizer state. It knows nothing of messages' order or files.
//
// A Server owns it and calls it on its working thread; a local Session owns one too, and calls it
// on its caller's thread. It spreads its work over the pool. Any other thread must go through a
// Snapshot.
class Store {
 public:
  // Dense parameters get their initial values; tables start empty. `pool` must outlive the store.
  Store(StoreOptions options, ThreadPool& pool);

  const StoreOptions& options() const { return options_; }
  void set_prior(const PriorSteps& prior) { options_.prior = prior; }
  const ShardRanges& ranges() const { return ranges_; }
  std::span<const Block> blocks() const { return layout_.blocks(ranges_.blocks); }
  // Where a block starts among this shard's dense values.
  size_t offset_of(const Block& block) const { return block.offset - ranges_.floats.first; }

  // Changes no parameter, and what it returns never changes. `ids` has an array for each table.
  Params read(std::span<const Array<Id>> ids, Purpose purpose = Purpose::kTraining);

  // Computes Prepared::surpluses for the gradient of `step`. Changes no parameter.
  std::vector<Surplus> surpluses(const GradientView& gradient, uint64_t step);

  // Runs the optimizer once, on `gradient` times `scale`. Creates the rows that it names, and
  // evicts. Throws Error if a weight overflows, as the store could then never be saved.
  // `oldest_kept` comes from the commit decision: each table's eviction candidates that are older
  // than its entry are removed.
  void apply(const GradientView& gradient, const StepCount& count, double scale,
             std::span<const RowAge> oldest_kept = {});

  // A hash of a sample of the state and of `gradient`, which moves on with `step`. Equal stores
  // give equal hashes.
  uint64_t digest(const GradientView& gradient, uint64_t step) const;

  // Sets the weights of a dense parameter or a table with a fixed number of rows, given whole.
  // Keeps optimizer state.
  void assign(const std::string& name, std::span<const float> values);
  // Sets the weights of some rows of any table, and keeps optimizer state. Ids of other shards are
  // skipped.
  void assign_rows(Table& table, std::span<const Id> ids, const float* values);

  // Evicts from all_tables()[table], as a restore must after it has loaded rows. `shares`, unless
  // empty, gives the most rows that each of the kPartitions partitions may keep.
  void evict(size_t table, std::span<const uint64_t> shares = {});

  // The memory that the parameters take, with their optimizer state and the tables' indexes.
  size_t bytes() const;
  // The most that applying `gradient` can add to `bytes()`.
  size_t growth(const GradientView& gradient) const;

  // The present state, for another thread to save while this one goes on; see snapshot.h. Only one
  // snapshot may be in use at a time. Rows are copied as they change. When the copies near a fifth
  // of the tables, `apply` and `assign` wait until the snapshot is read further, released or
  // destroyed.
  std::unique_ptr<Snapshot> snapshot();
  // Whether `apply` would wait before it starts. If not, it waits only if this one step has to copy
  // more than a 30th of the tables and more than CopyBudget::kFloorBytes.
  bool must_wait() const { return copy_budget_ && copy_budget_->holds_back_steps(); }

  // A new store with the same options, pool and device, holding initial values.
  Store fresh() const;

  // From now on the dense parameters live on `device`, which must outlive the store, and reads and
  // gradients go without them. Only for a lone shard.
  void keep_dense_on(ResidentDense& device);
  ResidentDense* resident() const { return resident_; }
  // The dense values that a message carries.
  size_t exchanged_floats() const { return resident_ != nullptr ? 0 : ranges_.floats.size(); }
  // Brings `dense_plane` up to date with the device, if there is one.
  void refresh();

  size_t dense_planes() const { return plane_count(options_.dense_optimizer); }
  const float* dense_plane(size_t plane) const;
  float* writable_dense_plane(size_t plane);
  std::span<const Table> tables() const { return all_tables().first(states_.size()); }
  std::span<Table> tables() { return all_tables().first(states_.size()); }
  // The model's tables, then the counts of each that has a min_count.
  std::span<const Table> all_tables() const { return tables_; }
  std::span<Table> all_tables() { return tables_; }
  bool counts_ids(size_t table) const { return states_[table].admission.has_value(); }

 private:
  struct Rows {
    size_t table;
    Range rows;
  };

  // A table's latest read. With one worker, the push that follows names the same ids.
  struct LastRead {
    Array<Id> ids;
    Array<float> weights;
    Buffer<uint32_t> numbers;
  };

  struct TableState {
    LastRead last_read;
    std::optional<Admission> admission;
    size_t counts = 0;  // If there is an admission, the index of its counts in all_tables().
    // Scratch for the step that is being applied.
    SparseView gradient;
    Buffer<float*> rows;
    Buffer<Id> leaving;  // The rows that max_rows evicts.
    Evictor::Step use;
  };

  Surplus surplus(size_t table, const GradientView& gradient, uint64_t step);
  void find_rows(size_t table, const GradientView& gradient);
  // Cuts the tables' ids into chunks for the pool.
  template <typename CountIds>
  void cut_chunks(const CountIds& count_ids);

  float* own_plane(size_t plane);
  Array<float> rounded_weights();

  StoreOptions options_;
  ThreadPool* pool_;
  Layout layout_;
  ShardRanges ranges_;
  std::shared_ptr<ShmFloats> weights_;  // Shared with replies; copied if written meanwhile.
  Buffer<float> state_;                 // [planes - 1, floats]
  ResidentDense* resident_ = nullptr;
  enum class Newer { kNeither, kHost, kDevice } newer_ = Newer::kNeither;
  std::vector<Table> tables_;
  std::shared_ptr<CopyBudget> copy_budget_;  // Shared with the latest snapshot.

  ObjectPool<Buffer<float>> replies_;
  ObjectPool<Buffer<float>> roundings_;
  Array<float> rounded_;  // The present weights rounded to bf16, or empty.
  std::vector<TableState> states_;
  std::vector<Evictor> evictors_;  // One for each of all_tables(), unless none evicts.
  // For each of all_tables(), the most rows that each partition may keep. Empty except for the
  // counts of a table that has a max_rows.
  std::vector<std::vector<uint64_t>> waiting_shares_;
  std::vector<Rows> chunks_;
};

}  // namespace oarlock
