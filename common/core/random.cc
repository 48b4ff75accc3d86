#include "common/core/random.h"

#include <Random123/philox.h>
#include <xxhash.h>

#include <algorithm>
#include <cstring>

namespace oarlock {
namespace {

uint32_t low(uint64_t value) { return static_cast<uint32_t>(value); }
uint32_t high(uint64_t value) { return static_cast<uint32_t>(value >> 32); }

}  // namespace

RandomStream::RandomStream(uint64_t seed, std::string_view name)
    : key_(XXH3_64bits_withSeed(name.data(), name.size(), seed)) {}

std::array<uint32_t, 4> RandomStream::draw(uint64_t major, uint64_t minor) const {
  const philox4x32_ctr_t counter{{low(minor), high(minor), low(major), high(major)}};
  const philox4x32_key_t key{{low(key_), high(key_)}};
  const philox4x32_ctr_t words = philox4x32(counter, key);
  return {words.v[0], words.v[1], words.v[2], words.v[3]};
}

void RandomStream::fill(uint64_t major, uint64_t minor, uint32_t* words, size_t count) const {
  size_t done = 0;
  for (; done + 4 <= count; done += 4) std::memcpy(words + done, draw(major, minor++).data(), 16);
  if (done < count) std::copy_n(draw(major, minor).begin(), count - done, words + done);
}

}  // namespace oarlock
