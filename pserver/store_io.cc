#include "pserver/store_io.h"

#include <algorithm>

#include "common/core/error.h"
#include "common/core/text.h"

namespace oarlock {
namespace {

constexpr size_t kPieceFloats = size_t{1} << 18;

// The store's blocks, with those of one parameter joined.
std::vector<Block> dense_pieces(const Store& store) {
  std::vector<Block> pieces;
  for (const Block& block : store.blocks()) {
    if (!pieces.empty() && pieces.back().parameter == block.parameter) {
      pieces.back().size += block.size;
    } else {
      pieces.push_back(block);
    }
  }
  return pieces;
}

void append_finite(SafetensorsWriter& writer, size_t tensor, std::span<const float> values,
                   const std::string& name) {
  if (!all_finite(values)) {
    throw Error("parameter {} is not finite; try a lower optimizer.lr or set optimizer.clip_norm",
                quote(name));
  }
  writer.append(tensor, values);
}

// Into tensors `tensor` (ids), `tensor + 1` (rows) and `tensor + 2` (starts).
void save_table(const Table& table, SafetensorsWriter& writer, size_t tensor) {
  const size_t width = table.planes() * table.spec().dim;
  std::vector<uint64_t> starts = {0};
  Buffer<Id> ids;
  Buffer<float> rows;
  const auto flush = [&] {
    writer.append(tensor, ids);
    append_finite(writer, tensor + 1, rows, table.spec().name);
    ids.clear();
    rows.clear();
  };
  table.for_each_partition([&](std::span<const Table::Entry> entries) {
    constexpr size_t kAhead = 16;
    starts.push_back(starts.back() + entries.size());
    for (size_t i = 0; i < entries.size(); ++i) {
      if (i + kAhead < entries.size()) __builtin_prefetch(entries[i + kAhead].row);
      ids.push_back(entries[i].id);
      rows.append({entries[i].row, width});
      if (rows.size() >= kPieceFloats) flush();
    }
  });
  flush();
  writer.append(tensor + 2, starts);
}

void restore_table(Table& table, const Range& partitions, const Checkpoint& checkpoint,
                   bool with_state) {
  const size_t dim = table.spec().dim;
  const size_t width = with_state ? table.planes() * dim : dim;
  Buffer<float*> rows;
  size_t resident_floats = 0;
  for (size_t partition = partitions.first; partition < partitions.end; ++partition) {
    const StoredRows stored = checkpoint.rows(table.spec(), partition);
    const auto misplaced = [&](Id id) { return partition_of(id) != partition; };
    if ((with_state && stored.planes != table.planes()) ||
        std::any_of(stored.ids.begin(), stored.ids.end(), misplaced)) {
      throw InputError("{} does not hold table {} as this job's optimizer keeps it",
                       checkpoint.folder().string(), quote(table.spec().name));
    }
    table.find_or_create(stored.ids, rows);
    for (size_t i = 0; i < rows.size(); ++i)
      std::copy_n(stored.values + i * stored.planes * dim, width, rows[i]);
    resident_floats += rows.size() * width;
    if (resident_floats >= kPieceFloats) {
      checkpoint.forget();
      resident_floats = 0;
    }
  }
}

}  // namespace

FileSum save_store(const Store& store, const Path& checkpoint) {
  const std::vector<DenseSpec>& dense = store.options().specs.dense;
  const std::vector<Block> pieces = dense_pieces(store);
  std::vector<TensorInfo> tensors;
  tensors.reserve(pieces.size() + 3 * store.tables().size());
  for (const Block& piece : pieces) {
    tensors.push_back({dense_tensor_name(dense[piece.parameter].name),
                       DType::kF32,
                       {store.dense_planes(), piece.size}});
  }
  for (const Table& table : store.tables()) {
    const auto& name = table.spec().name;
    tensors.push_back({table_ids_name(name), DType::kU64, {table.rows()}});
    tensors.push_back(
        {table_rows_name(name), DType::kF32, {table.rows(), table.planes(), table.spec().dim}});
    tensors.push_back(
        {table_starts_name(name), DType::kU64, {store.ranges().partitions.size() + 1}});
  }

  const Path path = part_path(checkpoint, store.options().shard);
  SafetensorsWriter writer(path, tensors, {});
  for (size_t i = 0; i < pieces.size(); ++i) {
    for (size_t plane = 0; plane < store.dense_planes(); ++plane) {
      append_finite(writer, i,
                    {store.dense_plane(plane) + store.offset_of(pieces[i]), pieces[i].size},
                    dense[pieces[i].parameter].name);
    }
  }
  for (size_t t = 0; t < store.tables().size(); ++t) {
    save_table(store.tables()[t], writer, pieces.size() + 3 * t);
  }
  writer.commit();
  return sum_of(MappedFile(path));
}

void restore_store(Store& store, const Checkpoint& checkpoint, bool with_state) {
  for (const Block& piece : dense_pieces(store)) {
    for (size_t plane = 0; plane < (with_state ? store.dense_planes() : 1); ++plane) {
      checkpoint.read_dense(
          store.options().specs.dense[piece.parameter], plane, piece.element,
          {store.writable_dense_plane(plane) + store.offset_of(piece), piece.size});
      checkpoint.forget();
    }
  }
  for (Table& table : store.tables())
    restore_table(table, store.ranges().partitions, checkpoint, with_state);
}

}  // namespace oarlock
