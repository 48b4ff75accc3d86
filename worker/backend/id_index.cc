#include "worker/backend/id_index.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

namespace oarlock {

IdIndex::IdIndex(const Program& program)
    : ids_(program.specs().tables.size()), table_inputs_(ids_.size()) {
  // Union-find over nodes. In every operator, a table follows the ids that look into it.
  const std::vector<Node>& nodes = program.nodes();
  std::vector<size_t> parent(nodes.size());
  std::iota(parent.begin(), parent.end(), 0);
  const auto root = [&](size_t i) {
    while (parent[i] != i) i = parent[i] = parent[parent[i]];
    return i;
  };
  std::vector<bool> looked_up(nodes.size());
  for (const Node& node : nodes) {
    for (size_t k = 1; k < node.inputs.size(); ++k) {
      if (nodes[node.inputs[k]].kind != Node::Kind::kTable) continue;
      looked_up[node.inputs[k - 1]] = looked_up[node.inputs[k]] = true;
      table_inputs_[nodes[node.inputs[k]].index].insert(nodes[node.inputs[k - 1]].index);
      parent[root(node.inputs[k])] = root(node.inputs[k - 1]);
    }
  }
  std::map<size_t, Group> by_root;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (!looked_up[i]) continue;
    Group& group = by_root[root(i)];
    (nodes[i].kind == Node::Kind::kTable ? group.tables : group.inputs).push_back(nodes[i].index);
  }
  for (auto& entry : by_root) groups_.push_back(std::move(entry.second));
}

void IdIndex::build(std::span<Feed> feeds, ThreadPool& pool) {
  std::fill(ids_.begin(), ids_.end(), Array<Id>());
  pool.run(groups_.size(), [&](size_t g) {
    Group& group = groups_[g];
    group.lists.clear();
    for (const Feed& feed : feeds) {
      for (const size_t input : group.inputs) group.lists.push_back(feed.inputs[input].ids);
    }
    const Array<Id> ids = group.distinct.find(group.lists);
    const uint32_t* slots = group.distinct.slots().data();
    for (Feed& feed : feeds) {
      for (const size_t input : group.inputs) {
        feed.inputs[input].slots = std::exchange(slots, slots + feed.inputs[input].ids.size());
      }
    }
    for (const size_t table : group.tables) ids_[table] = ids;
  });
}

Array<uint32_t> IdIndex::count(size_t table, std::span<const Feed> feeds,
                               std::span<const Id> some) {
  const Array<Id>& all = ids_[table];
  const std::shared_ptr<Buffer<uint32_t>> counts = counts_.take();
  counts->assign(all.size(), 0);
  for (const Feed& feed : feeds) {
    for (const size_t input : table_inputs_[table]) {
      const InputData& data = feed.inputs[input];
      for (size_t i = 0; i < data.ids.size(); ++i) ++(*counts)[data.slots[i]];
    }
  }
  for (size_t i = 0, kept = 0; kept < some.size(); ++i) {
    if (all[i] == some[kept]) (*counts)[kept++] = (*counts)[i];
  }
  return Array<uint32_t>(counts).slice(0, some.size());
}

}  // namespace oarlock
