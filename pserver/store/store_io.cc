#include "pserver/store/store_io.h"

#include <algorithm>
#include <numeric>

#include "common/core/error.h"
#include "common/core/storage/storage.h"
#include "common/core/text.h"
#include "pserver/store/changed_rows.h"

namespace oarlock {
namespace {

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
      for (size_t done = 0; done < values.size(); done += kFileChunkFloats) {
        poll();
        append_finite(writer, i,
                      values.subspan(done, std::min(kFileChunkFloats, values.size() - done)),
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

}  // namespace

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

}  // namespace oarlock
