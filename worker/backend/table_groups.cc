#include "worker/backend/table_groups.h"

#include <map>
#include <numeric>

namespace oarlock {

TableGroups::TableGroups(const Program& program)
    : nodes(program.nodes().size()),
      group_of(program.specs().tables.size()),
      inputs_of(group_of.size()) {
  // Union-find over nodes. In every operator, a table follows the ids that look into it.
  const std::vector<Node>& all = program.nodes();
  std::vector<size_t> parent(nodes);
  std::iota(parent.begin(), parent.end(), 0);
  const auto root = [&](size_t i) {
    while (parent[i] != i) i = parent[i] = parent[parent[i]];
    return i;
  };
  std::vector<bool> looks_up(nodes);
  for (const Node& node : all) {
    for (size_t k = 1; k < node.inputs.size(); ++k) {
      if (all[node.inputs[k]].kind != Node::Kind::kTable) continue;
      looks_up[node.inputs[k - 1]] = true;
      inputs_of[all[node.inputs[k]].index].insert(all[node.inputs[k - 1]].index);
      parent[root(node.inputs[k])] = root(node.inputs[k - 1]);
    }
  }
  std::map<size_t, Group> by_root;
  for (size_t i = 0; i < nodes; ++i) {
    if (all[i].kind == Node::Kind::kTable) by_root[root(i)].tables.push_back(all[i].index);
    if (looks_up[i]) by_root[root(i)].inputs.push_back(all[i].index);
  }
  for (auto& entry : by_root) {
    for (const size_t table : entry.second.tables) group_of[table] = groups.size();
    groups.push_back(std::move(entry.second));
  }
}

std::vector<std::vector<size_t>> tables_sharing_ids(const Program& program) {
  const TableGroups all(program);
  std::map<std::set<size_t>, std::vector<size_t>> by_inputs;
  for (size_t t = 0; t < all.inputs_of.size(); ++t) by_inputs[all.inputs_of[t]].push_back(t);
  std::vector<std::vector<size_t>> sets;
  for (auto& [inputs, tables] : by_inputs) {
    if (!inputs.empty() && tables.size() > 1) sets.push_back(std::move(tables));
  }
  return sets;
}

}  // namespace oarlock
