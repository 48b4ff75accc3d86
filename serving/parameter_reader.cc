#include "serving/parameter_reader.h"

#include <algorithm>
#include <optional>

#include "common/core/layout.h"

namespace oarlock {
namespace {

// Each probe of a mapped table may be a read from the disk. Hashed ids are evenly spread, so
// guessing from their values finds one in a few probes, most of them on one page.
std::optional<size_t> position_of(std::span<const Id> ids, Id id) {
  constexpr int kGuesses = 12;  // Ids that are not hashed may defeat it; halving then takes over.
  size_t first = 0;
  size_t end = ids.size();
  Id least = 0;  // The ids in [first, end) lie in [least, most].
  Id most = UINT64_MAX;
  for (int probes = 0; first < end; ++probes) {
    const double share = probes < kGuesses ? static_cast<double>(id - least) /
                                                 (static_cast<double>(most - least) + 1)
                                           : 0.5;
    const auto step = static_cast<size_t>(share * static_cast<double>(end - first));
    const size_t at = std::min(first + step, end - 1);
    if (ids[at] == id) return at;
    if (ids[at] < id) {
      first = at + 1;
      least = ids[at] + 1;
    } else {
      end = at;
      most = ids[at] - 1;
    }
  }
  return std::nullopt;
}

}  // namespace

ParameterReader::ParameterReader(const Checkpoint& checkpoint, const ParameterSpecs& specs)
    : specs_(specs),
      chunks_per_table_(kPartitions),
      require_unchanged_([&checkpoint] { checkpoint.require_unchanged(); }) {
  checkpoint.survive_lost_pages();
  const Layout layout(specs.dense);
  // The shapes are checked first, so that a damaged program cannot ask for gigabytes.
  for (const DenseSpec& spec : specs.dense) checkpoint.read_dense(spec, 0, 0, {});
  dense_.resize(layout.floats());
  for (size_t p = 0; p < specs.dense.size(); ++p) {
    checkpoint.read_dense(specs.dense[p], 0, 0,
                          {&dense_[layout.offset(p)], element_count(specs.dense[p].shape)});
    checkpoint.forget();
  }
  for (const TableSpec& table : specs.tables) {
    for (size_t p = 0; p < kPartitions; ++p) chunks_.push_back(checkpoint.rows(table, p));
  }
  require_unchanged();
}

ParameterReader::ParameterReader(const Bundle& bundle, const ParameterSpecs& specs)
    : specs_(specs),
      chunks_per_table_(1),
      require_unchanged_([&bundle] { bundle.require_unchanged(); }) {
  const Layout layout(specs.dense);
  for (const DenseSpec& spec : specs.dense) bundle.dense(spec);
  dense_.resize(layout.floats());
  for (size_t p = 0; p < specs.dense.size(); ++p) {
    std::ranges::copy(bundle.dense(specs.dense[p]), &dense_[layout.offset(p)]);
    bundle.forget();
  }
  for (const TableSpec& table : specs.tables) chunks_.push_back(bundle.rows(table));
  require_unchanged();
}

ParameterReader::ParameterReader(const ParameterSpecs& specs)
    : specs_(specs),
      chunks_per_table_(1),
      chunks_(specs.tables.size()),
      require_unchanged_([] {}) {}

void ParameterReader::read(std::span<const Array<Id>> ids, Purpose purpose, Rows& rows) const {
  rows.tables.resize(ids.size());
  rows.found.resize(ids.size());
  rows.view.tables.resize(ids.size());
  rows.view.dense = dense_.data();
  for (size_t t = 0; t < ids.size(); ++t) {
    const TableSpec& table = specs_.tables[t];
    const size_t dim = table.dim;
    Buffer<float>& values = rows.tables[t];
    values.assign(ids[t].size() * dim, 0);
    rows.found[t].resize(ids[t].size());
    rows.view.tables[t] = values.data();
    const InitialValues initial(specs_.seed, table.name, table.initializer);
    for (size_t i = 0; i < ids[t].size(); ++i) {
      const Id id = ids[t][i];
      const StoredRows& stored = chunks(t)[chunks_per_table_ > 1 ? partition_of(id) : 0];
      const std::optional<size_t> row = position_of(stored.ids, id);
      rows.found[t][i] = row ? 1 : 0;
      if (row) {
        std::copy_n(stored.values + *row * stored.planes * dim, dim, &values[i * dim]);
      } else if (!is_scoring(purpose) || id < table.rows) {
        initial.row(id, {&values[i * dim], dim});
      }
    }
  }
  if (!ids.empty()) require_unchanged();
}

}  // namespace oarlock
