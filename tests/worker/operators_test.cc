// Every operator, and every built-in model, through the same two checks.

#include <set>

#include "tests/support/helpers.h"
#include "tests/support/targets.h"
#include "tests/worker/cases.h"
#include "tests/worker/reference_kernels.h"
#include "tests/worker/trial.h"
#include "worker/kernels/cpu/cpu_kernels.h"

namespace oarlock {
namespace {

class OperatorTest : public testing::TestWithParam<Case> {
 protected:
  OperatorTest() { build(GetParam(), program_); }

  Program program_{1};
  ThreadPool pool_{1};
  CpuKernels kernels_{pool_};
};

TEST_P(OperatorTest, GradientMatchesFiniteDifferences) { check_gradient(program_, kernels_); }

void expect_close(const std::vector<float>& actual, const std::vector<float>& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    ASSERT_NEAR(actual[i], expected[i], 2e-5 * (1 + std::abs(expected[i]))) << "element " << i;
  }
}

TEST_P(OperatorTest, TunedKernelsMatchTheReference) {
  for (const size_t samples : {0, 1, 37}) {
    const Trial trial(program_, samples, samples);
    const Trial::Result expected = trial.run(*make_reference_kernels());
    for_each_target([&] {
      const Trial::Result actual = trial.run(kernels_);
      expect_close(actual.terms, expected.terms);
      expect_close(actual.gradient, expected.gradient);
    });
  }
}

TEST_P(OperatorTest, SurvivesBeingStored) {
  const Program copy = program_from_json(program_to_json(program_), "copy");
  EXPECT_EQ(program_to_json(copy), program_to_json(program_));
  EXPECT_EQ(Trial(copy, 5, 1).run(kernels_).gradient, Trial(program_, 5, 1).run(kernels_).gradient);
}

INSTANTIATE_TEST_SUITE_P(All, OperatorTest, testing::ValuesIn(cases()),
                         [](const auto& info) { return info.param.name; });

TEST(Operators, EachHasACase) {
  std::set<std::string_view> used;
  for (const Case& c : cases()) {
    Program program;
    c.build({program});
    for (const Node& node : program.nodes()) {
      if (node.op != nullptr) used.insert(node.op->name);
    }
  }
  for (const Operator& op : all_operators()) EXPECT_TRUE(used.contains(op.name)) << op.name;
}

}  // namespace
}  // namespace oarlock
