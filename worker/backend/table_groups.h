#pragma once

#include <set>
#include <vector>

#include "worker/graph/program.h"

namespace oarlock {

// Tables that share an input share their ids, which are then deduplicated only once. This says
// which of a program's tables and inputs go together.
struct TableGroups {
  struct Group {
    std::vector<size_t> inputs;
    std::vector<size_t> tables;
  };

  explicit TableGroups(const Program& program);

  size_t nodes;  // The program's, when this was made.
  std::vector<Group> groups;
  // For each table: its group, and the inputs that look into it.
  std::vector<size_t> group_of;
  std::vector<std::set<size_t>> inputs_of;
};

// The sets of two or more tables that the same inputs look into.
std::vector<std::vector<size_t>> tables_sharing_ids(const Program& program);

}  // namespace oarlock
