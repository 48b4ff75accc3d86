// What the operators' small cases cannot reach: tiles, threads and extreme values.

#include <cmath>
#include <random>

#include "common/core/parameters.h"
#include "tests/support/helpers.h"
#include "tests/support/targets.h"
#include "tests/worker/reference_kernels.h"
#include "worker/kernels/cpu/cpu_kernels.h"
#include "worker/kernels/cpu/product.h"
#include "worker/kernels/cpu/sparse_product.h"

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

TEST(MatMul, APackedOperandGivesTheSameBits) {
  std::mt19937 random(2);
  ThreadPool pool(3);
  for (int trial = 0; trial < 24; ++trial) {
    const size_t m = 1 + random() % 60;
    const size_t n = 1 + random() % (trial % 3 == 0 ? 1200 : 70);
    const size_t k = 1 + random() % (trial % 4 < 2 ? 1100 : 40);
    const bool turned = trial % 2 == 0;
    const std::vector<float> a = random_floats(m * k, 1);
    const std::vector<float> b = random_floats((k + 1) * (n + 1), 2);
    const MatrixView plain{b.data(), (turned ? k : n) + 1, turned};
    for_each_target([&] {
      for (const Precision precision : {Precision::kF32, Precision::kBf16}) {
        CpuKernels kernels(pool, precision);
        const auto product = [&](const MatrixView& right) {
          std::vector<float> c(m * n);
          kernels.matmul({m, n, k, {a.data(), k}, right, c.data(), n});
          return c;
        };
        Buffer<float> room(kernels.packed_floats(k, n));
        ASSERT_TRUE(product(kernels.pack(plain, k, n, room.data())) == product(plain))
            << m << " x " << n << " x " << k;
      }
    });
  }
}

// Values of about `size`, of which all but that percentage are zeros of either sign.
std::vector<float> mostly_zeros(size_t count, size_t percentage, float size, std::mt19937& random) {
  std::vector<float> values = random_floats(count, random());
  for (float& value : values) value *= random() % 100 < percentage ? size : 0;
  return values;
}

bool have_same_bits(const std::vector<float>& one, const std::vector<float>& other) {
  return std::ranges::equal(std::as_bytes(std::span(one)), std::as_bytes(std::span(other)));
}

TEST(MatMul, SkippingZerosGivesTheSameBits) {
  const FlushSubnormals flush;
  std::mt19937 random(3);
  for (int trial = 0; trial < 96; ++trial) {
    const size_t m = 1 + random() % (trial % 5 == 0 ? 600 : 40);
    const size_t n = 1 + random() % (trial % 7 == 0 ? 600 : 140);
    const size_t k = 1 + random() % (trial % 3 == 0 ? 800 : 70);
    const bool a_turned = (trial & 1) != 0;
    const bool b_turned = (trial & 2) != 0;
    const bool a_is_sparse = (trial & 4) != 0;
    // Products of tiny values underflow, to zeros of either sign.
    const bool tiny = (trial & 8) != 0;
    const float size = tiny ? 1e-19F : 1;
    const size_t percentage = random() % 6 * 20;
    const auto a = mostly_zeros((m + 1) * (k + 1), a_is_sparse ? percentage : 90, size, random);
    const auto b = mostly_zeros((k + 1) * (n + 1), a_is_sparse ? 90 : percentage, size, random);
    const std::vector<float> bias = random_floats(n, 3);
    for_each_target([&] {
      if (!has_packed_products()) return;
      std::vector<float> dense = random_floats(m * (n + 1), 4);
      std::vector<float> sparse = dense;
      MatMul product{.m = m,
                     .n = n,
                     .k = k,
                     .a = {a.data(), (a_turned ? m : k) + 1, a_turned},
                     .b = {b.data(), (b_turned ? k : n) + 1, b_turned},
                     .c = dense.data(),
                     .c_stride = n + 1,
                     .bias = tiny ? nullptr : bias.data(),
                     .activation = tiny ? Activation::kNone : Activation::kTanh};
      multiply_tile(product, Precision::kF32);
      product.c = sparse.data();
      ASSERT_TRUE(
          multiply_sparse_tile(product, a_is_sparse ? SparseOperand::kA : SparseOperand::kB));
      ASSERT_TRUE(have_same_bits(dense, sparse)) << m << " x " << n << " x " << k;
    });
  }
}

TEST(MatMul, SkipsTheZerosOfTheSparserOperandButNeverHidesAnInfinity) {
  constexpr size_t kSize = 200;
  std::mt19937 random(4);
  std::vector<float> sparse = mostly_zeros(kSize * kSize, 20, 1, random);
  std::vector<float> full = random_floats(kSize * kSize, 1);
  std::vector<float> c(kSize * kSize);
  const auto of = [&](const std::vector<float>& a, const std::vector<float>& b) {
    return MatMul{kSize, kSize, kSize, {a.data(), kSize}, {b.data(), kSize}, c.data(), kSize};
  };
  full.back() = INFINITY;
  sparse.back() = 0;
  ThreadPool pool(3);
  for_each_target([&] {
    if (has_packed_products()) {
      EXPECT_EQ(choose_sparse_operand(of(sparse, full), Precision::kF32), SparseOperand::kA);
      EXPECT_EQ(choose_sparse_operand(of(full, sparse), Precision::kF32), SparseOperand::kB);
    }
    EXPECT_EQ(choose_sparse_operand(of(full, full), Precision::kF32), SparseOperand::kNeither);
    EXPECT_EQ(choose_sparse_operand(of(sparse, full), Precision::kBf16), SparseOperand::kNeither);
    for (const MatMul& product : {of(sparse, full), of(full, sparse)}) {
      c.back() = 0;
      CpuKernels(pool).matmul(product);
      EXPECT_THAT(c.back(), IsNan());
      EXPECT_TRUE(std::isfinite(c[0]));
    }
  });
}

// Small whole numbers make every sum exact, in either precision and any order.
TEST(MatMul, IsExactOnEveryEdgeOfItsBlocks) {
  std::mt19937 random(1);
  const auto whole = [&](size_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(random() % 15) - 7;
    return values;
  };
  ThreadPool pool(2);
  for (int trial = 0; trial < 120; ++trial) {
    const size_t m = 1 + random() % (trial % 5 == 0 ? 110 : 14);
    const size_t n = 1 + random() % (trial % 7 == 0 ? 1200 : 70);
    const size_t k = 1 + random() % (trial % 3 == 0 ? 1100 : 40);
    const bool a_turned = (trial & 1) != 0;
    const bool b_turned = (trial & 2) != 0;
    const std::vector<float> a = whole(m * k);
    const std::vector<float> b = whole(k * n);
    const std::vector<float> bias = whole(n);
    const std::vector<float> before = whole(m * (n + 1));
    const auto product = [&](Kernels& kernels) {
      std::vector<float> c = before;
      kernels.matmul({m,
                      n,
                      k,
                      {a.data(), a_turned ? m : k, a_turned},
                      {b.data(), b_turned ? k : n, b_turned},
                      c.data(),
                      n + 1,
                      (trial & 4) != 0,
                      bias.data(),
                      Activation::kRelu});
      return c;
    };
    const std::vector<float> expected = product(*make_reference_kernels());
    for_each_target([&] {
      for (const Precision precision : {Precision::kF32, Precision::kBf16}) {
        CpuKernels kernels(pool, precision);
        ASSERT_TRUE(product(kernels) == expected) << m << " x " << n << " x " << k;
      }
    });
  }
}

TEST(MatMul, Bf16RoundsTheOperandsAndNotTheSums) {
  constexpr size_t kDepth = 601;
  const std::vector<float> a(kDepth, 1 + 0x1p-7F + 0x1p-10F);
  std::vector<float> b(kDepth, 2 - 0x1p-9F);
  ThreadPool pool(1);
  CpuKernels kernels(pool, Precision::kBf16);
  for_each_target([&] {
    const auto dot = [&] {
      float c = 0;
      kernels.matmul({1, 1, kDepth, {a.data(), kDepth}, {b.data(), 1}, &c, 1});
      return c;
    };
    b.back() = NAN;
    EXPECT_THAT(dot(), IsNan());
    b.back() = b[0];
    EXPECT_EQ(dot(), kDepth * 2 * (1 + 0x1p-7F));
  });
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

TEST_F(KernelsTest, DropoutDropsItsShareWhateverTheChunks) {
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
