// Every operator and model on the GPU, against the CPU.

#include <gmock/gmock.h>

#include <cmath>

#include "tests/worker/cases.h"
#include "tests/worker/gpu/platform.h"
#include "tests/worker/trial.h"

namespace oarlock::gpu {
namespace {

struct Outcome {
  Push push;
  std::vector<float> terms;
};

Outcome run(Backend& backend, const Program& program, const Trial& trial) {
  const ParameterView view = trial.view();
  backend.load(view, trial.ids());
  std::vector<Tensor> terms = backend.compute(trial.feed(), std::vector{*program.loss()}, true, 3);
  return {backend.gradient({3, 4, 2, {&trial.feed(), 1}}).at(0), terms[0].values};
}

// Returns the largest difference, as a share of the largest expected value.
double error_of(std::span<const float> actual, std::span<const float> expected) {
  EXPECT_EQ(actual.size(), expected.size());
  double error = 0;
  double scale = 1;
  for (size_t i = 0; i < std::min(actual.size(), expected.size()); ++i) {
    if (std::isnan(actual[i])) return INFINITY;
    error = std::max<double>(error, std::abs(actual[i] - expected[i]));
    scale = std::max<double>(scale, std::abs(expected[i]));
  }
  return error / scale;
}

double error_of(const Outcome& actual, const Outcome& expected) {
  double error = std::max(error_of(actual.terms, expected.terms),
                          error_of(actual.push.dense, expected.push.dense));
  for (size_t t = 0; t < expected.push.tables.size(); ++t) {
    EXPECT_TRUE(actual.push.tables[t].ids == expected.push.tables[t].ids);
    error = std::max(error, error_of(actual.push.tables[t].values, expected.push.tables[t].values));
  }
  EXPECT_EQ(actual.push.totals.count, expected.push.totals.count);
  return error;
}

class GpuOperator : public testing::TestWithParam<Case> {
 protected:
  GpuOperator() {
    build(GetParam(), program_);
    cpu_ = make_backend({}, program_, pool_);
  }

  Program program_{1};
  ThreadPool pool_{1};
  std::unique_ptr<Backend> cpu_;
};

// One back end takes each size in turn, so its memory grows and is reused.
TEST_P(GpuOperator, MatchesTheCpuAndRepeatsItsBits) {
  const auto gpu = gpu_backend(program_, pool_);
  for (const size_t samples : {1, 0, 150, 37}) {
    const Trial trial(program_, samples, samples);
    const Outcome first = run(*gpu, program_, trial);
    ASSERT_LT(error_of(first, run(*cpu_, program_, trial)), 1e-5) << samples;
    // The later ones are replays of a graph.
    for (size_t again = 0; samples == 37 && again < 4; ++again) {
      ASSERT_TRUE(run(*gpu, program_, trial).push == first.push);
    }
  }
}

TEST_P(GpuOperator, StaysCloseInLowerPrecisions) {
  const Trial trial(program_, 5, 2);
  const Outcome expected = run(*cpu_, program_, trial);
  const auto error = [&](Precision precision) {
    return error_of(run(*gpu_backend(program_, pool_, 1, precision), program_, trial), expected);
  };
  EXPECT_LT(error(Precision::kTf32), 5e-3);
  EXPECT_LT(error(Precision::kBf16), 3e-2);
}

INSTANTIATE_TEST_SUITE_P(All, GpuOperator, testing::ValuesIn(cases()),
                         [](const auto& info) { return info.param.name; });

TEST(GpuProducts, EachPrecisionRoundsAsMuchAsItShould) {
  Program program;
  program.set_loss(fc(program.input("x", dense_vector(256)), 256));
  ThreadPool pool(1);
  const Trial trial(program, 128, 1);
  const Outcome expected = run(*make_backend({}, program, pool), program, trial);
  const auto error = [&](Precision precision) {
    return error_of(run(*gpu_backend(program, pool, 1, precision), program, trial), expected);
  };
  using testing::AllOf;
  using testing::Gt;
  using testing::Lt;
  EXPECT_LT(error(Precision::kF32), 5e-6);
  EXPECT_THAT(error(Precision::kTf32), AllOf(Gt(2e-5), Lt(2e-3)));
  EXPECT_THAT(error(Precision::kBf16), AllOf(Gt(5e-4), Lt(1e-2)));
}

// Strides of odd sizes leave cuBLAS the fewest algorithms.
TEST(GpuProducts, TakeAnyAlignment) {
  Program program;
  program.set_loss(fc(fc(program.input("x", dense_vector(429)), 255), 1));
  ThreadPool pool(1);
  const Trial trial(program, 67, 1);
  const Outcome expected = run(*make_backend({}, program, pool), program, trial);
  for (const Precision precision : {Precision::kF32, Precision::kTf32, Precision::kBf16}) {
    const Outcome actual = run(*gpu_backend(program, pool, 1, precision), program, trial);
    EXPECT_LT(error_of(actual, expected), precision == Precision::kF32 ? 1e-5 : 3e-2);
  }
}

TEST(GpuDropout, HasTheMasksOfTheCpu) {
  Program program(9);
  const Value dropped = dropout(program.input("x", dense_vector(1031)), 0.3);
  program.set_loss(dropped);
  ThreadPool pool(1);
  const Trial trial(program, 67, 1);
  const auto gpu = gpu_backend(program, pool);
  const auto cpu = make_backend({}, program, pool);
  const ParameterView view = trial.view();
  // Graphs replay the later steps, which must still get masks of their own.
  for (const uint64_t step : {0UL, 1UL, 2UL, 3UL, 4UL, (1UL << 32) + 4}) {
    const auto result = [&](Backend& backend) {
      backend.load(view, {});
      const std::vector<Feed> feeds(3, trial.feed());
      return std::pair(backend.compute(trial.feed(), {&dropped.node, 1}, true, step)[0].values,
                       backend.gradient({step, 3, 0, feeds})[0].totals);
    };
    ASSERT_EQ(result(*gpu), result(*cpu)) << step;
  }
}

TEST(GpuOperators, CarryNanToTheLoss) {
  ThreadPool pool(1);
  for (const std::string function : {"relu", "sigmoid", "tanh", "max", "softmax"}) {
    Program program;
    const Value x = program.input("x", dense_vector(40)) * program.parameter("w", {40}, {});
    program.set_loss(function == "max"       ? reduce(x, "max", 0)
                     : function == "softmax" ? softmax(x)
                                             : fc(x, 3, {function}));
    Trial trial(program, 2, 1);
    trial.parameters[33] = NAN;
    for (const Precision precision : {Precision::kF32, Precision::kBf16}) {
      const Outcome outcome = run(*gpu_backend(program, pool, 1, precision), program, trial);
      EXPECT_TRUE(std::isnan(outcome.push.totals.loss)) << function;
    }
  }
}

}  // namespace
}  // namespace oarlock::gpu
