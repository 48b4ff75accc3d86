#include "launch/cluster/coordinator.h"

#include <gmock/gmock.h>

namespace oarlock {
namespace {

using std::chrono::seconds;
using testing::HasSubstr;
using testing::StartsWith;

constexpr NodeId kServer0{Role::kServer, 0};
constexpr NodeId kServer1{Role::kServer, 1};
constexpr NodeId kWorker0{Role::kWorker, 0};
constexpr NodeId kWorker1{Role::kWorker, 1};

class Coordinating : public testing::Test {
 protected:
  static CoordinatorOptions options() {
    return {.workers = 2,
            .servers = 2,
            .slices = 5,
            .keep = 2,
            .deadlines = {.start = seconds(10), .heartbeat = seconds(5), .stall = seconds(30)}};
  }

  // Sends the node's heartbeat, and returns the plan that it gets.
  Plan beat(const NodeId& node) {
    Outbox outbox;
    coordinator_.handle(node, nodes_.at(node), outbox);
    for (const Outgoing& out : outbox) {
      if (out.to == node) return std::get<Plan>(out.message);
    }
    ADD_FAILURE() << "no plan for " << to_string(node);
    return {};
  }

  // Every node in `nodes_` keeps beating meanwhile.
  void pass(Millis time) {
    for (const Millis end = now_ + time; now_ < end; now_ += Millis(100)) {
      Outbox outbox;
      coordinator_.tick(now_, outbox);
      for (const auto& [node, heartbeat] : nodes_) beat(node);
    }
  }

  std::string failure() const { return coordinator_.failure().value_or(Failure()).message; }

  Coordinator coordinator_{options()};
  Millis now_{123'000};
  std::map<NodeId, Heartbeat> nodes_ = {
      {kServer0, {.endpoint = "a"}}, {kServer1, {.endpoint = "b"}}, {kWorker0, {}}, {kWorker1, {}}};
};

TEST_F(Coordinating, DealsSlicesOnceAllHaveCome) {
  Outbox outbox;
  coordinator_.handle({Role::kWorker, 2}, Heartbeat{.failure = Failure{"stranger"}}, outbox);
  coordinator_.handle(kWorker1, Pull(), outbox);
  EXPECT_TRUE(outbox.empty());
  for (const NodeId& node : {kServer1, kServer0, kWorker0}) EXPECT_TRUE(beat(node).servers.empty());
  EXPECT_THAT(beat(kWorker1).servers, testing::ElementsAre("a", "b"));
  EXPECT_EQ(beat(kWorker0).slices, (Range{0, 3}));
  EXPECT_EQ(beat(kWorker1).slices, (Range{3, 5}));
  EXPECT_EQ(failure(), "");
}

TEST_F(Coordinating, NamesANodeThatNeverStarts) {
  nodes_.erase(kWorker1);
  pass(seconds(9));
  EXPECT_FALSE(coordinator_.over());
  pass(seconds(2));
  EXPECT_THAT(failure(), StartsWith("worker 1 did not start within 10 s"));
  EXPECT_TRUE(coordinator_.over());
}

TEST_F(Coordinating, NamesANodeThatFallsSilent) {
  pass(seconds(1));
  nodes_.erase(kServer1);
  pass(seconds(4));
  EXPECT_EQ(failure(), "");
  pass(seconds(2));
  EXPECT_THAT(failure(), StartsWith("pserver 1 sent no heartbeat for 5 s"));
}

TEST_F(Coordinating, AStallSaysWhatEachNodeWaitsFor) {
  for (uint64_t step = 0; step < 4; ++step) {
    nodes_[kServer1].progress = {Activity::kAwaitingSlice, 3, step};
    pass(seconds(29));
  }
  EXPECT_EQ(failure(), "");
  pass(seconds(2));
  EXPECT_THAT(failure(), HasSubstr("pserver 1 is waiting for slice 3 of step 4"));
}

TEST_F(Coordinating, ItsOwnPauseIsNotSilence) {
  pass(seconds(1));
  now_ += seconds(3600);
  pass(seconds(1));
  EXPECT_EQ(failure(), "");
}

TEST_F(Coordinating, GathersCheckpointsAndHandsThemOutOneAtATime) {
  pass(seconds(1));
  nodes_[kServer0].saved = {{.step = 2, .bytes = 10}, {.step = 4}, {.step = 6}};
  EXPECT_EQ(beat(kServer0).acknowledged, 0U);
  EXPECT_FALSE(coordinator_.take_checkpoint());
  nodes_[kServer1].saved = {{.step = 2, .bytes = 11}, {.step = 4}};
  EXPECT_EQ(beat(kServer1).acknowledged, 4U);
  pass(seconds(1));

  EXPECT_EQ(coordinator_.take_checkpoint(),
            (std::vector<SavedPart>{{.step = 2, .bytes = 10}, {.step = 2, .bytes = 11}}));
  EXPECT_FALSE(coordinator_.take_checkpoint());
  // What is whole on disk is still committed after a failure, and the first failure is kept.
  coordinator_.on_exit(kWorker0, "was killed");
  coordinator_.on_exit(kWorker1, "was killed");
  coordinator_.committed();
  EXPECT_FALSE(coordinator_.over());
  EXPECT_EQ(coordinator_.take_checkpoint().value()[0].step, 4U);
  EXPECT_FALSE(coordinator_.over());
  coordinator_.committed();
  EXPECT_TRUE(coordinator_.over());
  EXPECT_EQ(failure(), "worker 0 was killed at step 0");
}

TEST_F(Coordinating, AsksForACheckpointByTheClockUntilOneComes) {
  CoordinatorOptions timed = options();
  timed.save_every = seconds(3);
  coordinator_ = Coordinator(timed);
  pass(seconds(2));
  EXPECT_FALSE(beat(kServer0).save_after);
  pass(seconds(2));
  EXPECT_EQ(beat(kServer0).save_after, 0U);
  nodes_[kServer0].saved = nodes_[kServer1].saved = {{.step = 7}};
  pass(seconds(2));
  EXPECT_FALSE(beat(kServer0).save_after);
  pass(seconds(2));
  EXPECT_EQ(beat(kServer0).save_after, 7U);
}

TEST_F(Coordinating, ASignalOnAnyNodeStopsTheJob) {
  pass(seconds(1));
  const Plan before = beat(kServer0);
  nodes_[kWorker1].signal = 15;
  beat(kWorker1);
  const Plan after = beat(kServer0);
  EXPECT_TRUE(!before.stop && after.stop && after.version > before.version);
  EXPECT_EQ(coordinator_.stop_signal(), 15);
  for (const NodeId& server : {kServer0, kServer1}) {
    EXPECT_FALSE(coordinator_.over());
    nodes_[server].progress.activity = Activity::kStopped;
    beat(server);
  }
  pass(seconds(60));  // A job that has stopped is not stalled.
  EXPECT_TRUE(coordinator_.over());
  EXPECT_EQ(failure(), "");
  Outbox outbox;
  coordinator_.dismiss(outbox);
  ASSERT_EQ(outbox.size(), nodes_.size());
  EXPECT_TRUE(std::get<Plan>(outbox[0].message).exit);
}

}  // namespace
}  // namespace oarlock
