#pragma once

#include <memory>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "common/core/buffer.h"
#include "common/core/error.h"
#include "common/core/layout.h"
#include "common/core/prior_steps.h"
#include "common/core/segment.h"
#include "common/core/thread_pool.h"
#include "common/core/vector_math.h"
#include "common/formats/delta.h"
#include "common/protocol/resident.h"
#include "pserver/store/optimizer.h"
#include "pserver/store/spill_options.h"
#include "pserver/table/admission.h"
#include "pserver/table/copy_budget.h"
#include "pserver/table/evictor.h"
#include "pserver/table/id_set.h"
#include "pserver/table/table.h"
#include "pserver/table/table_bounds.h"

namespace oarlock {

class Snapshot;
class Spill;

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
  Rates rates;                // Those of the job file. A frozen table may have no bounds.
  SpillOptions spill;
  bool keeps_earlier = false;  // For a job with a delay: see EarlierWeights.
};

// What the latest step has overwritten, as a read for training gave it before. Laid over the
// present weights, it gives those of one step earlier.
struct EarlierWeights {
  Array<float> dense;  // The shard's part of the flat array. Empty if the step changed nothing.
  // For each table, the ids that the step may have updated or evicted. Empty with `dense`.
  std::vector<SparseRows> tables;
};

// The error for a parameter that step `step` has made not finite. `gradient` may be empty.
Error overflow_error(const std::string& name, uint64_t step, std::span<const float> gradient = {},
                     double scale = 0);

// The shape of a table's rows.
RowShape row_shape(const OptimizerOptions& optimizer, const TableBounds& bounds);
// The shape of the rows that count the ids not yet admitted to a table.
inline constexpr RowShape kCountShape{.dated = true};

// A step's summed gradient, as far as it falls on one shard. It does not own its values.
struct GradientView {
  const float* dense = nullptr;  // Laid out like the shard's weights. Null if all pushes omit it.
  std::vector<SparseView> tables;
  // For each table that has a min_count, how often each of its ids occurred.
  std::vector<const uint32_t*> counts;
  std::span<const uint8_t> used;  // Whether each dense parameter has a gradient; empty if all do.
};

// The GPUs of this process that keep parts of a store. Each is optional, and must outlive the
// store.
struct StoreDevices {
  // Only for a lone shard. Reads and gradients then go without the dense parameters.
  ResidentModel* model = nullptr;
  DeviceTables* tables = nullptr;  // The model's own, or others.
};

// How a step's summed gradient becomes the mean that the optimizer gets.
struct StepRule {
  double clip_norm = 0;  // 0: no clipping.
  double divisor = 0;    // 0 means the count of the gradient's own terms.
};

// One shard's parameters and their optimizer state. It knows nothing of messages' order or files.
//
// A Server owns it and calls it on its working thread; a local Session owns one too, and calls it
// on its caller's thread. It spreads its work over the pool. Any other thread must go through a
// Snapshot.
//
// With devices, the tables move to theirs once a step has been applied, and back to the host for an
// `assign`, or for good when they outgrow it. That changes no bit. The host still decides which
// rows a table with bounds has: it keeps the ids and dates of those rows in a ledger.
//
// With a folder to spill to, the tables stay on the host, and the Tables have only some of their
// rows. That changes no bit either.
class Store {
 public:
  // Dense parameters get their initial values; tables start empty. `pool` must outlive the store.
  Store(StoreOptions options, ThreadPool& pool);

  const StoreOptions& options() const { return options_; }
  ThreadPool& pool() const { return *pool_; }
  void set_prior(const PriorSteps& prior) { options_.prior = prior; }
  // The rates that a script has set. Unlike those of the options, they are saved with the store.
  const Rates& script_rates() const { return script_rates_; }
  void set_script_rates(Rates rates);
  bool is_frozen_dense(size_t parameter) const { return rates_[parameter].frozen; }
  bool is_frozen_table(size_t table) const {
    return rates_[options_.specs.dense.size() + table].frozen;
  }
  const ShardRanges& ranges() const { return ranges_; }
  std::span<const Block> blocks() const { return layout_.blocks(ranges_.blocks); }
  // Where a block starts among this shard's dense values.
  size_t offset_of(const Block& block) const { return block.offset - ranges_.floats.first; }

  // Changes no parameter, and what it returns never changes. `ids` has an array for each table.
  Params read(std::span<const Array<Id>> ids, Purpose purpose = Purpose::kTraining);

  // For checkpoints, and for a step that applies nothing.
  const EarlierWeights& earlier() const { return earlier_; }
  void set_earlier(EarlierWeights earlier) { earlier_ = std::move(earlier); }

  // Starts to read the spilled rows of `step`'s ids. `take_prefetched` waits for all up to `step`.
  void prefetch(uint64_t step, std::span<const Array<Id>> ids);
  void take_prefetched(uint64_t step);

  // Computes Prepared::surpluses for the gradient of `step`. Changes no parameter.
  std::vector<Surplus> surpluses(const GradientView& gradient, uint64_t step);

  // Runs the optimizer once, on `gradient` times `scale`. Creates the rows that it names, and
  // evicts. Throws Error if a weight overflows, as the store could then never be saved.
  // `oldest_kept` comes from the commit decision: each table's eviction candidates that are older
  // than its entry are removed.
  void apply(const GradientView& gradient, const StepCount& count, double scale,
             std::span<const RowAge> oldest_kept = {});

  // A hash of a sample of the state and of `gradient`, which moves on with `step`. Equal stores
  // give equal hashes. Call it after `surpluses`.
  uint64_t digest(const GradientView& gradient, uint64_t step) const;

  // Sets the weights of a dense parameter or a table with a fixed number of rows, given whole.
  // Keeps optimizer state.
  void assign(const std::string& name, std::span<const float> values);
  // Leaves a table without a bound with just these rows, and no optimizer state.
  void replace_rows(const std::string& name, std::span<const Id> ids,
                    std::span<const float> values);
  // Sets one plane of a dense parameter, given whole.
  void assign_plane(size_t parameter, size_t plane, std::span<const float> values);
  // Sets the weights of some rows of any table, and keeps optimizer state. Ids of other shards are
  // skipped.
  void assign_rows(Table& table, std::span<const Id> ids, const float* values);

  // Evicts from all_tables()[table], as a restore must after it has loaded rows. `shares`, unless
  // empty, gives the most rows that each of the kPartitions partitions may keep.
  void evict(size_t table, std::span<const uint64_t> shares = {});

  // For those who fill all_tables() directly: `bring_in` must come before the ids are given rows,
  // and `make_room` from time to time. The tables of one group are best filled side by side.
  // kWhileLoading is kIfFarOver, but throws Error if no more can be spilled.
  enum class Urgency { kNow, kIfFarOver, kWhileLoading };
  void bring_in(size_t table, std::span<const Id> ids);
  void make_room(Urgency urgency);
  std::vector<std::vector<size_t>> table_groups() const;

  bool spills() const { return spill_ != nullptr; }
  SpillProgress spill_progress() const;

  // The memory that the parameters take, with their optimizer state and the tables' indexes.
  size_t bytes() const;
  size_t dense_bytes() const;              // With any earlier weights.
  size_t table_bytes(size_t table) const;  // With the counts of its waiting ids.
  // Whether what cannot be spilled takes at most `limit`, and the rest can be.
  bool fits(size_t limit) const;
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

  // From now on the store notes which rows `apply` changes or removes.
  void track_changes() { tracks_changes_ = true; }
  // The dense weights, and those rows' weights since the last call. They are not yet sorted.
  Delta take_changes();

  // A new store with the same options, rates and pool, on the host, holding initial values.
  Store fresh() const;
  // Takes on the parameters of `other`, a fresh store that may have been filled, and keeps its
  // devices. The parameters in `kept` keep their weights instead; `other` must not have been given
  // any rows of them.
  void replace(Store other, const std::set<std::string>& kept = {});

  // Call it once, after any restore.
  void use_devices(const StoreDevices& devices);
  bool has_resident_model() const { return devices_.model != nullptr; }
  // The dense values that a message carries.
  size_t exchanged_floats() const { return has_resident_model() ? 0 : ranges_.floats.size(); }
  // Brings `dense_plane` up to date with the resident model, if there is one.
  void refresh();
  TablePlace table_place() const { return table_place_; }
  // As DeviceTables::images. None while the tables are on the host.
  std::vector<std::shared_ptr<TableImage>> device_images() const {
    return tables_on_device() ? devices_.tables->images()
                              : std::vector<std::shared_ptr<TableImage>>();
  }
  // Has the resident model measure its gradient, whose terms count `count`. If the host has nothing
  // to add to the commit decision, the model applies it too. `apply` must then be the next call,
  // unless the gradient is not finite.
  Measures measure_resident(uint64_t step, double count, const StepRule& rule);

  size_t dense_planes() const { return plane_count(options_.dense_optimizer); }
  const float* dense_plane(size_t plane) const;
  float* writable_dense_plane(size_t plane);
  size_t rows(size_t table) const {
    return tables_on_device() ? devices_.tables->rows(table)
                              : tables_[table].rows() + spilled_rows(table);
  }
  // While the model's tables are on a device, they give their shapes here, and have no rows.
  std::span<const Table> tables() const { return all_tables().first(states_.size()); }
  std::span<Table> tables() { return all_tables().first(states_.size()); }
  // The model's tables, then the counts of each that has a min_count.
  std::span<const Table> all_tables() const { return tables_; }
  std::span<Table> all_tables() { return tables_; }
  bool counts_ids(size_t table) const { return states_[table].admission.has_value(); }

 private:
  friend class Snapshot;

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
    IdSet changed;
    // Scratch for the step that is being applied.
    SparseView gradient;
    Buffer<float*> rows;
    Buffer<Id> leaving;  // The rows that are evicted.
    Evictor::Step use;
    // While the tables are on a device:
    std::optional<Table> ledger;  // If the table has bounds. Its rows have a date and no values.
    size_t most_new_rows = 0;     // In the step that a resident model has measured.
  };

  bool tables_on_device() const { return table_place_ == TablePlace::kGpu; }
  bool tables_in_model() const {
    return tables_on_device() && has_resident_model() &&
           devices_.tables == &devices_.model->tables();
  }
  // What knows which ids of a table with bounds have rows, and their dates.
  Table& ledger(size_t table) {
    return states_[table].ledger ? *states_[table].ledger : tables_[table];
  }
  // Whether in training an id without a row reads as zeros, and not as its initial values.
  bool trains_on_zeros(size_t table) const {
    return counts_ids(table) || (is_frozen_table(table) && tables_[table].spec().rows == 0);
  }
  StepUpdate step_update(const StepCount& count, double scale) const;
  void apply_on_host(const GradientView& gradient, const StepUpdate& update, uint64_t step);

  // store_changes.cc
  void note_changes(size_t table, std::span<const Id> updated);
  TableDelta changes_of(size_t table);

  // store_earlier.cc
  void keep_earlier(const GradientView& gradient, uint64_t date);
  Array<Id> changing_ids(size_t table, std::span<const Id> updated, uint64_t date);
  Params read_earlier(std::span<const Array<Id>> ids);

  // store_spill.cc
  void start_spilling();
  // As `ledger`, but for any of all_tables(), and with its spilled rows.
  TieredTable tiered(size_t table);
  size_t spilled_rows(size_t table) const;
  size_t spill_index_bytes(size_t table) const;
  std::vector<std::span<const Id>> with_counts(std::vector<std::span<const Id>> ids) const;
  std::vector<std::span<const Id>> ids_of(const GradientView& gradient) const;
  void bring_in(std::span<const Array<Id>> ids);
  void bring_in(const GradientView& gradient);
  void settle_step(const GradientView& gradient);
  void clear_spilled(size_t table);

  // store_devices.cc
  void freeze_resident();
  void write_resident_dense();
  void apply_on_devices(const GradientView& gradient, const StepUpdate& update, uint64_t step);
  TableChange change_of(size_t table, const GradientView& gradient);
  void make_room_on_device(std::span<const size_t> rows);
  void move_tables_to_device();
  void move_tables_to_host(TablePlace why);
  void clear_table(size_t table);

  Table new_table(const TableSpec& spec, uint64_t seed, const RowShape& shape) const;
  void evict_after_step(size_t table);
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
  Rates script_rates_;
  std::vector<Rate> rates_;  // For each dense parameter, and then each table.
  StoreDevices devices_;
  // Which of the host's and the resident model's dense parameters have changed since they were
  // equal.
  enum class Newer { kNeither, kHost, kDevice } newer_ = Newer::kNeither;
  std::optional<float>
      applied_scale_;  // Set from `measure_resident` to `apply`, if it has applied.
  bool tracks_changes_ = false;
  TablePlace table_place_ = TablePlace::kHost;
  std::vector<Table> tables_;
  std::shared_ptr<Spill> spill_;  // Null unless the options name a folder. It has no other owner.
  std::shared_ptr<CopyBudget> copy_budget_;  // Shared with the latest snapshot.

  EarlierWeights earlier_;

  ObjectPool<Buffer<float>> replies_;
  ObjectPool<Buffer<float>> earlier_dense_;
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
