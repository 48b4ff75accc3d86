#pragma once

// Feeds that come from users rather than from a data set.

#include <array>
#include <span>
#include <vector>

#include "common/core/buffer.h"
#include "common/core/layout.h"
#include "worker/graph/program.h"

namespace oarlock {

// The samples that an input's data holds. Throws InputError, naming the input and where it can the
// row, unless the data fits the type.
size_t check_input(const InputSpec& input, const InputData& data);

// Equal for feeds with equal data.
uint64_t hash_of(const Feed& feed);

// Some consecutive samples of a feed, whose values it borrows.
class FeedSlice {
 public:
  // The result is valid until the next call.
  Feed cut(const Feed& whole, std::span<const InputSpec> inputs, const Range& samples);

 private:
  std::vector<std::array<Buffer<uint32_t>, kMaxDepth>> starts_;
};

}  // namespace oarlock
