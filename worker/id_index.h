#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "common/core/buffer.h"
#include "common/core/shared.h"
#include "common/core/thread_pool.h"
#include "worker/graph/program.h"

namespace oarlock {

// Finds the distinct ids that some feeds look up in each table, so that each is pulled once.
class IdIndex {
 public:
  explicit IdIndex(const Program& program);

  // Also points the feeds' `slots` into this index, where they stay valid until the next call.
  void build(std::span<Feed> feeds, ThreadPool& pool);

  // For each table, in ascending order of their keys.
  const std::vector<Array<Id>>& ids() const { return ids_; }

 private:
  struct Distinct {
    uint64_t key;
    uint32_t arrival;  // Its number in order of first sight.
  };

  // Tables that share an input share their ids, which are then sorted out only once.
  struct Group {
    std::vector<size_t> inputs;
    std::vector<size_t> tables;
    Recycler<Buffer<Id>> results;
    Buffer<uint32_t> slots;
    // Scratch.
    Buffer<uint32_t> hashed;
    Buffer<Id> seen;
    Buffer<Distinct> sorted;
  };

  static void find_distinct(Group& group, std::span<Feed> feeds);
  static Array<Id> sort_distinct(Group& group);

  std::vector<Group> groups_;
  std::vector<Array<Id>> ids_;
};

}  // namespace oarlock
