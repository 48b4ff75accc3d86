#include <gtest/gtest.h>

#include "tests/fuzz/targets.h"

namespace oarlock::fuzz {
namespace {

constexpr size_t kMutations = 300;

TEST(Fuzz, TargetsAcceptTheirSeedsAndSurviveMutations) {
  for (const Target& target : all_targets()) {
    SCOPED_TRACE(target.name);
    const std::vector<std::string> seeds = target.seeds();
    for (size_t i = 0; i < seeds.size(); ++i) EXPECT_TRUE(target.run(seeds[i])) << "seed " << i;

    std::mt19937 random(1);
    size_t accepted = 0;
    for (size_t i = 0; i < kMutations; ++i) {
      std::string input = seeds[i % seeds.size()];
      mutate(input, random);
      EXPECT_NO_THROW(accepted += target.run(input)) << "mutation " << i;
    }
    // Or the mutations do not reach both sides of the reader's checks.
    EXPECT_GT(accepted, 0U);
    EXPECT_LT(accepted, kMutations);
  }
}

}  // namespace
}  // namespace oarlock::fuzz
