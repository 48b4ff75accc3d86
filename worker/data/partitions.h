#pragma once

// Columns whose values are in the names of folders, as Hive, Spark, pandas and DuckDB write them:
// logs/day=2024-03-01/country=NO/part-0.parquet.

#include <optional>
#include <string>
#include <vector>

#include "common/core/file.h"

namespace oarlock {

struct Partition {
  std::string name;
  std::optional<std::string> value;  // Unset for a null.

  bool operator==(const Partition&) const = default;
};

// The partitions that `file` lies in, outermost first. Of two with one name, the inner one counts.
std::vector<Partition> partitions_of(const Path& file);

}  // namespace oarlock
