#include "worker/data/sample_order.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "common/core/buffer.h"
#include "common/core/error.h"
#include "common/core/ids.h"

namespace oarlock {
namespace {

// The rows are cut into stripes, and a window takes one block from each. So even sorted data gives
// every window a fair sample. This is the least number of stripes.
constexpr uint64_t kStripes = 32;

// A keyed permutation of [0, size): a Feistel network on the next power of two, applied again
// until the value is in range.
class Permutation {
 public:
  Permutation(uint64_t size, uint64_t key)
      : size_(size), key_(key), bits_(std::max<int>(kLeastBits, std::bit_width(size - 1))) {}

  uint64_t operator()(uint64_t value) const {
    if (size_ == 1) return 0;
    const int low_bits = bits_ / 2;
    const uint64_t low_mask = (uint64_t{1} << low_bits) - 1;
    const uint64_t high_mask = (uint64_t{1} << (bits_ - low_bits)) - 1;
    uint64_t low = value & low_mask;
    uint64_t high = value >> low_bits;
    do {
      for (uint64_t round = 0; round < kRounds; round += 2) {
        high = (high + key_of(key_ + low * kRounds + round)) & high_mask;
        low = (low + key_of(key_ + high * kRounds + round + 1)) & low_mask;
      }
      value = high << low_bits | low;
    } while (value >= size_);
    return value;
  }

 private:
  static constexpr uint64_t kRounds = 6;
  static constexpr int kLeastBits = 6;  // Narrower networks favour some orders.

  uint64_t size_;
  uint64_t key_;
  int bits_;
};

uint64_t draw_key(const RandomStream& random, uint64_t epoch, uint64_t counter) {
  const std::array<uint32_t, 4> words = random.draw(epoch, counter);
  return uint64_t{words[0]} << 32 | words[1];
}

// The window that holds one position of an epoch. Each has `rows / windows` rows from the stripes;
// the first `rows % windows` have one more, from those that the stripes leave over.
class Window {
 public:
  Window(uint64_t rows, uint64_t windows, bool coarse, const RandomStream& random, uint64_t epoch,
         uint64_t position)
      : rows_(rows),
        windows_(windows),
        coarse_(coarse),
        base_(rows / windows),
        block_rows_(std::min(divide_up(base_, kStripes), coarse ? base_ : kShuffleBlockRows)),
        epoch_key_(draw_key(random, epoch, kStripes)) {
    const uint64_t longer = rows % windows;
    index_ = position < longer * (base_ + 1) ? position / (base_ + 1) : (position - longer) / base_;
    begin_ = index_ * base_ + std::min(index_, longer);
    end_ = begin_ + base_ + (index_ < longer ? 1 : 0);
    order_ = Permutation(end_ - begin_, draw_key(random, epoch, kStripes + 1 + index_));
    if (!coarse) return;
    turn_ = epoch_key_ % rows;  // Rotating the rows moves the edges of the blocks every epoch.
    for (uint64_t stripe = 0; stripe * block_rows_ < base_; ++stripe) {
      coarse_blocks_[stripe] = Permutation(windows, draw_key(random, epoch, stripe))(index_);
    }
  }

  uint64_t end() const { return end_; }

  uint64_t row_at(uint64_t position) const {
    const uint64_t slot = order_(position - begin_);
    const uint64_t row = turn_ + (slot == base_ ? windows_ * base_ + index_ : stripe_row(slot));
    return row < rows_ ? row : row - rows_;
  }

 private:
  uint64_t stripe_row(uint64_t slot) const {
    const uint64_t stripe = slot / block_rows_;
    const uint64_t first_slot = stripe * block_rows_;
    const uint64_t size = std::min(block_rows_, base_ - first_slot);
    // An epoch enters each stripe at a random block and goes on from there, so reading ahead pays.
    const uint64_t block =
        coarse_ ? coarse_blocks_[stripe] : (key_of(epoch_key_ + stripe) / 2 + index_) % windows_;
    return first_slot * windows_ + block * size + slot - first_slot;
  }

  uint64_t rows_;
  uint64_t windows_;
  bool coarse_;
  uint64_t base_;
  uint64_t block_rows_;
  uint64_t epoch_key_;
  uint64_t turn_ = 0;
  uint64_t index_ = 0;
  uint64_t begin_ = 0;
  uint64_t end_ = 0;
  Permutation order_{1, 0};
  std::array<uint64_t, kStripes> coarse_blocks_{};
};

}  // namespace

SampleOrder::SampleOrder(uint64_t rows, size_t batch, uint64_t seed, size_t shuffle_buffer,
                         bool coarse)
    : rows_(rows),
      batch_(batch),
      windows_(shuffle_buffer <= 1 ? 0 : divide_up(rows, shuffle_buffer)),
      // One window holds every row, whatever its blocks.
      coarse_(coarse || windows_ == 1),
      random_(seed, "sample order") {
  if (rows == 0 || batch == 0) throw Error("cannot order {} rows in batches of {}", rows, batch);
}

uint64_t SampleOrder::steps_per_epoch() const { return divide_up(rows_, batch_); }

size_t SampleOrder::batch_rows(uint64_t step) const {
  return std::min<uint64_t>(batch_, rows_ - step % steps_per_epoch() * batch_);
}

void SampleOrder::rows_of(uint64_t step, size_t first, size_t count, uint64_t* out) const {
  if (first + count > batch_rows(step)) {
    throw Error("step {} has {} rows, not {}", step, batch_rows(step), first + count);
  }
  uint64_t position = step % steps_per_epoch() * batch_ + first;
  if (windows_ == 0) return std::iota(out, out + count, position);
  for (const uint64_t end = position + count; position < end;) {
    const Window window(rows_, windows_, coarse_, random_, step / steps_per_epoch(), position);
    while (position < std::min(end, window.end())) *out++ = window.row_at(position++);
  }
}

}  // namespace oarlock
