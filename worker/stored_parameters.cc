#include "worker/stored_parameters.h"

#include <algorithm>

#include "common/core/layout.h"

namespace oarlock {

StoredParameters::StoredParameters(const Checkpoint& checkpoint, const ParameterSpecs& specs)
    : specs_(specs) {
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
    for (size_t p = 0; p < kPartitions; ++p) partitions_.push_back(checkpoint.rows(table, p));
  }
}

void StoredParameters::read(std::span<const Array<Id>> ids, Rows& rows) const {
  rows.tables.resize(ids.size());
  rows.view.tables.resize(ids.size());
  rows.view.dense = dense_.data();
  for (size_t t = 0; t < ids.size(); ++t) {
    const size_t dim = specs_.tables[t].dim;
    Buffer<float>& values = rows.tables[t];
    values.assign(ids[t].size() * dim, 0);
    rows.view.tables[t] = values.data();
    const TableSpec& table = specs_.tables[t];
    const InitialValues initial(specs_.seed, table.name, table.initializer);
    for (size_t i = 0; i < ids[t].size(); ++i) {
      const StoredRows& stored = partitions_[t * kPartitions + partition_of(ids[t][i])];
      const auto found = std::lower_bound(stored.ids.begin(), stored.ids.end(), ids[t][i]);
      if (found == stored.ids.end() || *found != ids[t][i]) {
        if (ids[t][i] < table.rows) initial.row(ids[t][i], {&values[i * dim], dim});
        continue;
      }
      std::copy_n(stored.values + (found - stored.ids.begin()) * stored.planes * dim, dim,
                  &values[i * dim]);
    }
  }
}

}  // namespace oarlock
