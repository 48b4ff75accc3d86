#pragma once

#include <set>
#include <string>
#include <vector>

#include "worker/data/schema.h"
#include "worker/graph/program.h"

namespace oarlock {

// How a model reads its columns.
struct ModelColumns {
  const DataOptions& options;
  const Schema& schema;
};

// A column whose values mean something else to a new model than to the one that it starts from.
struct ColumnChange {
  std::string description;
  std::set<std::string> parameters;  // The parameters of the new program that see the values first.
};

std::vector<ColumnChange> column_changes(const ModelColumns& before, const ModelColumns& now,
                                         const Program& program);

}  // namespace oarlock
