// What reaches a device: how much is fused, and whether a steady step is one graph.

#include <gmock/gmock.h>

#include "tests/worker/gpu/platform.h"
#include "tests/worker/trial.h"
#include "worker/backend/gpu_backend.h"
#include "worker/models/models.h"

namespace oarlock::gpu {
namespace {

struct Counts {
  size_t launched = 0;  // Commands outside graphs.
  size_t replayed = 0;  // And inside.
  size_t allocations = 0;
};

class CountingDevice final : public Device {
 public:
  CountingDevice(std::unique_ptr<Device> real, Counts& counts)
      : real_(std::move(real)), counts_(counts) {}

  std::string name() const override { return real_->name(); }
  std::shared_ptr<void> allocate(size_t bytes) override {
    ++counts_.allocations;
    return real_->allocate(bytes);
  }
  std::shared_ptr<void> allocate_pinned(size_t bytes) override {
    ++counts_.allocations;
    return real_->allocate_pinned(bytes);
  }
  void upload(const void* pinned, void* to, size_t bytes) override {
    real_->upload(pinned, to, bytes);
  }
  void run(std::span<const Command> commands) override {
    counts_.launched += commands.size();
    real_->run(commands);
  }
  std::function<void()> capture(std::span<const Command> commands) override {
    return [this, size = commands.size(), replay = real_->capture(commands)] {
      counts_.replayed += size;
      replay();
    };
  }
  Mark mark() override { return real_->mark(); }
  Mark download(const void* from, void* pinned, size_t bytes) override {
    return real_->download(from, pinned, bytes);
  }

 private:
  std::unique_ptr<Device> real_;
  Counts& counts_;
};

struct CountingPlatform final : Platform {
  explicit CountingPlatform(Counts& counts) : counts(counts) {}
  size_t device_count() override { return 1; }
  std::unique_ptr<Device> open(size_t ordinal) override {
    return std::make_unique<CountingDevice>(real->open(ordinal), counts);
  }
  std::unique_ptr<Group> connect(std::span<Device* const> /*devices*/) override { return {}; }

  std::unique_ptr<Platform> real = load_platform();
  Counts& counts;
};

TEST(Queue, ASteadyStepAllocatesNothingAndRunsAsGraphsThoughItsIdsVary) {
  Schema schema{.dense_width = 13};
  for (char name = 'a'; name <= 'z'; ++name) schema.sparse_names.emplace_back(1, name);
  const Program program =
      build_model({ModelType::kDeepFm, Loss::kLogistic, 4, {8, 8}, "relu", {0.5, 0.5}}, schema, 1);
  ThreadPool pool(1);
  Counts counts;
  GpuBackend gpu(std::make_unique<CountingPlatform>(counts), std::vector<size_t>{0}, {}, program,
                 pool);
  constexpr size_t kWarmUp = 60;
  constexpr size_t kSteps = 20;
  for (uint64_t step = 0; step < kWarmUp + kSteps; ++step) {
    if (step == kWarmUp) counts = {};
    const Trial trial(program, 12, step % kSteps);
    const ParameterView view = trial.view();
    gpu.load(view, trial.ids());
    gpu.gradient({step, 1, 0, {&trial.feed(), 1}});
  }
  EXPECT_EQ(counts.allocations, 0U);
  EXPECT_EQ(counts.launched, 0U);
  // Fewer than the 52 tables.
  EXPECT_THAT(counts.replayed / kSteps, testing::AllOf(testing::Gt(20U), testing::Lt(52U)));
}

TEST(Chain, FusesOnlyWhereNoThreadDependsOnAnother) {
  std::array<float, 200> memory{};
  const auto copy = [&](const Strided& to, const Strided& from) {
    return Link{Link::Kind::kActivate, {to, from}};
  };
  const auto at = [&](size_t offset, size_t stride = 0) {
    return stride == 0 ? whole(&memory[offset]) : matrix(&memory[offset], 4, 5, stride);
  };
  const auto fuses = [&](const Link& first, const Link& second, size_t count = 20) {
    return Chain{20, 1, {first}}.extend(second, count);
  };
  EXPECT_TRUE(fuses(copy(at(20), at(0)), copy(at(40), at(20))));
  EXPECT_FALSE(fuses(copy(at(20), at(0)), copy(at(40), at(1))));
  EXPECT_FALSE(fuses(copy(at(20), at(0)), copy(at(40), at(20)), 19));
  EXPECT_FALSE(fuses(copy(at(40), at(0)), copy(at(19), at(100))));
  EXPECT_TRUE(fuses(copy(at(100, 10), at(0)), copy(at(105, 10), at(1))));
  EXPECT_FALSE(fuses(copy(at(100, 10), at(0)), copy(at(106, 10), at(0))));
  EXPECT_FALSE(fuses(copy(at(100, 10), at(0)), copy(at(20), at(110, 10))));
  EXPECT_FALSE(fuses(copy(at(100), at(0)), copy(at(20), matrix(&memory[100], 4, 5, 0))));
}

}  // namespace
}  // namespace oarlock::gpu
