#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <set>

#include "tests/support/helpers.h"
#include "tests/worker/cases.h"
#include "tests/worker/trial.h"
#include "worker/backend/cpu_backend.h"
#include "worker/graph/memory_plan.h"
#include "worker/models/models.h"

namespace oarlock {
namespace {

TEST(Program, NamesTheOperatorAndShapesOfAMisfit) {
  Program program;
  const Value x = program.input("x", dense_vector(3));
  const Value y = program.input("y", dense_vector(4));
  const Value ids = program.input("ids", integer_value(9));
  const Value sequence = program.input("s", sequence_of(dense_vector(3)));
  const size_t nodes = program.nodes().size();
  EXPECT_THAT([&] { x + y; }, refuses("[add]", "[samples, 3]", "[samples, 4]"));
  EXPECT_THAT([&] { x + sequence; }, refuses("[add]", "depths 0 and 1"));
  EXPECT_THAT([&] { squared_loss(x, y); }, refuses("[squared_loss]", "[samples, 4]"));
  EXPECT_THAT([&] { softmax_loss(x, ids); }, refuses("[softmax_loss]", "below 3"));
  EXPECT_THAT([&] { activation(ids, "relu"); }, refuses("[activation]", "floats"));
  EXPECT_THAT([&] { activation(x, "swish"); }, refuses("relu", "swish"));
  EXPECT_THAT([&] { dropout(x, 1); }, refuses("[dropout]", "[0, 1)"));
  EXPECT_THAT([&] { pool(x); }, refuses("[pool]", "sequence"));
  EXPECT_THAT([&] { program.apply("sofmax", {x}); }, refuses("did you mean \"softmax\""));
  EXPECT_THAT([&] { program.input("x", dense_vector(3)); }, refuses("already", "\"x\""));
  EXPECT_THAT([&] { program.parameter("w", {1 << 20, 1 << 20}, {}); }, refuses("\"w\"", "limit"));
  Program other;
  EXPECT_THAT([&] { x + other.input("x", dense_vector(3)); }, refuses("another program"));
  EXPECT_EQ(program.nodes().size(), nodes);

  fc(x, 2, {.name = "shared"});
  EXPECT_THAT([&] { fc(y, 2, {.name = "shared"}); }, refuses("shared.w_0", "[3, 2]", "[4, 2]"));
}

TEST(Program, RefusesBadStoredForms) {
  const auto load = [](const std::string& members) {
    return [=] {
      program_from_json(R"({"format": "oarlock-program", "seed": 0, )" + members + "}", "p.json");
    };
  };
  EXPECT_NO_THROW(load(R"("version": 1, "nodes": [])")());
  EXPECT_THROW(load(R"("version": 99, "nodes": [])")(), NewerFormat);
  EXPECT_THAT(load(R"("version": 1, "nodes": [)"), refuses("p.json"));
  EXPECT_THAT(load(R"("version": 1, "nodes": [], "loss": 0)"), refuses("p.json", "node 0"));
  EXPECT_THAT(
      load(R"("version": 1, "nodes": [{"op": "softmax", "inputs": [0], "attributes": {}}])"),
      refuses("p.json", "node 0"));
}

Program deepfm() {
  return build_model({ModelType::kDeepFm, Loss::kLogistic, 4, {32, 16}, "relu", {0.5, 0.5}},
                     {.dense_width = 3, .sparse_names = {"a", "b"}}, 1);
}

TEST(GraphRunner, DropoutDependsOnTheStepAndSliceAndIsOffOutsideTraining) {
  Program program(1);
  const Value x = program.input("x", dense_vector(100));
  const Value kept = dropout(x, 0.5);
  program.set_loss(kept);
  ThreadPool pool(1);
  CpuKernels kernels(pool);
  const Trial trial(program, 2, 1);
  EXPECT_EQ(trial.run(kernels, 3, 1).terms, trial.run(kernels, 3, 1).terms);
  EXPECT_NE(trial.run(kernels, 3, 1).terms, trial.run(kernels, 4, 1).terms);
  EXPECT_NE(trial.run(kernels, 3, 1).terms, trial.run(kernels, 3, 2).terms);

  GraphRunner scoring(program, kernels, {{kept.node}});
  scoring.forward(trial.feed(), trial.view());
  EXPECT_THAT(trial.feed().inputs[0].values,
              testing::ElementsAreArray(scoring.value(kept.node).values, 200));
}

TEST(GraphRunner, KeepsItsPlanForSmallerFeedsAndReusesMemory) {
  Program program;
  Value x = program.input("x", dense_vector(64));
  for (int i = 0; i < 20; ++i) x = fc(x, 64, {"tanh"});
  ThreadPool pool(1);
  CpuKernels kernels(pool);
  GraphRunner runner(program, kernels, {{x.node}});
  const Trial large(program, 50, 1);
  const Trial small(program, 7, 1);
  runner.forward(small.feed(), small.view());
  const std::vector<float> first(runner.value(x.node).values, runner.value(x.node).values + 7 * 64);
  runner.forward(large.feed(), large.view());
  EXPECT_EQ(runner.arena_floats(), 2U * 50 * 64);
  const float* place = runner.value(x.node).values;
  runner.forward(small.feed(), small.view());
  EXPECT_EQ(runner.value(x.node).values, place);
  EXPECT_THAT(first, testing::ElementsAreArray(place, 7 * 64));
}

TEST(GraphRunner, NamesSequencesThatMustAgreeAndDoNot) {
  Program program;
  const Value sum = program.input("a", sequence_of(dense_vector(1))) +
                    program.input("b", sequence_of(dense_vector(1)));
  ThreadPool pool(1);
  CpuKernels kernels(pool);
  const std::vector<float> values(4);
  const std::vector<uint32_t> a = {0, 1, 2, 4};
  const std::vector<uint32_t> b = {0, 1, 3, 4};
  const Feed feed{3, {{values, {}, {a}}, {values, {}, {b}}}};
  EXPECT_THAT([&] { GraphRunner(program, kernels, {{sum.node}}).forward(feed, {}); },
              refuses("\"a\"", "\"b\"", "row 1"));
}

RC_GTEST_PROP(MemoryPlan, BuffersInUseTogetherNeverOverlap, ()) {
  std::vector<Lifetime> buffers(*rc::gen::inRange(0, 30));
  for (Lifetime& buffer : buffers) {
    buffer.floats = *rc::gen::inRange(0, 200);
    buffer.first = *rc::gen::inRange(0, 20);
    buffer.last = buffer.first + *rc::gen::inRange(0, 10);
  }
  const MemoryPlan plan = plan_memory(buffers);
  for (size_t i = 0; i < buffers.size(); ++i) {
    RC_ASSERT(plan.offsets[i] + buffers[i].floats <= plan.floats);
    for (size_t j = 0; j < buffers.size(); ++j) {
      const bool together =
          buffers[i].first <= buffers[j].last && buffers[j].first <= buffers[i].last;
      if (i == j || !together || plan.offsets[i] > plan.offsets[j]) continue;
      RC_ASSERT(plan.offsets[i] + buffers[i].floats <= plan.offsets[j]);
    }
  }
}

RC_GTEST_PROP(IdIndex, GivesDistinctIdsInKeyOrderAndTheirSlots, (std::vector<Id> ids)) {
  Program program;
  embedding(program.input("ids", integer_value()), program.table({"t", 1}));
  const std::vector<Id> half(ids.begin(), ids.begin() + ids.size() / 2);
  std::vector<Feed> feeds = {{ids.size(), {{.ids = ids}}}, {half.size(), {{.ids = half}}}};
  ThreadPool pool(1);
  IdIndex index(program);
  index.build(feeds, pool);
  const Array<Id>& found = index.ids()[0];
  RC_ASSERT(found.size() == std::set(ids.begin(), ids.end()).size());
  for (size_t i = 1; i < found.size(); ++i) RC_ASSERT(key_of(found[i - 1]) < key_of(found[i]));
  for (const Feed& feed : feeds) {
    for (size_t i = 0; i < feed.samples; ++i) RC_ASSERT(found[feed.inputs[0].slots[i]] == ids[i]);
  }
}

TEST(CpuBackend, GivesTheSameBitsOnAnyThreadsAndReusesItsBuffers) {
  const Program program = deepfm();
  const Trial trial(program, 9, 1);
  const std::vector<Feed> feeds(6, trial.feed());  // They differ by their dropout.
  ThreadPool one(1);
  const auto run = [&](Backend& runner) {
    const ParameterView view = trial.view();
    runner.load(view, trial.ids());
    return runner.gradient({5, 7, {1, 7}, runner.prepare(feeds, one)});
  };
  CpuBackend serial(program, one);
  const std::vector<Push> expected = run(serial);
  ASSERT_EQ(expected.size(), 3U);
  EXPECT_EQ(expected[2].slice_range, (Range{4, 7}));
  EXPECT_EQ(expected[2].totals.samples, 27U);
  for (const size_t threads : {2, 3, 5}) {
    ThreadPool pool(threads);
    CpuBackend runner(program, pool);
    const float* place = run(runner)[2].dense.data();
    const std::vector<Push> again = run(runner);
    EXPECT_TRUE(again == expected) << threads;
    EXPECT_EQ(again[2].dense.data(), place);
  }
}

TEST(CpuBackend, ThreadsThatShareOutSequencesChangeNoBit) {
  size_t tried = 0;
  for (const Case& c : cases()) {
    if (!c.name.starts_with("gru") && !c.name.starts_with("lstm")) continue;
    Program program;
    build(c, program);
    const Trial trial(program, 70, 1);
    const Feed feed = trial.feed();
    const auto run = [&](size_t threads) {
      ThreadPool pool(threads);
      CpuBackend backend(program, pool);
      const ParameterView view = trial.view();
      backend.load(view, trial.ids());
      return backend.gradient({0, 1, {0, 1}, backend.prepare({&feed, 1}, pool)});
    };
    for (const size_t threads : {2, 3}) EXPECT_TRUE(run(threads) == run(1)) << c.name;
    ++tried;
  }
  EXPECT_GT(tried, 8U);
}

TEST(CpuBackend, BucketsAreFinalPartsOfTheLastPush) {
  Program program;
  program.set_loss(fc(fc(fc(program.input("x", dense_vector(3)), 1030), 1030), 1030));
  const Trial trial(program, 2, 1);
  const std::vector<Feed> feeds(3, trial.feed());
  const ParameterView view = trial.view();
  ThreadPool pool(1);
  for (const bool rounds : {false, true}) {
    CpuBackend backend(program, pool, {.rounds_slices = rounds});
    backend.load(view, {});
    StepWork work{0, 4, {1, 4}, backend.prepare(feeds, pool)};
    const std::vector<Push> expected = backend.gradient(work);
    size_t buckets = 0;
    work.early = [&, end = expected[1].dense.size()](const GradientBucket& bucket) mutable {
      EXPECT_EQ(bucket.slice_range, (Range{2, 4}));
      EXPECT_TRUE(bucket.values == expected[1].dense.slice(bucket.first, end - bucket.first));
      end = bucket.first;
      ++buckets;
    };
    EXPECT_TRUE(backend.gradient(work) == expected);
    EXPECT_EQ(buckets, 2U);
  }
}

TEST(CpuBackend, WeighsEachItemOfASequenceByItsSample) {
  Program program;
  const Value x = program.input("x", sequence_of(dense_vector(2)));
  program.set_loss(x * program.parameter("w", {2}, {}));
  const std::vector<float> items = {1, 2, 3, 4, 5, 6};
  const std::vector<uint32_t> starts = {0, 2, 2, 3};
  const std::vector<float> weights = {2, 100, 0.5};
  const Feed feed{3, {{items, {}, {starts}}}, weights};
  const std::vector<float> w(kAlignedFloats, 1);
  const ParameterView view{w.data()};
  ThreadPool pool(1);
  CpuBackend backend(program, pool);
  backend.load(view, {});
  const Push push = backend.gradient({0, 1, {0, 1}, backend.prepare({&feed, 1}, pool)}).at(0);
  EXPECT_EQ(push.totals, (Totals{2 * 10 + 0.5 * 11, 2 * 4 + 0.5 * 2, 3}));
  EXPECT_EQ(push.dense[0], 2 * (1 + 3) + 0.5 * 5);
  EXPECT_EQ(push.dense[1], 2 * (2 + 4) + 0.5 * 6);
}

TEST(Program, StoresWhichParametersAreAssigned) {
  Program program;
  program.parameter("learned", {2}, {});
  EXPECT_THAT(program_to_json(program), testing::Not(testing::HasSubstr("assigned")));
  program.parameter("buffer", {2}, {}, true);
  const Program copy = program_from_json(program_to_json(program), "copy");
  EXPECT_FALSE(copy.specs().dense[0].assigned);
  EXPECT_TRUE(copy.specs().dense[1].assigned);
}

}  // namespace
}  // namespace oarlock
