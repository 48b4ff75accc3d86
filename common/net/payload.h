#pragma once

// A message's arrays travel after its header as one run of bytes, cut into bounded frames.

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "common/core/buffer.h"
#include "common/core/shared.h"

namespace oarlock {

using Frame = Array<std::byte>;

// Large arrays become frames without a copy. Small ones are packed together, because a model with
// many tables would otherwise spend its time on frames.
class PayloadWriter {
 public:
  // Returns the array's offset in the payload, a multiple of kAlignment.
  size_t add(const Frame& array);

  // Appends the payload's frames, none larger than limits::kFrameBytes.
  void finish(std::vector<Frame>& frames);

 private:
  void close_pack();
  void cut(const Frame& bytes);

  std::vector<Frame> frames_;
  std::vector<Frame> pack_;  // Small arrays, each to be padded, that are not yet copied.
  size_t pack_lead_ = 0;     // Padding owed to the large array before them.
  size_t size_ = 0;
};

// Joins received frames, which may lie at any address, in one aligned buffer.
Frame join_frames(std::span<const std::span<const std::byte>> frames,
                  Recycler<Buffer<std::byte>>& buffers);

}  // namespace oarlock
