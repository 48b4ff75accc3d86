// The part of store_io.h that fills a store from files.

#include <algorithm>
#include <functional>
#include <numeric>

#include "common/core/error.h"
#include "common/core/text.h"
#include "pserver/store/store_io.h"

namespace oarlock {
namespace {

// Where a store is restored from: a whole checkpoint, or one file. Any thread may read it.
struct Source {
  void chunk_done() const {
    forget();
    if (poll) poll();
  }

  Path path;
  // Copies a plane of a dense chunk, from the chunk's element `first` on.
  std::function<void(const DenseSpec&, const Block& chunk, size_t plane, size_t first,
                     std::span<float>)>
      read_dense;
  std::function<StoredRows(const TableSpec&, size_t partition)> rows;
  // Drops what has been read from memory. It is called after about kFileChunkFloats, as is `poll`.
  std::function<void()> forget;
  Poll poll;
  bool has_changes = false;  // Then `rows` has to merge them with a base, which takes time.
  // The rows in each of all partitions. Unset if the source is sure to keep to max_rows.
  std::function<std::vector<uint64_t>(const TableSpec&)> partition_sizes;
};

// What each partition keeps of a stored table that has more than `max_rows`, in proportion to what
// it has. Empty if all rows fit.
std::vector<uint64_t> shares_of(std::vector<uint64_t> sizes, uint64_t max_rows) {
  const uint64_t total = std::accumulate(sizes.begin(), sizes.end(), uint64_t{0});
  if (total <= max_rows) return {};
  __uint128_t owed = 0;
  for (uint64_t& size : sizes) {
    owed += __uint128_t{size} * max_rows;
    size = static_cast<uint64_t>(owed / total);
    owed %= total;
  }
  return sizes;
}

// Restores one table, partition after partition.
class TableRestorer {
 public:
  TableRestorer(Store& store, size_t index, const Source& source,
                const WarmStartSelection& selection)
      : store_(&store),
        index_(index),
        table_(&store.all_tables()[index]),
        source_(&source),
        with_state_(selection.table_state),
        with_dates_(selection.dates),
        width_((with_state_ ? table_->planes() : 1) * table_->spec().dim),
        partition_(table_->partitions().first) {
    const uint64_t max_rows =
        index < store.tables().size() ? store.options().bounds[index].max_rows : 0;
    if (max_rows > 0 && source.partition_sizes)
      shares_ = shares_of(source.partition_sizes(table_->spec()), max_rows);
  }

  bool is_done() const { return partition_ == table_->partitions().end; }

  // Goes on until it has read a chunk's worth of rows, and then returns true; or until it has come
  // to partition `end`.
  bool restore_chunk(size_t end) {
    constexpr size_t kMostRows = 8192;  // So that a narrow table's chunk takes no longer.
    const size_t chunk_rows = std::min(kMostRows, divide_up(kFileChunkFloats, width_));
    while (partition_ < end && chunk_done_ < chunk_rows) {
      if (done_ == 0) begin_partition();
      const size_t count = std::min(chunk_rows - chunk_done_, stored_.ids.size() - done_);
      copy_rows(done_, count);
      chunk_done_ += count;
      if ((done_ += count) == stored_.ids.size()) end_partition();
    }
    if (chunk_done_ < chunk_rows) return false;
    chunk_done_ = 0;
    return true;
  }

 private:
  void begin_partition() {
    const Range stripe = table_->neighbours(partition_);
    if (partition_ == stripe.first) reserve(stripe);
    stored_ = source_->rows(table_->spec(), partition_);
    const auto misplaced = [&](Id id) { return partition_of(id) != partition_; };
    if ((with_state_ &&
         (stored_.planes != table_->planes() ||
          (!stored_.ids.empty() && (stored_.squares != nullptr) != table_->shape().squares))) ||
        std::any_of(stored_.ids.begin(), stored_.ids.end(), misplaced)) {
      throw InputError("{} does not hold table {} as this job's optimizer keeps it",
                       source_->path.string(), quote(table_->spec().name));
    }
  }

  void reserve(const Range& partitions) {
    if (store_->spills() || !shares_.empty() || source_->has_changes || table_->has_snapshot())
      return;
    size_t rows = 0;
    for (size_t p = partitions.first; p < partitions.end; ++p)
      rows += source_->rows(table_->spec(), p).ids.size();
    table_->reserve(partitions, rows);
  }

  void copy_rows(size_t first, size_t count) {
    if (count == 0) return;
    const std::span ids = stored_.ids.subspan(first, count);
    store_->bring_in(index_, ids);
    // With its state all of a row is overwritten, so its initial values need not be drawn.
    with_state_ ? void(table_->adopt(ids, rows_)) : table_->find_or_create(ids, rows_);
    const size_t stride = stored_.planes * table_->spec().dim;
    for (size_t i = 0; i < count; ++i) {
      std::copy_n(stored_.values + (first + i) * stride, width_, rows_[i]);
      if (with_state_ && table_->shape().squares) rows_[i][width_] = stored_.squares[first + i];
      if (with_dates_ && table_->shape().dated && stored_.dates != nullptr)
        table_->set_date(rows_[i], stored_.dates[first + i]);
    }
  }

  void end_partition() {
    // The bounds may be tighter than when the rows were saved. Evicting after each stripe keeps the
    // surplus from ever being in memory all at once.
    if (partition_ + 1 == table_->neighbours(partition_).end) store_->evict(index_, shares_);
    stored_ = {};
    done_ = 0;
    ++partition_;
  }

  Store* store_;
  size_t index_;
  Table* table_;
  const Source* source_;
  bool with_state_;
  bool with_dates_;
  size_t width_;  // The floats that are taken of each row.
  std::vector<uint64_t> shares_;
  size_t partition_;
  StoredRows stored_;  // That partition's rows, of which `done_` have been restored.
  size_t done_ = 0;
  size_t chunk_done_ = 0;
  Buffer<float*> rows_;
};

// An id's rows of a group's tables are spilled together, so none leaves before all have come.
void restore_together(Store& store, std::vector<TableRestorer>& group, const Source& source) {
  const Range& partitions = store.ranges().partitions;
  for (size_t end = partitions.first + 1; end <= partitions.end; ++end) {
    for (TableRestorer& table : group) {
      while (table.restore_chunk(end)) source.chunk_done();
    }
    store.make_room(Store::Urgency::kWhileLoading);
  }
  store.make_room(Store::Urgency::kNow);
  source.chunk_done();
}

// Each thread restores a chunk of another table, and then the caller's alone polls.
void restore_side_by_side(Store& store, std::vector<TableRestorer>& tables, const Source& source) {
  while (!tables.empty()) {
    const size_t first = tables.size() - std::min(tables.size(), store.pool().threads());
    store.pool().run(tables.size() - first, [&](size_t i) {
      tables[first + i].restore_chunk(store.ranges().partitions.end);
    });
    source.chunk_done();
    tables.erase(std::remove_if(tables.begin() + static_cast<ptrdiff_t>(first), tables.end(),
                                std::mem_fn(&TableRestorer::is_done)),
                 tables.end());
  }
}

void restore_tables(Store& store, const Source& source, const WarmStartSelection& selection) {
  std::vector<TableRestorer> tables;
  for (const std::vector<size_t>& group : store.table_groups()) {
    for (const size_t t : group) {
      if (selection.names.contains(store.all_tables()[t].spec().name))
        tables.emplace_back(store, t, source, selection);
    }
    if (!store.spills() || tables.empty()) continue;
    restore_together(store, tables, source);
    tables.clear();
  }
  restore_side_by_side(store, tables, source);
}

WarmStartSelection everything(const Store& store, bool with_state) {
  WarmStartSelection selection{{}, with_state, with_state, with_state};
  for (const DenseSpec& spec : store.options().specs.dense) selection.names.insert(spec.name);
  for (const TableSpec& spec : store.options().specs.tables) selection.names.insert(spec.name);
  return selection;
}

void restore(Store& store, const Source& source, const WarmStartSelection& selection) {
  for (const Block& chunk : dense_chunks(store)) {
    const DenseSpec& spec = store.options().specs.dense[chunk.parameter];
    if (!selection.names.contains(spec.name)) continue;
    for (size_t plane = 0; plane < (selection.dense_state ? store.dense_planes() : 1); ++plane) {
      float* values = store.writable_dense_plane(plane) + store.offset_of(chunk);
      for (size_t done = 0; done < chunk.size; done += kFileChunkFloats) {
        source.read_dense(spec, chunk, plane, done,
                          {values + done, std::min(kFileChunkFloats, chunk.size - done)});
        source.chunk_done();
      }
    }
  }
  restore_tables(store, source, selection);
}

// A source lacks the earlier weights if no step came before it, or that changed nothing.
void restore_earlier(Store& store, const Source& source,
                     const std::function<bool(const std::string& tensor)>& has) {
  const ParameterSpecs& specs = store.options().specs;
  EarlierWeights earlier;
  std::vector<float> dense;
  for (const Block& chunk : dense_chunks(store)) {
    DenseSpec spec = specs.dense[chunk.parameter];
    spec.name = earlier_name(spec.name);
    if (!has(dense_tensor_name(spec.name))) return;
    dense.resize(store.ranges().floats.size());
    source.read_dense(spec, chunk, 0, 0, {&dense[store.offset_of(chunk)], chunk.size});
  }
  earlier.dense = Array(std::move(dense));
  const Range& partitions = store.ranges().partitions;
  for (TableSpec spec : specs.tables) {
    spec.name = earlier_name(spec.name);
    if (!has(table_ids_name(spec.name))) return;
    std::vector<Id> ids;
    std::vector<float> values;
    for (size_t partition = partitions.first; partition < partitions.end; ++partition) {
      const StoredRows stored = source.rows(spec, partition);
      std::vector<size_t> order(stored.ids.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, {}, [&](size_t i) { return key_of(stored.ids[i]); });
      for (const size_t i : order) {
        const float* row = stored.values + i * stored.planes * spec.dim;
        ids.push_back(stored.ids[i]);
        values.insert(values.end(), row, row + spec.dim);
      }
    }
    earlier.tables.push_back({Array(std::move(ids)), Array(std::move(values))});
  }
  store.set_earlier(std::move(earlier));
}

// `checkpoint` and `poll` must outlive the result. The parts that hold `partitions` are verified
// here, where that can poll.
Source source_of(const Checkpoint& checkpoint, const Range& partitions, const Poll& poll) {
  checkpoint.verify(partitions, poll);
  const auto read_dense = [&](const DenseSpec& spec, const Block& chunk, size_t plane, size_t first,
                              std::span<float> to) {
    checkpoint.read_dense(spec, plane, chunk.element + first, to, poll);
  };
  const auto rows = [&](const TableSpec& table, size_t partition) {
    return checkpoint.rows(table, partition);
  };
  const auto forget = [&] { checkpoint.forget(); };
  const auto sizes = [&](const TableSpec& table) { return checkpoint.partition_sizes(table); };
  return {checkpoint.folder(),
          read_dense,
          rows,
          forget,
          poll,
          !checkpoint.manifest().bases.empty(),
          sizes};
}

}  // namespace

void restore_store(Store& store, const Checkpoint& checkpoint, bool with_state, const Poll& poll,
                   const std::set<std::string>& skipped) {
  store.set_prior(with_state ? checkpoint.manifest().prior : PriorSteps());
  if (with_state) store.set_script_rates(merged(store.script_rates(), checkpoint.rates(poll)));
  WarmStartSelection selection = everything(store, with_state);
  for (const std::string& name : skipped) selection.names.erase(name);
  warm_start_store(store, checkpoint, std::move(selection), poll);
  if (!with_state || !store.options().keeps_earlier) return;
  Source source = source_of(checkpoint, store.ranges().partitions, poll);
  source.rows = [&](const TableSpec& table, size_t partition) {
    return checkpoint.own_rows(table, partition, poll);
  };
  restore_earlier(store, source,
                  [&](const std::string& tensor) { return checkpoint.has_tensor(tensor); });
}

void warm_start_store(Store& store, const Checkpoint& checkpoint, WarmStartSelection selection,
                      const Poll& poll) {
  for (const Table& table : store.tables()) {
    const TableSpec counts = counts_of(table.spec());
    if (selection.names.contains(table.spec().name) && checkpoint.has_table(counts))
      selection.names.insert(counts.name);
  }
  // Rows that have no date in the checkpoint count as used in its last step.
  const uint64_t steps = checkpoint.manifest().prior.all + checkpoint.manifest().step;
  for (Table& table : store.all_tables()) {
    if (selection.dates && steps > 0) table.set_today(steps - 1);
  }
  restore(store, source_of(checkpoint, store.ranges().partitions, poll), selection);
}

void restore_part(Store& store, const Path& file, const FileSum& sum, const Poll& poll) {
  const SafetensorsReader part(file);
  verify_part(part, sum, poll);
  const auto read_dense = [&](const DenseSpec& spec, const Block& chunk, size_t plane, size_t first,
                              std::span<float> to) {
    const std::string name = dense_tensor_name(spec.name);
    const bool is_earlier = spec.name != store.options().specs.dense[chunk.parameter].name;
    if (part.shape(name) != Shape{is_earlier ? 1 : store.dense_planes(), chunk.size}) {
      throw InputError("{} does not hold parameter {} as this server keeps it", file.string(),
                       quote(spec.name));
    }
    std::copy_n(&part.floats(name)[plane * chunk.size + first], to.size(), to.data());
  };
  const auto rows = [&](const TableSpec& table, size_t partition) {
    return rows_in_part(part, store.ranges().partitions, table, partition);
  };
  const auto forget = [&] { part.file().forget(0, part.file().bytes().size()); };
  WarmStartSelection all = everything(store, true);
  for (const Table& table : store.all_tables()) all.names.insert(table.spec().name);
  const Source source{file, read_dense, rows, forget, poll};
  restore(store, source, all);
  restore_earlier(store, source, [&](const std::string& tensor) { return part.contains(tensor); });
}

}  // namespace oarlock
