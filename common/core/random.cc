#include "common/core/random.h"

#include <Random123/philox.h>
#include <xxhash.h>

namespace oarlock {
namespace {

uint32_t low(uint64_t value) { return static_cast<uint32_t>(value); }
uint32_t high(uint64_t value) { return static_cast<uint32_t>(value >> 32); }

}  // namespace

RandomStream::RandomStream(uint64_t seed, std::string_view name)
    : key_(XXH3_64bits_withSeed(name.data(), name.size(), seed)) {}

std::array<uint32_t, 4> RandomStream::draw(uint64_t major, uint64_t minor) const {
  std::array<uint32_t, 4> words;
  fill(major, minor, words.data(), words.size());
  return words;
}

void RandomStream::fill(uint64_t major, uint64_t minor, uint32_t* words, size_t count) const {
  const philox4x32_key_t key{{low(key_), high(key_)}};
  for (size_t i = 0; i < count; i += 4, ++minor) {
    const philox4x32_ctr_t counter{{low(minor), high(minor), low(major), high(major)}};
    const philox4x32_ctr_t drawn = philox4x32(counter, key);
    words[i] = drawn.v[0];
    if (i + 1 < count) words[i + 1] = drawn.v[1];
    if (i + 2 < count) words[i + 2] = drawn.v[2];
    if (i + 3 < count) words[i + 3] = drawn.v[3];
  }
}

}  // namespace oarlock
