#include "pserver/shard/late_slices.h"

#include <gmock/gmock.h>

namespace oarlock {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class Lateness : public testing::Test {
 protected:
  // Two of three slices come after `usual`, and slice 1 comes `extra` later.
  void step(int usual, int extra) {
    late_.note(now_, step_, 0, 0);
    late_.note(now_ += Millis(usual), step_, 1, 2.0 / 3);
    late_.note(now_ += Millis(extra), step_++, 1, 2.0 / 3);
  }

  LateSlices late_;
  Millis now_{500'000};
  uint64_t step_ = 0;
};

TEST_F(Lateness, ASliceThatKeepsComingLateIsNamedUntilItStops) {
  step(5, 30);
  EXPECT_THAT(late_.late(), IsEmpty());
  for (int i = 0; i < 50; ++i) step(5, 30);
  EXPECT_THAT(late_.late(), ElementsAre(1));
  for (int i = 0; i < 200; ++i) step(5, 0);
  EXPECT_THAT(late_.late(), IsEmpty());
}

TEST_F(Lateness, LongStepsAndRareDelaysDoNotCount) {
  for (int i = 0; i < 500; ++i) {
    i % 100 == 0 ? step(5, 30) : step(i < 250 ? 5 : 900, i < 250 ? 4 : 800);
    ASSERT_THAT(late_.late(), IsEmpty()) << i;
  }
}

TEST_F(Lateness, AWaitForRowsIsNoPartOfAStep) {
  late_.note(now_, step_, std::nullopt, 0);
  now_ += Millis(60'000);
  step(5, 100);
  EXPECT_THAT(late_.late(), ElementsAre(1));
}

}  // namespace
}  // namespace oarlock
