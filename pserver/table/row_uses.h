#pragma once

#include <algorithm>
#include <cstdint>

namespace oarlock {

// What decides whether a row stays in memory: how many steps have used it, and whether a coming
// step is known to. No value of the model depends on it.
class RowUses {
 public:
  static constexpr uint8_t kMostCounted = 127;

  static RowUses expected(char count) { return RowUses(count | kExpected); }
  RowUses() = default;

  uint8_t count() const { return bits_ & kMostCounted; }
  bool is_expected() const { return (bits_ & kExpected) != 0; }

  void note_use() { bits_ = std::min<uint8_t>(count() + 1, kMostCounted); }
  void expect() { bits_ |= kExpected; }
  void stop_expecting() { bits_ = count(); }
  void halve() { bits_ = (bits_ & kExpected) | count() / 2; }

 private:
  static constexpr uint8_t kExpected = 128;

  explicit RowUses(uint8_t bits) : bits_(bits) {}

  uint8_t bits_ = 0;
};

}  // namespace oarlock
