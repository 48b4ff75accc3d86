#include "launch/config/tables.h"

#include <algorithm>

#include "common/core/limits.h"
#include "common/core/text.h"

namespace oarlock {
namespace {

TableBounds parse_bounds(Settings& s, const std::string& table, const TableBounds& usual) {
  constexpr uint64_t kMostRows = limits::kRowsPerShard * limits::kServers;
  return {static_cast<uint32_t>(
              s.whole(table + "min_count", usual.min_count, 1, TableBounds::kLargestCount)),
          s.whole(table + "evict_after_steps", usual.evict_after_steps, 0, limits::kSteps),
          s.whole(table + "max_rows", usual.max_rows, 0, kMostRows)};
}

}  // namespace

std::vector<std::string> table_keys() {
  std::vector<std::string> keys;
  for (const std::string table : {"tables.", "tables.*."}) {
    for (const char* key : {"min_count", "evict_after_steps", "max_rows"})
      keys.push_back(table + key);
  }
  return keys;
}

TableRules parse_tables(Settings& s) {
  TableRules rules{parse_bounds(s, "tables.", {})};
  for (const std::string& name : s.names_under("tables")) {
    rules.named[name] = parse_bounds(s, "tables." + name + ".", rules.usual);
  }
  return rules;
}

std::vector<TableBounds> bounds_for(const TableRules& rules, const ParameterSpecs& specs) {
  constexpr std::string_view kLinear = ".linear";
  std::vector<TableBounds> bounds;
  std::vector<std::string> names;
  for (const TableSpec& table : specs.tables) {
    bounds.emplace_back();
    if (table.rows > 0) continue;
    names.push_back(table.name);
    if (!rules.named.contains(table.name) && table.name.ends_with(kLinear)) {
      names.push_back(table.name.substr(0, table.name.size() - kLinear.size()));
    }
    const auto found = rules.named.find(names.back());
    bounds.back() = found != rules.named.end() ? found->second : rules.usual;
  }
  for (const auto& rule : rules.named) {
    if (std::find(names.begin(), names.end(), rule.first) != names.end()) continue;
    throw InputError("[tables.{}]: the model has no table {} that grows{}", rule.first,
                     quote(rule.first), suggestion(rule.first, names));
  }
  return bounds;
}

std::vector<size_t> counted_tables(const TableRules& rules, const ParameterSpecs& specs) {
  const std::vector<TableBounds> bounds = bounds_for(rules, specs);
  std::vector<size_t> counted;
  for (size_t t = 0; t < bounds.size(); ++t) {
    if (!bounds[t].admits_all()) counted.push_back(t);
  }
  return counted;
}

}  // namespace oarlock
