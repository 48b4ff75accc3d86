#pragma once

// A message's arrays travel after its header as one sequence of bytes, cut into bounded frames.

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "common/core/buffer.h"
#include "common/core/shared.h"

namespace oarlock {

using Frame = Array<std::byte>;

// The arrays of one outgoing message, shared and not copied. Each is padded to a multiple of
// kAlignment.
class Payload {
 public:
  // Returns the array's offset.
  size_t add(const Frame& array);

  size_t size() const { return size_; }
  std::span<const Frame> arrays() const { return arrays_; }  // None is empty.

  // Appends frames, none larger than `most`. Large arrays are not copied. Small ones are packed
  // together, because a model with many tables would otherwise spend its time on frames.
  void cut(std::vector<Frame>& frames, size_t most) const;

 private:
  std::vector<Frame> arrays_;
  size_t size_ = 0;
};

void copy_padded(std::span<const Frame> arrays, std::byte* to);

// Joins received frames, which may lie at any address, in one aligned buffer.
Frame join_frames(std::span<const std::span<const std::byte>> frames,
                  ObjectPool<Buffer<std::byte>>& buffers);

}  // namespace oarlock
