#include "worker/id_index.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "common/core/limits.h"

namespace oarlock {

IdIndex::IdIndex(const Program& program) : ids_(program.specs().tables.size()) {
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
    find_distinct(group, feeds);
    const Array<Id> ids = sort_distinct(group);
    for (const size_t table : group.tables) ids_[table] = ids;
  });
}

// Fills `seen`, and `slots` with positions in it.
void IdIndex::find_distinct(Group& group, std::span<Feed> feeds) {
  size_t total = 0;
  for (const Feed& feed : feeds) {
    for (const size_t input : group.inputs) total += feed.inputs[input].ids.size();
  }
  if (total > limits::kIdsPerStep) {
    throw InputError("a step looks up {} ids in one table, and the limit is {}; lower train.batch",
                     total, limits::kIdsPerStep);
  }
  constexpr uint32_t kEmpty = UINT32_MAX;
  const size_t mask = std::bit_ceil(2 * total + 1) - 1;
  group.hashed.assign(mask + 1, kEmpty);
  group.slots.resize(total);
  group.seen.resize(total);

  uint32_t* const hashed = group.hashed.data();
  Id* const seen = group.seen.data();
  uint32_t* slot = group.slots.data();
  uint32_t count = 0;
  for (Feed& feed : feeds) {
    for (const size_t input : group.inputs) {
      feed.inputs[input].slots = slot;
      for (const Id id : feed.inputs[input].ids) {
        size_t at = key_of(id) & mask;
        while (hashed[at] != kEmpty && seen[hashed[at]] != id) at = (at + 1) & mask;
        if (hashed[at] == kEmpty) {
          seen[count] = id;
          hashed[at] = count++;
        }
        *slot++ = hashed[at];
      }
    }
  }
  group.seen.resize(count);
}

// Returns `seen` sorted by key, and renumbers `slots` to match.
Array<Id> IdIndex::sort_distinct(Group& group) {
  // Keys are evenly spread, so counting by their top bits leaves an insertion sort little to do.
  const size_t count = group.seen.size();
  const int shift = 63 - std::bit_width(count);
  Buffer<uint32_t>& next = group.hashed;
  next.assign((size_t{1} << (64 - shift)) + 1, 0);
  for (const Id id : group.seen) ++next[(key_of(id) >> shift) + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  Buffer<Distinct>& sorted = group.sorted;
  sorted.resize(count);
  for (uint32_t i = 0; i < count; ++i) {
    const uint64_t key = key_of(group.seen[i]);
    sorted[next[key >> shift]++] = {key, i};
  }
  for (size_t i = 1; i < count; ++i) {
    for (size_t j = i; j > 0 && sorted[j - 1].key > sorted[j].key; --j) {
      std::swap(sorted[j - 1], sorted[j]);
    }
  }

  const std::shared_ptr<Buffer<Id>> ids = group.results.take();
  ids->resize(count);
  Buffer<uint32_t>& rank = group.hashed;
  for (uint32_t i = 0; i < count; ++i) {
    (*ids)[i] = group.seen[sorted[i].arrival];
    rank[sorted[i].arrival] = i;
  }
  for (uint32_t& slot : group.slots) slot = rank[slot];
  return Array<Id>(ids);
}

}  // namespace oarlock
