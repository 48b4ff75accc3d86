#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/core/parameters.h"
#include "common/formats/settings.h"
#include "pserver/table/table_bounds.h"

namespace oarlock {

// The job file's [tables], and each [tables.NAME].
struct TableRules {
  TableBounds usual;
  std::map<std::string, TableBounds> named;
};

std::vector<std::string> table_keys();
TableRules parse_tables(Settings& settings);

// The bounds of each table in `specs`. NAME.linear follows NAME, and a table with a fixed number of
// rows has no bounds. Throws InputError for a name that fits no table.
std::vector<TableBounds> bounds_for(const TableRules& rules, const ParameterSpecs& specs);
// The indices in `specs.tables` of the tables that have a min_count.
std::vector<size_t> counted_tables(const TableRules& rules, const ParameterSpecs& specs);

}  // namespace oarlock
