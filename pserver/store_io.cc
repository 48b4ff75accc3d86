#include "pserver/store_io.h"

#include <algorithm>
#include <numeric>
#include <system_error>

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
void save_table(TableSnapshot& table, const std::string& name, SafetensorsWriter& writer,
                size_t tensor, const Poll& poll) {
  const auto emit = [&](std::span<const Id> ids, std::span<const float> rows) {
    poll();
    writer.append(tensor, ids);
    append_finite(writer, tensor + 1, rows, name);
  };
  writer.append(tensor + 2, table.read(emit, poll));
}

// Wide rows cost the most to keep, and the least time for each byte to write, so they go first.
std::vector<size_t> widest_first(const std::vector<TableSpec>& tables) {
  std::vector<size_t> order(tables.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return tables[a].dim > tables[b].dim; });
  return order;
}

void write_part(Snapshot& snapshot, const Path& file, const Poll& poll) {
  const Store& store = snapshot.store();
  const std::vector<DenseSpec>& dense = store.options().specs.dense;
  const std::vector<Block> pieces = dense_pieces(store);
  std::vector<TensorInfo> tensors;
  tensors.reserve(pieces.size() + 3 * store.tables().size());
  for (const Block& piece : pieces) {
    tensors.push_back({dense_tensor_name(dense[piece.parameter].name),
                       DType::kF32,
                       {store.dense_planes(), piece.size}});
  }
  for (size_t t = 0; t < store.tables().size(); ++t) {
    const Table& table = store.tables()[t];
    const size_t rows = snapshot.table(t).rows();
    const auto& name = table.spec().name;
    tensors.push_back({table_ids_name(name), DType::kU64, {rows}});
    tensors.push_back(
        {table_rows_name(name), DType::kF32, {rows, table.planes(), table.spec().dim}});
    tensors.push_back(
        {table_starts_name(name), DType::kU64, {store.ranges().partitions.size() + 1}});
  }

  SafetensorsWriter writer(file, tensors, {});
  for (size_t i = 0; i < pieces.size(); ++i) {
    for (size_t plane = 0; plane < store.dense_planes(); ++plane) {
      const auto values =
          snapshot.dense_plane(plane).subspan(store.offset_of(pieces[i]), pieces[i].size);
      for (size_t done = 0; done < values.size(); done += kPieceFloats) {
        poll();
        append_finite(writer, i, values.subspan(done, std::min(kPieceFloats, values.size() - done)),
                      dense[pieces[i].parameter].name);
      }
    }
  }
  snapshot.release_dense();
  const std::vector<TableSpec>& tables = store.options().specs.tables;
  for (const size_t t : widest_first(tables)) {
    save_table(snapshot.table(t), tables[t].name, writer, pieces.size() + 3 * t, poll);
  }
  snapshot.release();
  writer.commit();
}

// Where a store is restored from: a whole checkpoint, or one file.
struct Source {
  Path path;
  // Copies a plane of a dense piece, from the piece's element `first` on.
  std::function<void(const Block& piece, size_t plane, size_t first, std::span<float>)> read_dense;
  std::function<StoredRows(const TableSpec&, size_t partition)> rows;
  // Called when about kPieceFloats have been read, to drop them from memory and to poll.
  std::function<void()> piece_done;
};

void restore_table(Table& table, const Range& partitions, const Source& source, bool with_state) {
  const size_t dim = table.spec().dim;
  const size_t width = with_state ? table.planes() * dim : dim;
  const size_t piece_rows = divide_up(kPieceFloats, width);
  Buffer<float*> rows;
  size_t resident_rows = 0;
  for (size_t partition = partitions.first; partition < partitions.end; ++partition) {
    const StoredRows stored = source.rows(table.spec(), partition);
    const auto misplaced = [&](Id id) { return partition_of(id) != partition; };
    if ((with_state && stored.planes != table.planes()) ||
        std::any_of(stored.ids.begin(), stored.ids.end(), misplaced)) {
      throw InputError("{} does not hold table {} as this job's optimizer keeps it",
                       source.path.string(), quote(table.spec().name));
    }
    for (size_t first = 0; first < stored.ids.size(); first += piece_rows) {
      const size_t count = std::min(piece_rows, stored.ids.size() - first);
      table.find_or_create(stored.ids.subspan(first, count), rows);
      for (size_t i = 0; i < count; ++i)
        std::copy_n(stored.values + (first + i) * stored.planes * dim, width, rows[i]);
      resident_rows += count;
      if (resident_rows >= piece_rows) {
        source.piece_done();
        resident_rows = 0;
      }
    }
  }
  source.piece_done();
}

void restore(Store& store, const Source& source, bool with_state) {
  for (const Block& piece : dense_pieces(store)) {
    for (size_t plane = 0; plane < (with_state ? store.dense_planes() : 1); ++plane) {
      float* values = store.writable_dense_plane(plane) + store.offset_of(piece);
      for (size_t done = 0; done < piece.size; done += kPieceFloats) {
        source.read_dense(piece, plane, done,
                          {values + done, std::min(kPieceFloats, piece.size - done)});
        source.piece_done();
      }
    }
  }
  for (Table& table : store.tables())
    restore_table(table, store.ranges().partitions, source, with_state);
}

}  // namespace

FileSum save_snapshot(Snapshot& snapshot, const Path& file, const Poll& poll) {
  if (snapshot.released()) throw Error("[store] a snapshot can be saved only once");
  bool written = false;
  try {
    write_part(
        snapshot, file, poll ? poll : [] {});
    written = true;
    return sum_of(MappedFile(file), poll);
  } catch (...) {
    snapshot.release();
    std::error_code ignored;
    if (written) std::filesystem::remove(file, ignored);
    throw;
  }
}

FileSum save_store(const Store& store, const Path& checkpoint, const Poll& poll) {
  Snapshot snapshot(store);
  return save_snapshot(snapshot, part_path(checkpoint, store.options().shard), poll);
}

void restore_store(Store& store, const Checkpoint& checkpoint, bool with_state, const Poll& poll) {
  const auto read_dense = [&](const Block& piece, size_t plane, size_t first, std::span<float> to) {
    checkpoint.read_dense(store.options().specs.dense[piece.parameter], plane,
                          piece.element + first, to, poll);
  };
  const auto rows = [&](const TableSpec& table, size_t partition) {
    return checkpoint.rows(table, partition, poll);
  };
  const auto piece_done = [&] {
    checkpoint.forget();
    if (poll) poll();
  };
  restore(store, {checkpoint.folder(), read_dense, rows, piece_done}, with_state);
}

void restore_part(Store& store, const Path& file, const FileSum& sum, const Poll& poll) {
  const SafetensorsReader part(file);
  verify_part(part, sum, poll);
  const auto read_dense = [&](const Block& piece, size_t plane, size_t first, std::span<float> to) {
    const std::string& parameter = store.options().specs.dense[piece.parameter].name;
    const std::string name = dense_tensor_name(parameter);
    if (part.shape(name) != Shape{store.dense_planes(), piece.size}) {
      throw InputError("{} does not hold parameter {} as this server keeps it", file.string(),
                       quote(parameter));
    }
    std::copy_n(&part.floats(name)[plane * piece.size + first], to.size(), to.data());
  };
  const auto rows = [&](const TableSpec& table, size_t partition) {
    return rows_in_part(part, store.ranges().partitions, table, partition);
  };
  const auto piece_done = [&] {
    part.file().forget(0, part.file().bytes().size());
    if (poll) poll();
  };
  restore(store, {file, read_dense, rows, piece_done}, true);
}

}  // namespace oarlock
