#pragma once

// Where each parameter lives: in one flat array on a worker, and on which shard.

#include <cstddef>
#include <span>
#include <vector>

#include "common/core/parameters.h"
#include "common/core/range.h"

namespace oarlock {

// The unit that shards own and threads work on. Blocks depend on the model alone.
struct Block {
  size_t parameter;
  size_t element;  // The index of the block's first value within the parameter.
  size_t offset;   // The index of the block's first value within the flat array.
  size_t size;
};

// What one shard owns. Consecutive shards own consecutive ranges.
struct ShardRanges {
  Range blocks;
  Range floats;
  Range partitions;
};

// Lays the dense parameters end to end, each on a cache line boundary, and cuts them into blocks.
// It never changes once built, so any thread may read it.
class Layout {
 public:
  static constexpr size_t kBlockFloats = size_t{1} << 13;

  explicit Layout(std::span<const DenseSpec> parameters);

  size_t floats() const { return offsets_.back(); }
  size_t offset(size_t parameter) const { return offsets_[parameter]; }
  std::span<const Block> blocks(const Range& range) const {
    return std::span(blocks_).subspan(range.first, range.size());
  }

  // Spreads blocks evenly by bytes, and partitions evenly by count.
  ShardRanges shard(size_t index, size_t shards) const;

 private:
  std::vector<size_t> offsets_;  // One for each parameter, then the total.
  std::vector<Block> blocks_;
};

// The positions of the ids that lie in `partitions`. `ids` must be in ascending order of their
// keys.
Range ids_in(std::span<const Id> ids, const Range& partitions);

}  // namespace oarlock
