#include "pserver/store/store_io.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <numeric>

#include "common/core/error.h"
#include "common/core/storage/storage.h"
#include "common/core/text.h"
#include "pserver/store/changed_rows.h"

namespace oarlock {
namespace {

constexpr size_t kChunkFloats = size_t{1} << 18;

// The store's blocks, with those of one parameter joined.
std::vector<Block> dense_chunks(const Store& store) {
  std::vector<Block> chunks;
  for (const Block& block : store.blocks()) {
    if (!chunks.empty() && chunks.back().parameter == block.parameter) {
      chunks.back().size += block.size;
    } else {
      chunks.push_back(block);
    }
  }
  return chunks;
}

void append_finite(SafetensorsWriter& writer, size_t tensor, std::span<const float> values,
                   const std::string& name) {
  if (!all_finite(values)) {
    throw Error("parameter {} is not finite, so it cannot be saved", quote(name));
  }
  writer.append(tensor, values);
}

// Appends a table's tensors, in the order in which `save_table` fills them.
void describe_table(const Table& table, size_t rows, std::vector<TensorInfo>& tensors) {
  const std::string& name = table.spec().name;
  tensors.push_back({table_starts_name(name), DType::kU64, {table.partitions().size() + 1}});
  tensors.push_back({table_ids_name(name), DType::kU64, {rows}});
  tensors.push_back({table_rows_name(name), DType::kF32, {rows, table.planes(), table.spec().dim}});
  if (table.shape().squares) tensors.push_back({table_squares_name(name), DType::kF32, {rows}});
  if (table.shape().dated) tensors.push_back({table_dates_name(name), DType::kU64, {rows}});
}

// `table` gives only the shape of the rows.
void save_table(TableImage& snapshot, const Table& table, SafetensorsWriter& writer,
                size_t first_tensor, const Poll& poll) {
  const std::string& name = table.spec().name;
  const size_t floats = table.planes() * table.spec().dim;
  Buffer<float> planes;
  Buffer<float> squares;
  Buffer<uint64_t> dates;
  const auto emit = [&](std::span<const Id> ids, std::span<const float> rows) {
    poll();
    size_t tensor = first_tensor + 1;
    writer.append(tensor++, ids);
    if (floats == table.width()) return append_finite(writer, tensor, rows, name);
    planes.clear();
    squares.clear();
    dates.clear();
    for (const float* row = rows.data(); row != rows.data() + rows.size(); row += table.width()) {
      planes.append({row, floats});
      if (table.shape().squares) squares.push_back(row[floats]);
      if (table.shape().dated) dates.push_back(table.date(row));
    }
    append_finite(writer, tensor++, planes, name);
    if (table.shape().squares) append_finite(writer, tensor++, squares, name);
    if (table.shape().dated) writer.append(tensor, dates);
  };
  writer.append(first_tensor, snapshot.read(emit, poll));
}

// Wide rows cost the most to keep, and the least time for each byte to write, so they go first.
std::vector<size_t> widest_first(std::span<const Table> tables) {
  std::vector<size_t> order(tables.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return tables[a].width() > tables[b].width(); });
  return order;
}

void describe_earlier(const Snapshot& snapshot, std::vector<TensorInfo>& tensors) {
  const Store& store = snapshot.store();
  const ParameterSpecs& specs = store.options().specs;
  const EarlierWeights& earlier = snapshot.earlier();
  for (const Block& chunk : earlier.dense.empty() ? std::vector<Block>() : dense_chunks(store)) {
    const std::string name = earlier_name(specs.dense[chunk.parameter].name);
    tensors.push_back({dense_tensor_name(name), DType::kF32, {1, chunk.size}});
  }
  for (size_t t = 0; t < earlier.tables.size(); ++t) {
    const std::string name = earlier_name(specs.tables[t].name);
    const size_t rows = earlier.tables[t].ids.size();
    tensors.push_back(
        {table_starts_name(name), DType::kU64, {store.ranges().partitions.size() + 1}});
    tensors.push_back({table_ids_name(name), DType::kU64, {rows}});
    tensors.push_back({table_rows_name(name), DType::kF32, {rows, 1, specs.tables[t].dim}});
  }
}

// Fills the tensors of `describe_earlier`, from number `tensor` on.
void save_earlier(const Snapshot& snapshot, SafetensorsWriter& writer, size_t tensor) {
  const Store& store = snapshot.store();
  const EarlierWeights& earlier = snapshot.earlier();
  for (const Block& chunk : earlier.dense.empty() ? std::vector<Block>() : dense_chunks(store))
    writer.append(tensor++, std::span(&earlier.dense[store.offset_of(chunk)], chunk.size));
  const Range& partitions = store.ranges().partitions;
  for (size_t t = 0; t < earlier.tables.size(); ++t, tensor += 3) {
    const SparseRows& rows = earlier.tables[t];
    const size_t dim = store.options().specs.tables[t].dim;
    std::vector<size_t> order(rows.ids.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {},
                      [&](size_t i) { return std::pair(partition_of(rows.ids[i]), rows.ids[i]); });
    std::vector<uint64_t> starts(partitions.size() + 1);
    Buffer<Id> ids;
    Buffer<float> values;
    for (const size_t i : order) {
      ++starts[partition_of(rows.ids[i]) - partitions.first + 1];
      ids.push_back(rows.ids[i]);
      values.append({&rows.values[i * dim], dim});
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    writer.append(tensor, std::span<const uint64_t>(starts));
    writer.append(tensor + 1, std::span<const Id>(ids));
    writer.append(tensor + 2, std::span<const float>(values));
  }
}

FileSum write_part(Snapshot& snapshot, const Path& file, const Poll& poll, const Checkpoint* base,
                   const Path& destination) {
  const Store& store = snapshot.store();
  const std::vector<DenseSpec>& dense = store.options().specs.dense;
  const std::vector<Block> chunks = dense_chunks(store);
  std::vector<TensorInfo> tensors;
  tensors.reserve(chunks.size() + 3 * store.tables().size());
  for (const Block& chunk : chunks) {
    tensors.push_back({dense_tensor_name(dense[chunk.parameter].name),
                       DType::kF32,
                       {store.dense_planes(), chunk.size}});
  }
  const std::span<const Table> tables = store.all_tables();
  Metadata metadata = metadata_of(snapshot.script_rates());
  std::vector<std::unique_ptr<ChangedRows>> changes(tables.size());
  if (base != nullptr) {
    metadata[kBaseKey] = base->identity();
    for (const size_t t : widest_first(tables)) {
      changes[t] = std::make_unique<ChangedRows>(snapshot.table(t), tables[t], *base,
                                                 is_url(file) ? Path() : file.parent_path(), poll);
    }
    base->require_unchanged();
  }
  const auto image = [&](size_t t) -> TableImage& {
    return changes[t] ? *changes[t] : snapshot.table(t);
  };
  std::vector<size_t> first_tensors;
  for (size_t t = 0; t < tables.size(); ++t) {
    if (const std::string& name = tables[t].spec().name; changes[t]) {
      tensors.push_back({table_removed_name(name), DType::kU64, {changes[t]->removed().size()}});
      tensors.push_back({table_sizes_name(name), DType::kU64, {changes[t]->sizes().size()}});
    }
    first_tensors.push_back(tensors.size());
    describe_table(tables[t], image(t).rows(), tensors);
  }
  const size_t first_earlier = tensors.size();
  describe_earlier(snapshot, tensors);

  SafetensorsWriter writer(file, tensors, metadata);
  for (size_t i = 0; i < chunks.size(); ++i) {
    for (size_t plane = 0; plane < store.dense_planes(); ++plane) {
      const auto values =
          snapshot.dense_plane(plane).subspan(store.offset_of(chunks[i]), chunks[i].size);
      for (size_t done = 0; done < values.size(); done += kChunkFloats) {
        poll();
        append_finite(writer, i, values.subspan(done, std::min(kChunkFloats, values.size() - done)),
                      dense[chunks[i].parameter].name);
      }
    }
  }
  snapshot.release_dense();
  for (const size_t t : widest_first(tables)) {
    save_table(image(t), tables[t], writer, first_tensors[t], poll);
    if (!changes[t]) continue;
    writer.append(first_tensors[t] - 2, changes[t]->removed());
    writer.append(first_tensors[t] - 1, changes[t]->sizes());
  }
  save_earlier(snapshot, writer, first_earlier);
  snapshot.release();
  FileWriter& whole = writer.finish();
  const FileSum sum = sum_of(FileReader(whole.content()), poll);
  const StorageWait wait(poll);
  whole.commit(Durability::kSurvivesPowerLoss, destination);
  return sum;
}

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
  // Drops what has been read from memory. It is called after about kChunkFloats, as is `poll`.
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

// Restores one table, a partition at a time.
class TableRestorer {
 public:
  TableRestorer(Store& store, size_t index, const Source& source,
                const WarmStartSelection& selection)
      : store_(store),
        index_(index),
        table_(store.all_tables()[index]),
        source_(source),
        with_state_(selection.table_state),
        with_dates_(selection.dates) {
    const uint64_t max_rows =
        index < store.tables().size() ? store.options().bounds[index].max_rows : 0;
    if (max_rows > 0 && source.partition_sizes)
      shares_ = shares_of(source.partition_sizes(table_.spec()), max_rows);
  }

  void restore(size_t partition) {
    const size_t dim = table_.spec().dim;
    const size_t width = with_state_ ? table_.planes() * dim : dim;
    const size_t chunk_rows = divide_up(kChunkFloats, width);
    if (partition == table_.neighbours(partition).first) reserve(table_.neighbours(partition));
    const StoredRows stored = source_.rows(table_.spec(), partition);
    require_fit(stored, partition);
    for (size_t first = 0; first < stored.ids.size(); first += chunk_rows) {
      const std::span ids =
          stored.ids.subspan(first, std::min(chunk_rows, stored.ids.size() - first));
      store_.bring_in(index_, ids);
      // With its state all of a row is overwritten, so its initial values need not be drawn.
      with_state_ ? void(table_.adopt(ids, rows_)) : table_.find_or_create(ids, rows_);
      for (size_t i = 0; i < ids.size(); ++i) {
        std::copy_n(stored.values + (first + i) * stored.planes * dim, width, rows_[i]);
        if (with_state_ && table_.shape().squares) rows_[i][width] = stored.squares[first + i];
        if (with_dates_ && table_.shape().dated && stored.dates != nullptr)
          table_.set_date(rows_[i], stored.dates[first + i]);
      }
      if ((resident_rows_ += ids.size()) < chunk_rows) continue;
      source_.chunk_done();
      resident_rows_ = 0;
    }
    // The bounds may be tighter than when the rows were saved. Evicting after each stripe keeps the
    // surplus from ever being in memory all at once.
    if (partition + 1 == table_.neighbours(partition).end) store_.evict(index_, shares_);
  }

 private:
  void reserve(const Range& partitions) {
    if (store_.spills() || !shares_.empty() || source_.has_changes || table_.has_snapshot()) return;
    size_t rows = 0;
    for (size_t p = partitions.first; p < partitions.end; ++p)
      rows += source_.rows(table_.spec(), p).ids.size();
    table_.reserve(partitions, rows);
  }

  void require_fit(const StoredRows& stored, size_t partition) const {
    const auto misplaced = [&](Id id) { return partition_of(id) != partition; };
    if ((with_state_ &&
         (stored.planes != table_.planes() ||
          (!stored.ids.empty() && (stored.squares != nullptr) != table_.shape().squares))) ||
        std::any_of(stored.ids.begin(), stored.ids.end(), misplaced)) {
      throw InputError("{} does not hold table {} as this job's optimizer keeps it",
                       source_.path.string(), quote(table_.spec().name));
    }
  }

  Store& store_;
  size_t index_;
  Table& table_;
  const Source& source_;
  bool with_state_;
  bool with_dates_;
  std::vector<uint64_t> shares_;
  Buffer<float*> rows_;
  size_t resident_rows_ = 0;  // Read from the source since its pages were last dropped.
};

// An id's rows of a group's tables are spilled together, so none leaves before all have come.
void restore_group(Store& store, std::span<const size_t> group, const Source& source,
                   const WarmStartSelection& selection) {
  std::vector<TableRestorer> tables;
  for (const size_t t : group) {
    if (selection.names.contains(store.all_tables()[t].spec().name))
      tables.emplace_back(store, t, source, selection);
  }
  if (tables.empty()) return;
  const Range& partitions = store.ranges().partitions;
  for (size_t partition = partitions.first; partition < partitions.end; ++partition) {
    for (TableRestorer& table : tables) table.restore(partition);
    store.make_room(Store::Urgency::kWhileLoading);
  }
  store.make_room(Store::Urgency::kNow);
  source.chunk_done();
}

void restore_groups(Store& store, const Source& source, const WarmStartSelection& selection) {
  const std::vector<std::vector<size_t>> groups = store.table_groups();
  if (store.spills() || groups.size() <= 1 || store.pool().threads() == 1) {
    for (const std::vector<size_t>& group : groups) restore_group(store, group, source, selection);
    return;
  }
  // Only this thread may poll, so it takes no table itself, and polls while the others get on.
  std::atomic<bool> advanced = false;
  std::atomic<bool> cancelled = false;
  Source shared = source;
  shared.poll = [&] {
    advanced = true;
    if (cancelled) throw Error("it was cancelled");
  };
  std::future<void> done = std::async(std::launch::async, [&] {
    store.pool().run(groups.size(),
                     [&](size_t g) { restore_group(store, groups[g], shared, selection); });
  });
  try {
    while (done.wait_for(Millis(20)) != std::future_status::ready) {
      if (advanced.exchange(false) && source.poll) source.poll();
    }
  } catch (...) {
    cancelled = true;
    throw;
  }
  done.get();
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
      for (size_t done = 0; done < chunk.size; done += kChunkFloats) {
        source.read_dense(spec, chunk, plane, done,
                          {values + done, std::min(kChunkFloats, chunk.size - done)});
        source.chunk_done();
      }
    }
  }
  restore_groups(store, source, selection);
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

FileSum save_snapshot(Snapshot& snapshot, const Path& file, const Poll& poll,
                      const Checkpoint* base, const Path& destination) {
  if (snapshot.released()) throw Error("[store] a snapshot can be saved only once");
  try {
    return write_part(
        snapshot, file, poll ? poll : [] {}, base, destination);
  } catch (...) {
    snapshot.release();
    throw;
  }
}

FileSum save_store(const Store& store, const Path& checkpoint, const Poll& poll) {
  Snapshot snapshot(store);
  return save_snapshot(snapshot, part_path(checkpoint, store.options().shard), poll);
}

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
