#include "common/formats/export.h"

#include <algorithm>
#include <queue>
#include <utility>

#include "common/core/buffer.h"

namespace oarlock {
namespace {

constexpr size_t kPieceFloats = size_t{1} << 20;

void export_dense(const Checkpoint& checkpoint, const DenseSpec& parameter,
                  SafetensorsWriter& writer, size_t tensor) {
  const size_t count = element_count(parameter.shape);
  Buffer<float> piece;
  for (size_t first = 0; first < count; first += kPieceFloats) {
    piece.resize(std::min(kPieceFloats, count - first));
    checkpoint.read_dense(parameter, 0, first, piece);
    writer.append(tensor, piece);
  }
}

// Merges the partitions, each sorted by id, into tensors `tensor` (ids) and `tensor + 1` (values).
void export_table(const Checkpoint& checkpoint, const TableSpec& table, SafetensorsWriter& writer,
                  size_t tensor) {
  using Head = std::pair<Id, size_t>;  // A partition's next id, and the partition.
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads;
  std::vector<StoredRows> rest;
  for (size_t partition = 0; partition < kPartitions; ++partition) {
    rest.push_back(checkpoint.rows(table, partition));
    if (!rest.back().ids.empty()) heads.emplace(rest.back().ids[0], partition);
  }
  Buffer<Id> ids;
  Buffer<float> values;
  while (!heads.empty()) {
    const auto [id, partition] = heads.top();
    heads.pop();
    StoredRows& rows = rest[partition];
    ids.push_back(id);
    values.append({rows.values, table.dim});
    rows.ids = rows.ids.subspan(1);
    rows.values += rows.planes * table.dim;
    if (!rows.ids.empty()) heads.emplace(rows.ids[0], partition);
    if (values.size() >= kPieceFloats || heads.empty()) {
      writer.append(tensor, ids);
      writer.append(tensor + 1, values);
      ids.clear();
      values.clear();
    }
  }
}

}  // namespace

void export_safetensors(const Checkpoint& checkpoint, const ParameterSpecs& specs,
                        const Path& path) {
  std::vector<TensorInfo> tensors;
  for (const DenseSpec& parameter : specs.dense) {
    tensors.push_back({parameter.name, DType::kF32, parameter.shape});
  }
  for (const TableSpec& table : specs.tables) {
    const size_t rows = checkpoint.row_count(table);
    tensors.push_back({table.name + ".ids", DType::kU64, {rows}});
    tensors.push_back({table.name + ".values", DType::kF32, {rows, table.dim}});
  }
  // Loaders of PyTorch models read the key "format", so ours are prefixed.
  SafetensorsWriter writer(path, tensors,
                           {{"oarlock.version", "1"},
                            {"oarlock.program", checkpoint.manifest().program},
                            {"oarlock.schema", checkpoint.manifest().schema}});
  for (size_t i = 0; i < specs.dense.size(); ++i) {
    export_dense(checkpoint, specs.dense[i], writer, i);
  }
  for (size_t i = 0; i < specs.tables.size(); ++i) {
    export_table(checkpoint, specs.tables[i], writer, specs.dense.size() + 2 * i);
    checkpoint.forget();
  }
  writer.commit();
}

}  // namespace oarlock
