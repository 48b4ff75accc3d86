#include "common/core/layout.h"

#include <algorithm>

#include "common/core/buffer.h"

namespace oarlock {

Layout::Layout(std::span<const DenseSpec> parameters) : offsets_{0} {
  for (size_t p = 0; p < parameters.size(); ++p) {
    const size_t offset = offsets_.back();
    const size_t count = element_count(parameters[p].shape);
    for (size_t element = 0; element < count; element += kBlockFloats) {
      blocks_.push_back({p, element, offset + element, std::min(kBlockFloats, count - element)});
    }
    offsets_.push_back(offset + round_up(count, kAlignedFloats));
  }
}

ShardRanges Layout::shard(size_t index, size_t shards) const {
  // A block goes to the shard whose share of the flat array holds its middle.
  const auto first_block = [&](size_t shard) -> size_t {
    const auto before = [&](const Block& b) {
      return (b.offset + b.size / 2) * shards < floats() * shard;
    };
    return std::partition_point(blocks_.begin(), blocks_.end(), before) - blocks_.begin();
  };
  const auto start = [&](size_t b) { return b < blocks_.size() ? blocks_[b].offset : floats(); };
  const Range blocks{first_block(index), first_block(index + 1)};
  return {blocks, {start(blocks.first), start(blocks.end)}, even_part(kPartitions, shards, index)};
}

Range ids_in(std::span<const Id> ids, const Range& partitions) {
  const auto first_in = [&](size_t partition) -> size_t {
    const auto before = [&](Id id) { return partition_of(id) < partition; };
    return std::partition_point(ids.begin(), ids.end(), before) - ids.begin();
  };
  return {first_in(partitions.first), first_in(partitions.end)};
}

}  // namespace oarlock
