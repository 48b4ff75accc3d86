#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace oarlock {

// Counter-based random numbers (Philox 4x32-10). A draw depends on the seed, the stream's name and
// the counter alone, so it is the same whoever makes it and whatever they drew before. Thread-safe.
class RandomStream {
 public:
  RandomStream(uint64_t seed, std::string_view name);

  std::array<uint32_t, 4> draw(uint64_t major, uint64_t minor) const;

  // Draws (major, minor), (major, minor + 1), ... until `count` words are written.
  void fill(uint64_t major, uint64_t minor, uint32_t* words, size_t count) const;

  uint64_t key() const { return key_; }

 private:
  uint64_t key_;
};

}  // namespace oarlock
