#pragma once

// What the [data.columns] tables mean for the columns of the first training file.

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "worker/data/columns.h"

namespace oarlock {

// One [data.columns.NAME] table, with the positions of the columns that it names in the file.
struct ColumnSection {
  const ColumnOptions* options;
  std::vector<size_t> columns;
  std::optional<size_t> weights;
};

// Moves the bucketed columns from `columns.dense` to `columns.sparse`, and describes both kinds in
// `schema`, under these `names`. Throws InputError for settings that do not fit their column.
void resolve_columns(const CacheRequest& request, const TableHead& head,
                     std::vector<ColumnSection> sections, std::span<const std::string> names,
                     FileColumns& columns, Schema& schema);

}  // namespace oarlock
