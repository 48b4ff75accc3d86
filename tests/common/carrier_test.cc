#include "common/net/carrier.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <bit>
#include <numeric>

#include "common/core/vector_math.h"
#include "tests/support/targets.h"

namespace oarlock {
namespace {

constexpr size_t kManyFloats = size_t{1} << 20;

Array<float> rising(size_t count, float first) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), first);
  return Array<float>(std::move(values));
}

Message params_of(size_t floats, float first = 0.1F) {
  return Params{1, 2, rising(floats, first), {rising(5, first), rising(20001, first)}};
}

class Carriers : public testing::Test {
 protected:
  static Carrier::Arrival hand(Carrier& to, const Parcel& parcel) {
    return to.unpack("", std::vector<std::span<const std::byte>>(parcel.begin(), parcel.end()));
  }

  Carrier::Departure pack(const Message& message) {
    return sender_.pack("", encode({}, {}, message));
  }

  std::optional<Message> deliver(const Carrier::Departure& departure) {
    std::optional<Message> message;
    for (const Parcel& parcel : departure.parcels) {
      Carrier::Arrival arrival = hand(receiver_, parcel);
      EXPECT_FALSE(arrival.malformed);
      if (!arrival.answer.empty()) hand(sender_, arrival.answer);
      if (arrival.envelope) message = std::move(arrival.envelope->message);
    }
    return message;
  }

  void agree() { ASSERT_TRUE(deliver(pack(params_of(0))) == params_of(0)); }

  Carrier sender_{true};
  Carrier receiver_{true};
};

TEST_F(Carriers, ShareMemoryOnlyOnceBothAgree) {
  const Message message = params_of(1000);
  receiver_ = Carrier(false);
  for (int i = 0; i < 3; ++i) {
    const Carrier::Departure departure = pack(message);
    EXPECT_EQ(departure.lent_bytes, 0U);
    EXPECT_TRUE(deliver(departure) == message);
  }
  receiver_ = Carrier(true);
  agree();
  const Carrier::Departure departure = pack(message);
  EXPECT_GT(departure.lent_bytes, 84000U);
  EXPECT_TRUE(deliver(departure) == message);
}

TEST_F(Carriers, NeverWriteWhatIsStillHeldAndGoBackToTheSocketWhenAllIs) {
  agree();
  std::vector<std::optional<Message>> held;
  size_t lent = 0;
  for (int i = 0; i < 20; ++i) {
    const Carrier::Departure departure = pack(params_of(100, 0.1F + static_cast<float>(i)));
    lent += departure.lent_bytes > 0 ? 1 : 0;
    held.push_back(deliver(departure));
  }
  EXPECT_EQ(lent, 8U);
  for (int i = 0; i < 20; ++i) EXPECT_TRUE(held[i] == params_of(100, 0.1F + static_cast<float>(i)));
  held.clear();
  EXPECT_GT(pack(params_of(100)).lent_bytes, 0U);
}

TEST_F(Carriers, LendDenseValuesWhereTheyLie) {
  agree();
  const auto dense = std::make_shared<LendableFloats>(kManyFloats, true);
  std::iota(dense->data(), dense->data() + dense->size(), 0.1F);
  const auto message = [&] {
    return Params{1, 2, dense->share(dense).slice(32, 65536), {rising(5, 0.1F)}};
  };
  std::optional<Message> arrived = deliver(pack(message()));
  EXPECT_TRUE(arrived == Message(message()));
  EXPECT_TRUE(is_sole_owner(dense) && dense->is_lent());
  dense->data()[33] = -7;
  EXPECT_EQ(std::get<Params>(arrived.value()).dense[1], -7);
  const pid_t child = fork();
  if (child == 0) {
    arrived.reset();
    _exit(0);
  }
  waitpid(child, nullptr, 0);
  EXPECT_TRUE(dense->is_lent());
  arrived.reset();
  EXPECT_FALSE(dense->is_lent());
}

TEST_F(Carriers, OutliveTheirLenderAndRefuseALoanThatIsGone) {
  agree();
  const std::optional<Message> held = deliver(pack(params_of(100)));
  const Carrier::Departure late = pack(params_of(100));
  sender_ = Carrier(true);
  EXPECT_TRUE(held == params_of(100));
  EXPECT_FALSE(deliver(late));
  for (int i = 0; i < 3; ++i) {
    const Carrier::Departure departure = pack(params_of(100));
    EXPECT_EQ(departure.lent_bytes, 0U);
    EXPECT_TRUE(deliver(departure) == params_of(100));
  }
}

TEST_F(Carriers, GiveAMessageInInstalmentsWholeOrNotAtAll) {
  sender_ = Carrier(false);
  const Message message = params_of(kManyFloats + 3);
  const size_t count = pack(message).parcels.size();
  ASSERT_GT(count, 3U);
  for (size_t lost = 0; lost < count; ++lost) {
    Carrier::Departure departure = pack(message);
    departure.parcels.erase(departure.parcels.begin() + static_cast<ptrdiff_t>(lost));
    EXPECT_FALSE(deliver(departure)) << lost;
    EXPECT_TRUE(deliver(pack(message)) == message) << lost;
  }
  Carrier::Departure mixed = pack(message);
  mixed.parcels.back() = pack(params_of(kManyFloats + 3, 7.1F)).parcels.back();
  EXPECT_FALSE(deliver(mixed));

  Parcel overfull = pack(message).parcels[0];
  overfull.insert(overfull.end(), count, overfull.back());
  EXPECT_TRUE(hand(receiver_, overfull).malformed);
}

TEST_F(Carriers, HalveValuesThatAreBf16) {
  std::vector<float> values(1001);
  std::iota(values.begin(), values.end(), -500.3F);
  const size_t whole = encode({}, {}, Params{.dense = Array<float>(values)}).payload.size();
  round_to_bf16(values.data(), values.data(), values.size());
  const Message rounded = Params{.dense = Array<float>(values)};
  EXPECT_EQ(encode({}, {}, rounded).payload.size(), round_up(whole / 2, kAlignment));
  EXPECT_TRUE(deliver(pack(rounded)) == rounded);
}

TEST(RoundToBf16, GoesToTheNearestAndTiesToEven) {
  for_each_target([] {
    const std::vector<std::pair<uint32_t, uint32_t>> cases = {
        {0x3f807fff, 0x3f800000}, {0x3f808000, 0x3f800000}, {0x3f808001, 0x3f810000},
        {0xbf818000, 0xbf820000}, {0x7f7fffff, 0x7f800000}, {0xff800000, 0xff800000},
        {0x7f800001, 0x7fc00000}, {0xffffffff, 0x7fc00000}};
    for (const auto& [from, to] : cases) {
      std::vector<float> values(19, std::bit_cast<float>(from));
      round_to_bf16(values.data(), values.data(), values.size());
      for (const float value : values) EXPECT_EQ(std::bit_cast<uint32_t>(value), to) << from;
    }
  });
}

}  // namespace
}  // namespace oarlock
