#include "worker/kernels/gpu/staging.h"

#include <algorithm>

#include "common/core/buffer.h"

namespace oarlock::gpu {

HostDevicePair<std::byte> Staging::take(size_t bytes) {
  constexpr size_t kFirstChunk = size_t{1} << 20;
  if (taken_ == rooms_.size()) rooms_.push_back(0);
  size_t& room = rooms_[taken_++];
  // An array that has grown once is likely to grow again, so it gets room to spare.
  if (bytes >= room) room = round_up(bytes + 1 + (room > 0 ? bytes / 4 : 0), kAlignment);

  auto chunk = std::find_if(chunks_.begin(), chunks_.end(),
                            [&](const Chunk& c) { return c.size - c.used >= room; });
  if (chunk == chunks_.end()) {
    const size_t size = std::max(room, chunks_.empty() ? kFirstChunk : 2 * chunks_.back().size);
    chunk = chunks_.insert(chunk, {device_.allocate_pinned(size), device_.allocate(size), size});
  }
  chunk->used += room;
  return chunk->at(chunk->used - room);
}

void Staging::reset() {
  for (Chunk& chunk : chunks_) chunk.used = chunk.visited = 0;
  taken_ = 0;
}

}  // namespace oarlock::gpu
