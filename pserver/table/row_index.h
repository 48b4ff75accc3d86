#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "common/core/buffer.h"
#include "common/core/ids.h"

namespace oarlock {

// Maps ids to row numbers: open addressing, 16 to 24 bytes an id. It compares whole ids, so two
// never share a row. Callers pass each id's key, which they have already computed. A Table owns one
// for each stripe. Const methods may run on several threads at once.
class RowIndex {
 public:
  static constexpr uint32_t kAbsent = UINT32_MAX;
  static constexpr size_t kMostBytesPerId = 24;

  size_t size() const { return size_; }
  size_t slots() const { return slots_.size(); }
  size_t bytes() const { return slots_.size() * sizeof(Slot); }

  // GCC takes a function that only prefetches for one without effect, and drops the call, unless it
  // is inlined first. A probe often runs on into the next cache line.
  [[gnu::always_inline]] void prefetch(uint64_t key) const {
    const auto* slot = reinterpret_cast<const char*>(slots_.data() + home(key));
    __builtin_prefetch(slot);
    if (slot != nullptr) __builtin_prefetch(slot + kWindow * sizeof(Slot) - 1);
  }

  uint32_t find(Id id, uint64_t key) const {
    return slots_.empty() ? kAbsent : slots_[position(id, key)].row;
  }

  // The id's row, which is `row` if the id is new.
  uint32_t insert(Id id, uint64_t key, uint32_t row) {
    if (4 * (size_ + 1) > 3 * slots_.size()) grow();
    Slot& slot = slots_[position(id, key)];
    if (slot.row == kAbsent) {
      slot = {id, row};
      ++size_;
    }
    return slot.row;
  }

  // The id must be present. Later entries move back into the gap, so no tombstones are left to slow
  // probes.
  void erase(Id id, uint64_t key) {
    const auto distance = [&](size_t from, size_t to) {
      return to >= from ? to - from : to + slots_.size() - from;
    };
    size_t gap = position(id, key);
    for (size_t i = after(gap); slots_[i].row != kAbsent; i = after(i)) {
      if (distance(home(key_of(slots_[i].id)), i) < distance(gap, i)) continue;
      slots_[gap] = slots_[i];
      gap = i;
    }
    slots_[gap].row = kAbsent;
    --size_;
  }

  // Makes room for `expected` ids in all, which saves growing on the way there.
  void reserve(size_t expected) {
    if (4 * expected > 3 * slots_.size()) rehash(expected + expected / 2 + 1);
  }

  // Removes all ids, and leaves room for `expected` new ones.
  void clear(size_t expected) {
    slots_ = {};
    slots_.assign(2 * expected, {0, kAbsent});
    size_ = 0;
  }

  // Calls visit(id, row) for each id in slots [first, end), in no useful order. An id keeps its
  // slot until `slots()` changes or one is erased.
  template <typename Visit>
  void for_each(size_t first, size_t end, const Visit& visit) const {
    for_each_taken({slots_.data() + first, end - first}, visit);
  }

  // Replaces each id's row by renumber(row), and gives up the room of ids that have gone.
  template <typename Renumber>
  void shrink(const Renumber& renumber) {
    for (Slot& slot : slots_) {
      if (slot.row != kAbsent) slot.row = renumber(slot.row);
    }
    if (slots_.size() > 2 * size_) rehash(size_ + size_ * 3 / 4 + (size_ > 0 ? 1 : 0));
  }

 private:
  struct [[gnu::packed]] Slot {
    Id id;
    uint32_t row;
  };

  static constexpr size_t kWindow = 4;

  // A branch on whether each slot is taken would be unpredictable, so a mask of 64 is made first.
  template <typename Visit>
  static void for_each_taken(std::span<const Slot> slots, const Visit& visit) {
    for (size_t first = 0; first < slots.size(); first += 64) {
      uint64_t taken = 0;
      for (size_t i = std::min<size_t>(64, slots.size() - first); i-- > 0;)
        taken = 2 * taken + (slots[first + i].row != kAbsent ? 1 : 0);
      for (; taken != 0; taken &= taken - 1) {
        const Slot& slot = slots[first + std::countr_zero(taken)];
        visit(slot.id, slot.row);
      }
    }
  }

  // The first slot to probe, taken from the key's low bits. Ids arrive sorted by the high bits, and
  // would pile up if the slot came from those.
  size_t home(uint64_t key) const { return ((key & UINT32_MAX) * slots_.size()) >> 32; }

  size_t after(size_t i) const { return i + 1 == slots_.size() ? 0 : i + 1; }

  size_t position(Id id, uint64_t key) const {
    size_t i = home(key);
    // Most probes end within kWindow slots, at a place that no processor could predict.
    if (i + kWindow < slots_.size()) {
      unsigned ends = 0;
#pragma GCC unroll 4
      for (size_t j = 0; j < kWindow; ++j) {
        const Slot& slot = slots_[i + j];
        ends |= (static_cast<unsigned>(slot.row == kAbsent) | static_cast<unsigned>(slot.id == id))
                << j;
      }
      if (ends != 0) return i + std::countr_zero(ends);
      i += kWindow;
    }
    while (slots_[i].row != kAbsent && slots_[i].id != id) i = after(i);
    return i;
  }

  void grow() { rehash(std::max<size_t>(16, slots_.size() + slots_.size() / 2)); }

  void rehash(size_t slots) {
    Buffer<Slot> old;
    old.assign(slots, {0, kAbsent});
    old.swap(slots_);
    for_each_taken(old, [&](Id id, uint32_t row) { slots_[position(id, key_of(id))] = {id, row}; });
  }

  Buffer<Slot> slots_;
  size_t size_ = 0;
};

}  // namespace oarlock
