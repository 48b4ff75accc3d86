#include "worker/graph/ops/time_packing.h"

#include <algorithm>
#include <bit>

#include "common/core/buffer.h"

namespace oarlock {
namespace {

constexpr size_t kMostPlacesPerItem = 4;

// The length to which the sequences are padded, or 0 if they are packed. It is one of few values.
size_t padded_length(const Context& c, bool unit) {
  const Segments& sequences = c.in[0].lists;
  if (unit || !c.kernels.wants_steady_sizes() || sequences.count > c.out.rows) return 0;
  size_t longest = 0;
  for (size_t i = 0; i < sequences.count; ++i)
    longest = std::max(longest, sequences.first(i + 1) - sequences.first(i));
  if (longest * sequences.count == c.out.rows) return 0;
  const size_t length = round_up(longest, std::max<size_t>(std::bit_floor(longest) / 4, 1));
  return length * sequences.count <= kMostPlacesPerItem * c.out.rows ? length : 0;
}

}  // namespace

TimePacking::TimePacking(const Context& c, bool unit)
    : TimePacking(c, unit, padded_length(c, unit), c.out.rows) {}

TimePacking::TimePacking(const Context& c, bool unit, size_t padded_length, size_t packed_places)
    : c_(c),
      sequences_(unit ? Segments{c.out.rows} : c.in[0].lists),
      padded_length_(padded_length),
      items_(c.out.rows),
      places_(padded_length > 0 ? padded_length * sequences_.count : packed_places) {}

TimePacking TimePacking::largest(const Context& c, bool unit) {
  const bool may_pad = !unit && c.kernels.wants_steady_sizes();
  return {c, unit, 0, c.out.rows * (may_pad ? kMostPlacesPerItem : 1)};
}

void TimePacking::plan(size_t extra_numbers) {
  c_.numbers.resize(2 * items_ + 2 * places_ + 2 + sequences_.count + extra_numbers);
  recall();
  padded_length_ > 0 ? plan_padded() : plan_packed();
}

void TimePacking::recall() {
  order_ = c_.numbers.data();
  step_starts_ = order_ + items_;
  item_of_ = step_starts_ + places_ + 2;
  place_of_ = item_of_ + places_;
  rank_of_ = place_of_ + items_;
}

void TimePacking::plan_padded() {
  const auto count = static_cast<uint32_t>(sequences_.count);
  std::fill_n(item_of_, places_, kNoRow);
  for (uint32_t i = 0; i < count; ++i) {
    order_[i] = rank_of_[i] = i;
    for (uint32_t t = 0; t < length(i); ++t) {
      const auto item = static_cast<uint32_t>(sequences_.first(i) + t);
      place_of_[item] = t * count + i;
      item_of_[t * count + i] = item;
    }
  }
  for (uint32_t t = 0; t <= padded_length_; ++t) step_starts_[t] = t * count;
  step_starts_[padded_length_ + 1] = step_starts_[padded_length_];
}

void TimePacking::plan_packed() {
  size_t count = 0;
  for (uint32_t i = 0; i < sequences_.count; ++i) {
    if (length(i) > 0) order_[count++] = i;
  }
  std::sort(order_, order_ + count, [&](uint32_t a, uint32_t b) {
    return length(a) != length(b) ? length(a) > length(b) : a < b;
  });
  std::fill_n(rank_of_, sequences_.count, kNoRow);
  for (uint32_t i = 0; i < count; ++i) rank_of_[order_[i]] = i;
  uint32_t place = step_starts_[0] = 0;
  size_t t = 0;
  for (; count > 0; ++t) {
    for (size_t i = 0; i < count; ++i) {
      item_of_[place] = static_cast<uint32_t>(sequences_.first(order_[i]) + t);
      place_of_[item_of_[place]] = place;
      ++place;
    }
    step_starts_[t + 1] = place;
    while (count > 0 && length(order_[count - 1]) == t + 1) --count;
  }
  step_starts_[t + 1] = place;  // An empty step marks the end.
}

size_t TimePacking::steps() const {
  size_t count = 0;
  while (running(count) > 0) ++count;
  return count;
}

// With fewer sequences a thread would spend its time on reading the weights. The threads then share
// each product instead.
size_t TimePacking::shares() const {
  constexpr size_t kFewestSequences = 8;
  const size_t threads = c_.kernels.free_threads();
  return running(0) >= threads * kFewestSequences ? threads : 1;
}

size_t TimePacking::share_start(size_t share, size_t shares) const {
  if (share == 0 || share == shares) return share == 0 ? 0 : running(0);
  size_t sequence = 0;
  // The sequences are longest first, so the length of each is found from that of the last.
  for (size_t items = 0, length = steps(); items * shares < share * first_place(steps());
       ++sequence) {
    while (running(length - 1) <= sequence) --length;
    items += length;
  }
  return sequence;
}

void TimePacking::pack(const float* items, size_t width, float* packed) const {
  c_.kernels.gather(items, {item_of_, places_}, width, packed);
}

void TimePacking::unpack(const float* packed, size_t width, float* items) const {
  c_.kernels.gather(packed, {place_of_, items_}, width, items);
}

void TimePacking::pack_first(const float* sequences, size_t width, float* packed) const {
  c_.kernels.gather(sequences, {order_, running(0)}, width, packed);
}

void TimePacking::unpack_first(const float* packed, size_t width, float* sequences) const {
  c_.kernels.gather(packed, {rank_of_, sequences_.count}, width, sequences);
}

}  // namespace oarlock
