#include "pserver/store/optimizer.h"

#include <gmock/gmock.h>

#include <array>
#include <map>
#include <random>

#include "common/core/vector_math.h"
#include "tests/pserver/reference.h"
#include "tests/support/targets.h"

namespace oarlock {
namespace {

constexpr size_t kCount = 37;  // Whole vectors and a tail on every target.

// `planes` is [planes, count], which suits both a dense block and a table's row.
void update(const OptimizerOptions& options, uint64_t step, bool sparse, const float* gradient,
            std::vector<float>& planes) {
  float* row = planes.data();
  if (sparse) {
    update_rows(table_update(options, step, 0.25), gradient, {&row, 1}, kCount);
  } else {
    update_dense(dense_update(options, step, 0.25), gradient, row, row + kCount, kCount, kCount);
  }
}

class Optimizer : public testing::TestWithParam<std::tuple<size_t, bool>> {
 protected:
  OptimizerOptions options_ = every_optimizer()[std::get<0>(GetParam())];
  bool sparse_ = std::get<1>(GetParam());
};

TEST_P(Optimizer, MatchesFloat64) {
  options_.warmup_steps = 10;
  options_.schedule = Schedule::kExponential;
  options_.decay_steps = 200;
  for_each_target([&] {
    std::mt19937 random(1);
    std::normal_distribution<float> normal;
    std::vector<float> planes(plane_count(options_) * kCount);
    std::vector<ReferenceWeight> expected(kCount);
    for (size_t i = 0; i < kCount; ++i) expected[i].value = planes[i] = normal(random);
    size_t zeros = 0;
    for (uint64_t step = 0; step < 200; ++step) {
      const auto t = static_cast<double>(step);
      const double rate = options_.lr * (t < 10 ? (t + 1) / 10 : std::pow(0.1, (t - 10) / 200));
      std::vector<float> gradient(kCount);
      for (float& g : gradient) g = random() % 8 == 0 ? 0 : normal(random);
      update(options_, step, sparse_, gradient.data(), planes);
      for (size_t i = 0; i < kCount; ++i) {
        expected[i].update(options_, rate, step, gradient[i] * 0.25, sparse_);
        ASSERT_NEAR(planes[i], expected[i].value, 2e-5) << "step " << step << ", element " << i;
        zeros += planes[i] == 0 && gradient[i] != 0 ? 1 : 0;
      }
    }
    EXPECT_EQ(zeros > 0, options_.l1 > 0);
  });
}

TEST_P(Optimizer, BitsDoNotDependOnPosition) {
  for_each_target([&] {
    std::mt19937 random(1);
    std::vector<float> planes(plane_count(options_) * kCount);
    for (uint64_t step = 0; step < 200; ++step) {
      const std::vector<float> gradient(kCount, std::normal_distribution<float>()(random));
      update(options_, step, sparse_, gradient.data(), planes);
      for (size_t i = 0; i < planes.size(); ++i) ASSERT_EQ(planes[i], planes[i - i % kCount]) << i;
    }
  });
}

// Shards cut a table's rows at any place, and rows of one value share vectors.
TEST(SingleValues, GetTheSameBitsTogetherAndAloneAndInAWideRow) {
  constexpr size_t kRows = 150;
  for (const OptimizerOptions& options : every_optimizer()) {
    for_each_target([&] {
      const size_t planes = plane_count(options);
      std::vector<float> together(kRows * planes, 0.5F);
      std::vector<float> alone = together;
      std::vector<float> wide = together;
      std::vector<float*> rows(kRows);
      for (size_t r = 0; r < kRows; ++r) rows[r] = &together[r * planes];
      std::mt19937 random(1);
      for (uint64_t step = 0; step < 5; ++step) {
        std::vector<float> gradient(kRows);
        for (float& g : gradient) g = std::normal_distribution<float>()(random);
        const Update u = table_update(options, step, 0.25);
        update_rows(u, gradient.data(), rows, 1);
        for (size_t r = 0; r < kRows; ++r)
          update_rows(u, &gradient[r], std::array{&alone[r * planes]}, 1);
        update_rows(u, gradient.data(), std::array{wide.data()}, kRows);
      }
      EXPECT_EQ(together, alone);
      for (size_t i = 0; i < together.size(); ++i)
        ASSERT_EQ(together[i], wide[i % planes * kRows + i / planes]) << i;
    });
  }
}

TEST_P(Optimizer, ARateOfZeroLeavesTheWeights) {
  options_.schedule = Schedule::kLinear;
  std::vector<float> planes(plane_count(options_) * kCount, 0.5F);
  update(options_, 5, sparse_, std::vector<float>(kCount, 1).data(), planes);
  EXPECT_THAT(std::span(planes).first(kCount), testing::Each(0.5F));
}

TEST_P(Optimizer, ItsStateStaysFiniteUnderHugeGradients) {
  if (options_.type == OptimizerType::kSgd) return;
  std::vector<float> planes(plane_count(options_) * kCount);
  for (uint64_t step = 0; step < 100; ++step) {
    update(options_, step, sparse_, std::vector<float>(kCount, 3e38F).data(), planes);
  }
  EXPECT_TRUE(all_finite(planes));
  EXPECT_LT(planes[0], -options_.lr);
}

INSTANTIATE_TEST_SUITE_P(Every, Optimizer,
                         testing::Combine(testing::Range<size_t>(0, every_optimizer().size()),
                                          testing::Bool()));

TEST(Ftrl, IsTheTextbooksAtAConstantRateFromZero) {
  const OptimizerOptions options = every_optimizer().back();
  for_each_target([&] {
    std::mt19937 random(1);
    std::normal_distribution<float> normal;
    std::vector<float> planes(3 * kCount);
    std::vector<ReferenceWeight> expected(kCount);
    size_t zeros = 0;
    for (uint64_t step = 0; step < 200; ++step) {
      std::vector<float> gradient(kCount);
      for (float& g : gradient) g = normal(random);
      update(options, step, true, gradient.data(), planes);
      for (size_t i = 0; i < kCount; ++i) {
        expected[i].textbook_ftrl(options, options.lr, gradient[i] * 0.25);
        ASSERT_NEAR(planes[i], expected[i].value, 2e-5);
        ASSERT_EQ(planes[i] == 0, expected[i].value == 0);
        ASSERT_NEAR(planes[kCount + i], expected[i].m, 2e-4);
        zeros += planes[i] == 0 ? 1 : 0;
      }
    }
    EXPECT_GT(zeros, 100);
  });
}

TEST(Ftrl, KeepsItsWeightsAtTheSmallestRates) {
  std::vector<float> planes(3 * kCount, 1000);
  update({.type = OptimizerType::kFtrl, .lr = 2e-38}, 0, false,
         std::vector<float>(kCount, 1).data(), planes);
  EXPECT_THAT(std::span(planes).first(kCount), testing::Each(1000));
}

TEST(Update, SaysWhenAnyWeightOverflows) {
  for_each_target([&] {
    for (const size_t place : {size_t{0}, size_t{5}, kCount - 1}) {
      std::vector<float> weights(kCount);
      std::vector<float> gradient(kCount);
      gradient[place] = 2e38F;
      const Update step = dense_update({.lr = 1}, 0, 1);
      EXPECT_TRUE(update_dense(step, gradient.data(), weights.data(), nullptr, 0, kCount));
      EXPECT_FALSE(update_dense(step, gradient.data(), weights.data(), nullptr, 0, kCount));
    }
  });
}

TEST(Schedule, RisesThroughTheWarmUpThenFollowsItsCurve) {
  // At 0, 1/3, 1 and 3 periods after the warm-up.
  const std::map<Schedule, std::array<double, 4>> curves = {
      {Schedule::kConstant, {1, 1, 1, 1}},
      {Schedule::kLinear, {1, 2.0 / 3, 0, 0}},
      {Schedule::kCosine, {1, 0.75, 0, 0}},
      {Schedule::kExponential, {1, 0.5, 0.125, 1.0 / 512}},
      {Schedule::kStep, {1, 1, 0.125, 1.0 / 512}},
      {Schedule::kInverseSqrt, {1, std::sqrt(0.75), std::sqrt(0.5), 0.5}}};
  const std::array<uint64_t, 4> after = {0, 2, 6, 18};
  for (const auto& [schedule, factors] : curves) {
    for (const uint64_t warmup : {0, 4}) {
      const OptimizerOptions options{.lr = 2,
                                     .warmup_steps = warmup,
                                     .schedule = schedule,
                                     .decay_steps = 6,
                                     .decay_rate = 0.125};
      for (uint64_t s = 0; s < warmup; ++s) EXPECT_EQ(learning_rate(options, s), (s + 1) / 2.0);
      for (size_t i = 0; i < after.size(); ++i) {
        EXPECT_NEAR(learning_rate(options, warmup + after[i]), 2 * factors[i], 1e-12)
            << "schedule " << static_cast<int>(schedule) << ", " << after[i];
      }
    }
  }
}

}  // namespace
}  // namespace oarlock
