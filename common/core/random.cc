#include "common/core/random.h"

#include <Random123/philox.h>
#include <xxhash.h>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/core/random.cc"
#include <hwy/foreach_target.h>
#include "common/core/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace oarlock::HWY_NAMESPACE {

// Runs Philox with one counter in each SIMD lane; only the lower 32 bits of a lane matter. Returns
// how many of the `count` words it has drawn.
size_t draw_vectors([[maybe_unused]] uint64_t key, [[maybe_unused]] uint64_t major,
                    [[maybe_unused]] uint64_t minor, [[maybe_unused]] uint32_t* words,
                    [[maybe_unused]] size_t count) {
  size_t done = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::CappedTag<uint64_t, 4> d;  // Enough for a row of 16.
  const hn::Repartition<uint32_t, decltype(d)> halves;
  for (; done + 4 * hn::Lanes(d) <= count; done += 4 * hn::Lanes(d)) {
    auto a = hn::Add(hn::Iota(d, 0), hn::Set(d, minor + done / 4));
    auto b = hn::ShiftRight<32>(a);
    auto c = hn::Set(d, major);
    auto e = hn::ShiftRight<32>(c);
#pragma GCC unroll 10
    for (uint64_t round = 0; round < 10; ++round) {
      const auto first = hn::MulEven(hn::BitCast(halves, a), hn::Set(halves, PHILOX_M4x32_0));
      const auto second = hn::MulEven(hn::BitCast(halves, c), hn::Set(halves, PHILOX_M4x32_1));
      a = hn::Xor(hn::ShiftRight<32>(second), hn::Xor(b, hn::Set(d, key + round * PHILOX_W32_0)));
      c = hn::Xor(hn::ShiftRight<32>(first),
                  hn::Xor(e, hn::Set(d, (key >> 32) + round * PHILOX_W32_1)));
      b = second;
      e = first;
    }
    const auto lower = hn::Set(d, UINT32_MAX);
    hn::StoreInterleaved2(hn::Or(hn::And(a, lower), hn::ShiftLeft<32>(b)),
                          hn::Or(hn::And(c, lower), hn::ShiftLeft<32>(e)), d,
                          reinterpret_cast<uint64_t*>(words + done));
  }
#endif
  return done;
}

}  // namespace oarlock::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock {

HWY_EXPORT(draw_vectors);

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
  const size_t done =
      count < 16 ? 0 : HWY_DYNAMIC_DISPATCH(draw_vectors)(key_, major, minor, words, count);
  minor += done / 4;
  for (size_t i = done; i < count; i += 4, ++minor) {
    const philox4x32_ctr_t counter{{low(minor), high(minor), low(major), high(major)}};
    const philox4x32_ctr_t drawn = philox4x32(counter, key);
    words[i] = drawn.v[0];
    if (i + 1 < count) words[i + 1] = drawn.v[1];
    if (i + 2 < count) words[i + 2] = drawn.v[2];
    if (i + 3 < count) words[i + 3] = drawn.v[3];
  }
}

}  // namespace oarlock
#endif
