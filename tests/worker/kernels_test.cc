// What the operators' small cases cannot reach: tiles, threads and extreme values.

#include <cmath>

#include "common/core/parameters.h"
#include "tests/support/helpers.h"
#include "tests/support/targets.h"
#include "tests/worker/reference_kernels.h"
#include "worker/kernels/cpu/cpu_kernels.h"

namespace oarlock {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;
using testing::IsNan;
using testing::Pointwise;

std::vector<float> random_floats(size_t count, uint64_t seed) {
  std::vector<float> values(count);
  InitialValues(seed, "test", {.spread = 1}).dense(0, values);
  return values;
}

TEST(MatMul, TiledProductsAreRightAndTheSameOnAnyThreads) {
  struct Size {
    size_t m, n, k;
  };
  for (const auto [m, n, k] : {Size{130, 700, 190}, Size{1100, 150, 110}}) {
    for (const bool transposed : {false, true}) {
      // Strides are larger than the rows, and the gaps in `c` must stay as they are.
      const size_t a_stride = (transposed ? m : k) + 3;
      const size_t b_stride = (transposed ? k : n) + 5;
      const std::vector<float> a = random_floats(a_stride * (transposed ? k : m), 1);
      const std::vector<float> b = random_floats(b_stride * (transposed ? n : k), 2);
      const std::vector<float> bias = random_floats(n, 3);
      const MatMul shape{m,
                         n,
                         k,
                         {a.data(), a_stride, transposed},
                         {b.data(), b_stride, transposed},
                         nullptr,
                         n + 1,
                         transposed,
                         bias.data(),
                         Activation::kRelu};
      const auto product = [&](Kernels& kernels) {
        std::vector<float> c = random_floats(shape.m * shape.c_stride, 4);
        MatMul into = shape;
        into.c = c.data();
        kernels.matmul(into);
        return c;
      };
      ThreadPool one(1);
      ThreadPool three(3);
      CpuKernels serial(one);
      CpuKernels parallel(three);
      EXPECT_TRUE(product(serial) == product(parallel));
      EXPECT_THAT(product(serial), Pointwise(FloatNear(1e-4), product(*make_reference_kernels())));
    }
  }
}

class KernelsTest : public testing::Test {
 protected:
  ThreadPool pool_{3};
  CpuKernels kernels_{pool_};
};

TEST_F(KernelsTest, AnElementsBitsDoNotDependOnItsPlace) {
  for_each_target([&] {
    for (const Activation function : {Activation::kSigmoid, Activation::kTanh}) {
      for (const float x : random_floats(50, 1)) {
        std::vector<float> values(37, 5 * x);
        kernels_.activate(function, values.data(), values.data(), values.size());
        EXPECT_THAT(values, Each(values[0]));
      }
    }
  });
}

TEST_F(KernelsTest, ActivationsSaturateAndKeepNan) {
  for_each_target([&] {
    const auto of = [&](Activation function) {
      std::vector<float> x = {-INFINITY, -1e30F, -200, 200, 1e30F, INFINITY, NAN};
      kernels_.activate(function, x.data(), x.data(), x.size());
      return x;
    };
    const auto zero = FloatNear(0, 1e-30);
    EXPECT_THAT(of(Activation::kSigmoid), ElementsAre(zero, zero, zero, 1, 1, 1, IsNan()));
    EXPECT_THAT(of(Activation::kTanh), ElementsAre(-1, -1, -1, 1, 1, 1, IsNan()));
    EXPECT_THAT(of(Activation::kRelu), ElementsAre(0, 0, 0, 200, 1e30F, INFINITY, IsNan()));
  });
}

TEST_F(KernelsTest, LossesOfHugeScoresAreFiniteAndOfNanAreNot) {
  for_each_target([&] {
    const std::vector<float> logits = {1e4, -1e4, 1e4, 0, 0, NAN};
    std::vector<float> loss(6);
    kernels_.logistic_loss(logits.data(), std::vector<float>{1, 1, 0, 0, 1, 0}.data(), loss.data(),
                           6);
    const auto log2 = FloatNear(std::log(2.0F), 1e-6);
    EXPECT_THAT(loss, ElementsAre(0, 1e4, 1e4, log2, log2, IsNan()));

    std::vector<float> probabilities(6);
    loss.resize(3);
    kernels_.softmax_loss(logits.data(), std::vector<Id>{1, 0, 0}.data(), 3, 2,
                          probabilities.data(), loss.data());
    EXPECT_THAT(loss, ElementsAre(2e4, 0, IsNan()));
  });
}

TEST_F(KernelsTest, DropoutDropsItsShareWhateverThePieces) {
  const RandomStream stream(1, "dropout");
  std::vector<float> mask(100'003);
  std::vector<float> expected(mask.size());
  kernels_.dropout_mask({&stream, 5, 9}, 0.75, mask.data(), mask.size());
  make_reference_kernels()->dropout_mask({&stream, 5, 9}, 0.75, expected.data(), mask.size());
  EXPECT_TRUE(mask == expected);
  EXPECT_NEAR(std::count(mask.begin(), mask.end(), 4.0F), 25'000, 500);
  EXPECT_NEAR(std::count(mask.begin(), mask.end(), 0.0F), 75'000, 500);
}

TEST_F(KernelsTest, BroadcastsAsNumpyDoes) {
  const std::vector<float> a = {1, 2, 3, 4};  // [2, 1, 2]
  const std::vector<float> b = {10, 20, 30};  // [1, 3, 1]
  const Broadcast shape = {{2, 1}, {1, 3}, {2, 1}};
  std::vector<float> y(12);
  kernels_.arithmetic(Arithmetic::kAdd, shape, a.data(), b.data(), y.data());
  EXPECT_THAT(y, ElementsAre(11, 12, 21, 22, 31, 32, 13, 14, 23, 24, 33, 34));
  std::vector<float> sums(3);
  kernels_.sum_to(shape, y.data(), sums.data());
  EXPECT_THAT(sums, ElementsAre(50, 90, 130));
}

}  // namespace
}  // namespace oarlock
