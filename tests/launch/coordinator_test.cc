#include "launch/coordinator/coordinator.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "tests/launch/nodes.h"

namespace oarlock {
namespace {

using std::chrono::seconds;
using testing::Contains;
using testing::HasSubstr;
using testing::StartsWith;

// Its nodes follow their plans at once, and otherwise report what the test has them say.
class Coordinating : public testing::Test {
 protected:
  struct Node {
    uint64_t incarnation = 0;
    Heartbeat heartbeat;
    Plan plan;
    bool silent = false;
    bool stuck = false;
    size_t plans = 0;  // That it has been sent.
    std::optional<Millis> beat;
    std::optional<Dismissal> dismissal;
  };

  void start() {
    coordinator_.emplace(options_);
    pass(seconds(1));
  }

  void deliver(Outbox& outbox) {
    for (const Outgoing& out : outbox) {
      const auto found = nodes_.find(out.to);
      if (found == nodes_.end() || found->second.incarnation != out.incarnation) continue;
      Node& node = found->second;
      if (const auto* ack = std::get_if<HeartbeatAck>(&out.message)) node.beat = ack->next;
      if (const auto* dismissal = std::get_if<Dismissal>(&out.message)) node.dismissal = *dismissal;
      if (!std::holds_alternative<Plan>(out.message)) continue;
      const Plan& plan = std::get<Plan>(out.message);
      ++node.plans;
      node.plan = plan;
      node.heartbeat.plan = plan.version;
      node.heartbeat.progress.token = node.plan.token();
      if (out.to.role == Role::kServer && out.to.rank < node.plan.servers.size()) {
        node.heartbeat.progress.server.since = node.plan.servers[out.to.rank].since;
      }
    }
  }

  void pass(Millis time) {
    for (const Millis end = now_ + time; now_ < end; now_ += Millis(100)) {
      Outbox outbox;
      for (const auto& [kind, id, incarnation] : coordinator_->take_actions()) {
        if (kind != ProcessAction::Kind::kStart) continue;
        nodes_[id] = {incarnation,
                      {.endpoint = to_string(id), .progress = {Activity::kStandingBy}}};
        nodes_[id].silent = id == never_starts_;
      }
      for (auto& [id, node] : nodes_) {
        node.heartbeat.turns += node.stuck ? 0 : 1;
        if (!node.silent)
          coordinator_->handle({{0, node.incarnation, id}, {}, node.heartbeat}, outbox);
      }
      coordinator_->tick(now_, outbox);
      deliver(outbox);
    }
  }

  void kill(const NodeId& id) {
    coordinator_->on_exit({0, nodes_.at(id).incarnation, id}, "was killed");
    nodes_.erase(id);
    pass(seconds(3));
  }

  Progress& progress(const NodeId& id) { return nodes_.at(id).heartbeat.progress; }
  std::vector<SavedPart>& saved(const NodeId& id) { return nodes_.at(id).heartbeat.saved; }
  const Plan& plan(const NodeId& id) { return nodes_.at(id).plan; }
  std::string failure() const { return coordinator_->failure().value_or(Failure()).message; }

  CoordinatorOptions options_{.workers = 2,
                              .shards = 2,
                              .slices = 5,
                              .keep = 2,
                              .deadlines = {.start = seconds(10),
                                            .suspect = seconds(2),
                                            .heartbeat = seconds(5),
                                            .stall = seconds(30)},
                              .max_restarts = 3};
  std::optional<Coordinator> coordinator_;
  std::optional<NodeId> never_starts_;
  Millis now_{123'000};
  std::map<NodeId, Node> nodes_;
};

TEST_F(Coordinating, DealsSlicesOnceAllHaveComeAndIgnoresStrangers) {
  never_starts_ = kWorker1;
  start();
  EXPECT_FALSE(plan(kWorker0).started);
  Outbox outbox;
  coordinator_->handle({{0, nodes_[kWorker1].incarnation, kWorker1}, {}, Pull()}, outbox);
  EXPECT_TRUE(outbox.empty());
  for (const uint64_t incarnation : {uint64_t{99}, kFirstJoined}) {
    coordinator_->handle({{0, incarnation, kWorker0}, {}, Heartbeat{.failure = Failure{"x"}}},
                         outbox);
    EXPECT_TRUE(std::holds_alternative<Dismissal>(outbox.back().message));
    EXPECT_EQ(outbox.back().incarnation, incarnation);
  }
  nodes_[kWorker1].silent = false;
  pass(seconds(1));
  EXPECT_TRUE(plan(kWorker1).started);
  EXPECT_EQ(plan(kWorker1).servers.at(1).endpoint, "pserver 1");
  EXPECT_EQ(plan(kWorker0).slices, (Range{0, 3}));
  EXPECT_EQ(plan(kWorker1).slices, (Range{3, 5}));
  EXPECT_EQ(failure(), "");
}

TEST_F(Coordinating, ASpareRacesALateWorkerForAWhileAndReplacesASilentOne) {
  options_.workers = 3;
  options_.spares = 1;
  start();
  EXPECT_EQ(plan(kWorker2).slices.size(), 0U);
  progress(kServer1).server.late_slices = {4};
  pass(Millis(200));
  EXPECT_EQ(plan(kWorker1).slices, (Range{3, 5}));
  EXPECT_EQ(plan(kWorker2).slices, (Range{3, 5}));
  progress(kServer1).server.late_slices = {0};
  pass(Millis(500));
  EXPECT_EQ(plan(kWorker2).slices, (Range{3, 5}));
  pass(seconds(1));
  EXPECT_EQ(plan(kWorker2).slices, (Range{0, 3}));
  progress(kServer1).server.late_slices = {};
  pass(seconds(11));
  EXPECT_EQ(plan(kWorker2).slices.size(), 0U);
  nodes_[kWorker1].silent = true;
  pass(seconds(3));
  EXPECT_EQ(plan(kWorker0).slices, (Range{0, 3}));
  EXPECT_EQ(plan(kWorker2).slices, (Range{3, 5}));
}

TEST_F(Coordinating, APlanIsRepeatedOnlyToANodeThatLacksIt) {
  start();
  const Node server = nodes_[kServer0];
  const Node worker = nodes_[kWorker0];
  nodes_[kWorker1].silent = true;
  pass(seconds(3));
  nodes_[kWorker1].silent = false;
  pass(seconds(1));
  EXPECT_EQ(nodes_[kServer0].plans, server.plans);
  EXPECT_EQ(nodes_[kWorker0].plans, worker.plans + 2);  // Without the other, and with it again.

  nodes_[kWorker0] = worker;  // As if both had been lost.
  pass(seconds(1));
  EXPECT_EQ(nodes_[kWorker0].plans, worker.plans + 1);
  EXPECT_GT(plan(kWorker0).version, worker.plan.version);
}

TEST_F(Coordinating, AServerThatComesIsNoNewsToOthersUntilAllHave) {
  options_.shards = 4;
  start();
  kill(kServer1);
  ASSERT_TRUE(coordinator_->take_folder_task());
  coordinator_->resize(0, 6);
  never_starts_ = {Role::kServer, 4};
  coordinator_->begin(1, 0, 0);
  pass(seconds(1));
  const size_t before = nodes_[kWorker0].plans;
  kill(kServer1);
  EXPECT_EQ(plan(kServer1).servers.at(1).incarnation, nodes_[kServer1].incarnation);
  EXPECT_EQ(nodes_[kWorker0].plans, before);

  nodes_[*never_starts_].silent = false;
  pass(seconds(1));
  EXPECT_EQ(nodes_[kWorker0].plans, before + 1);
  EXPECT_TRUE(plan(kWorker0).started);
  EXPECT_EQ(plan(kWorker0).servers, coordinator_->plan().servers);
}

TEST_F(Coordinating, NodesBeatMoreSlowlyInALargeJobButWellWithinItsDeadlines) {
  start();
  EXPECT_EQ(nodes_[kWorker0].beat, Millis(50));
  coordinator_->resize(998, 0);
  pass(Millis(300));
  EXPECT_EQ(nodes_[kWorker0].beat, Millis(200));
  coordinator_->resize(2000, 0);
  pass(Millis(300));
  EXPECT_EQ(nodes_[kWorker0].beat, options_.deadlines.suspect / 8);
}

TEST_F(Coordinating, ALargeJobGathersWorkersNewsButAnswersADeathAtOnce) {
  options_.workers = options_.slices = 640;
  start();
  const auto tick = [&](Millis time) {
    Outbox outbox;
    coordinator_->tick(time, outbox);
    deliver(outbox);
  };
  tick(now_);
  coordinator_->on_exit({0, nodes_.at(kWorker0).incarnation, kWorker0}, "was killed");
  tick(now_);
  EXPECT_EQ(plan(kWorker1).slices, (Range{0, 2}));

  Node& back = nodes_[kWorker0];
  back.incarnation = coordinator_->take_actions().back().incarnation;
  Outbox outbox;
  coordinator_->handle({{0, back.incarnation, kWorker0}, {}, back.heartbeat}, outbox);
  tick(now_ + Millis(1));
  EXPECT_EQ(plan(kWorker1).slices, (Range{0, 2}));
  tick(now_ + Millis(10));
  EXPECT_EQ(plan(kWorker1).slices, (Range{1, 2}));
}

TEST_F(Coordinating, AGuestThatIsStuckNeitherDelaysNorEndsTheJob) {
  nodes_[kWorker2] = {.incarnation = kFirstJoined, .stuck = true};
  start();
  EXPECT_TRUE(plan(kWorker0).started);
  pass(seconds(40));
  EXPECT_THAT(coordinator_->take_events(), Contains(StartsWith("worker 2 was stuck")));
  EXPECT_EQ(failure(), "");
}

TEST_F(Coordinating, NamesANodeThatNeverStarts) {
  never_starts_ = kWorker1;
  start();
  pass(seconds(8));
  EXPECT_FALSE(coordinator_->over());
  pass(seconds(2));
  EXPECT_THAT(failure(), StartsWith("worker 1 did not start within 10 s"));
  EXPECT_TRUE(coordinator_->over());
}

TEST_F(Coordinating, ASilentWorkerLosesItsSlicesAndGetsThemBack) {
  start();
  nodes_[kWorker0].silent = true;
  pass(seconds(3));
  EXPECT_EQ(plan(kWorker1).slices, (Range{0, 5}));
  nodes_[kWorker0].silent = false;
  pass(seconds(1));
  EXPECT_EQ(plan(kWorker1).slices, (Range{3, 5}));
  EXPECT_TRUE(coordinator_->take_events().empty());
}

TEST_F(Coordinating, ASilentServerIsStartedAgainInANewGeneration) {
  start();
  nodes_[kServer1].silent = true;
  pass(seconds(4));
  EXPECT_FALSE(coordinator_->take_folder_task());
  pass(seconds(2));
  EXPECT_THAT(coordinator_->take_events(),
              Contains(StartsWith("pserver 1 sent no heartbeat for 5 s")));
  EXPECT_FALSE(plan(kWorker0).started);
  EXPECT_TRUE(
      std::holds_alternative<Coordinator::Restore>(coordinator_->take_folder_task().value()));
  coordinator_->begin(1, 40, 400);
  pass(seconds(1));
  EXPECT_TRUE(plan(kWorker0).started);
  EXPECT_EQ(plan(kWorker0).first_step, 40U);
  EXPECT_EQ(plan(kWorker0).slices, (Range{0, 3}));
}

TEST_F(Coordinating, AStandbyTakesOverFromASlowWorker) {
  options_.workers = 3;
  options_.slices = 2;
  start();
  progress(kWorker0).worker.pace = 100;
  progress(kWorker1).worker.pace = 60;
  pass(seconds(5));
  EXPECT_EQ(plan(kWorker2).slices.size(), 0U);
  progress(kWorker0).worker.pace = 200;
  pass(seconds(3));
  EXPECT_EQ(plan(kWorker0).slices.size(), 0U);
  EXPECT_EQ(plan(kWorker2).slices.size(), 1U);
}

TEST_F(Coordinating, ALongStepThatGetsFurtherIsNoFailure) {
  start();
  progress(kWorker0).activity = Activity::kComputing;
  nodes_[kWorker0].stuck = true;
  for (int i = 0; i < 20; ++i) {
    ++nodes_[kWorker0].heartbeat.work;
    pass(seconds(20));
  }
  EXPECT_EQ(plan(kWorker0).slices, (Range{0, 3}));
  EXPECT_TRUE(coordinator_->take_events().empty());
  pass(seconds(11));
  // The job's deadline ran for a second before the worker began.
  EXPECT_THAT(coordinator_->take_events(), Contains(StartsWith("worker 0 was stuck for 29 s")));
  EXPECT_EQ(failure(), "");
}

TEST_F(Coordinating, AStallSaysWhatEachNodeWaitsFor) {
  start();
  progress(kServer1).activity = Activity::kAwaitingSlice;
  progress(kServer1).subject = 3;
  for (uint64_t step = 0; step < 4; ++step) {
    progress(kServer1).step = step;
    pass(seconds(29));
  }
  EXPECT_EQ(failure(), "");
  pass(seconds(2));
  EXPECT_THAT(failure(), HasSubstr("pserver 1 is waiting for slice 3 of step 4"));
}

TEST_F(Coordinating, AWorkerThatComesAndGoesDoesNotPutOffAStall) {
  start();
  for (int i = 0; i < 5; ++i) {
    for (const bool silent : {true, false}) {
      nodes_[kWorker1].silent = silent;
      progress(kWorker0).activity =
          silent ? Activity::kAwaitingParams : Activity::kAwaitingPrepared;
      ++nodes_[kWorker0].heartbeat.work;
      pass(Millis(3200));
    }
  }
  EXPECT_THAT(failure(), StartsWith("no progress for 30 s"));
}

TEST_F(Coordinating, AStalledJobSavesTheFurthestStepOfItsServers) {
  start();
  progress(kWorker0).worker.unreached = progress(kWorker1).worker.unreached = {1};
  pass(seconds(31));
  EXPECT_THAT(failure(), HasSubstr("worker 0 is standing by, and cannot reach pserver 1"));
  ASSERT_TRUE(plan(kServer0).halts());
  progress(kServer0).step = 7;
  progress(kServer0).server.halted = CommitDecision();
  pass(seconds(1));
  EXPECT_FALSE(plan(kServer0).save_at);
  progress(kServer1).step = 8;
  progress(kServer1).server.halted = CommitDecision{.clip = 0.5};
  pass(seconds(1));
  EXPECT_EQ(plan(kServer0).save_at, 8U);
  EXPECT_EQ(plan(kServer0).last_decision.clip, 0.5);
  EXPECT_FALSE(coordinator_->over());
  saved(kServer0) = saved(kServer1) = {{.step = 8}};
  pass(seconds(1));
  EXPECT_EQ(std::get<Coordinator::CommitCheckpoint>(coordinator_->take_folder_task().value())
                .parts[0]
                .step,
            8U);
  coordinator_->folder_task_done();
  EXPECT_TRUE(coordinator_->over());
}

TEST_F(Coordinating, ServersThatDoNotHaltAreNotAwaitedForLong) {
  start();
  coordinator_->halt({"the cause"});
  pass(seconds(14));
  EXPECT_FALSE(coordinator_->over());
  pass(seconds(2));
  EXPECT_TRUE(coordinator_->over());
  EXPECT_EQ(failure(), "the cause");
}

TEST_F(Coordinating, AWorkerThatCannotReachAServerLosesItsSlicesUntilItCan) {
  start();
  progress(kServer0).step = progress(kServer1).step = 10;
  progress(kWorker0).worker.unreached = {1};
  pass(seconds(3));
  EXPECT_EQ(plan(kWorker1).slices, (Range{0, 5}));
  progress(kWorker0).worker.unreached = {};
  pass(seconds(1));
  EXPECT_EQ(plan(kWorker1).slices, (Range{3, 5}));
}

TEST_F(Coordinating, ShardsThatAreFarTooFewAreRefusedUntried) {
  start();
  for (const NodeId& server : {kServer0, kServer1}) {
    progress(server).server.bytes = 80;
    progress(server).server.lone_limit = 100;
  }
  pass(seconds(1));
  coordinator_->resize(5, 1);
  pass(seconds(1));
  EXPECT_THAT(coordinator_->take_events(), Contains(HasSubstr("do not fit on 1 server")));
  EXPECT_TRUE(coordinator_->settled());
  EXPECT_EQ(coordinator_->membership().count(Role::kWorker), 2U);
}

TEST_F(Coordinating, ShardsThatTurnOutTooFewGiveWayToThoseBefore) {
  start();
  coordinator_->resize(0, 1);
  coordinator_->begin(1, 5, 50);
  progress(kServer0).server.full = true;
  nodes_[kServer0].heartbeat.failure = Failure{"too large", false, true};
  pass(seconds(1));
  ASSERT_TRUE(coordinator_->take_folder_task());
  progress(kServer0).server.full = false;
  nodes_[kServer0].heartbeat.failure.reset();
  coordinator_->begin(2, 5, 50);
  pass(seconds(1));
  EXPECT_EQ(failure(), "");
  EXPECT_EQ(plan(kWorker0).shards(), 2U);
  EXPECT_TRUE(coordinator_->settled());
}

TEST_F(Coordinating, NodesOfAScriptsJobAreStartedAgainOnlyUntilItTrains) {
  options_.worker_kind = WorkerKind::kLockstep;
  never_starts_ = kWorker1;
  start();
  kill(kServer0);
  kill(kWorker0);
  nodes_[kWorker1].silent = false;
  pass(seconds(1));
  EXPECT_EQ(failure(), "");
  EXPECT_TRUE(plan(kWorker0).started);
  kill(kWorker0);
  EXPECT_EQ(failure(), "worker 0 was killed at step 0");
}

TEST_F(Coordinating, ItsOwnPauseIsNotSilence) {
  start();
  now_ += seconds(3600);
  Outbox outbox;
  coordinator_->tick(now_, outbox);
  pass(seconds(1));
  EXPECT_EQ(failure(), "");
  EXPECT_TRUE(coordinator_->take_events().empty());
}

TEST_F(Coordinating, RestartsAreCappedOnlyWithoutProgress) {
  start();
  const auto lose_server = [&] {
    kill(kServer1);
    if (!coordinator_->take_folder_task()) return;
    coordinator_->begin(coordinator_->plan().generation + 1, 0, 0);
    pass(seconds(1));
  };
  for (uint64_t step = 1; step < 10; ++step) {
    progress(kServer0).step = progress(kServer1).step = step;
    pass(seconds(1));
    lose_server();
  }
  for (int i = 0; i < 2; ++i) lose_server();
  EXPECT_EQ(failure(), "");
  lose_server();
  EXPECT_THAT(failure(), HasSubstr("pserver 1 was killed at step 0, after 3 restarts without"));
}

TEST_F(Coordinating, GivesUpAWorkerThatNeverHelpsButNotTheJob) {
  start();
  for (int i = 0; i < 4; ++i) kill(kWorker1);
  EXPECT_THAT(coordinator_->take_events(), Contains(HasSubstr("going on without it")));
  EXPECT_EQ(plan(kWorker0).slices, (Range{0, 5}));
  EXPECT_EQ(failure(), "");
}

TEST_F(Coordinating, ThreeDeathsOnOneSliceNameItsRows) {
  options_.name_rows = [](uint64_t step, const Range& slices) {
    return fmt::format("rows of {}, {} to {}", step, slices.first, slices.end);
  };
  start();
  for (const NodeId& server : {kServer0, kServer1}) {
    progress(server).activity = Activity::kAwaitingSlice;
    progress(server).subject = 3;
    progress(server).step = 7;
  }
  pass(seconds(1));
  for (const NodeId& worker : {kWorker1, kWorker0, kWorker0, kWorker1}) kill(worker);
  EXPECT_EQ(failure(), "");
  kill(kWorker1);
  EXPECT_EQ(failure(), "3 workers have died on slices 3 to 4 of step 8: rows of 7, 3 to 5");
}

TEST_F(Coordinating, GathersCheckpointsAndHandsThemOutOneAtATime) {
  start();
  saved(kServer0) = {{.step = 2, .bytes = 10}, {.step = 4}, {.step = 6}};
  pass(seconds(1));
  EXPECT_EQ(plan(kServer0).acknowledged, 0U);
  EXPECT_FALSE(coordinator_->take_folder_task());
  saved(kServer1) = {{.step = 2, .bytes = 11}, {.step = 4}};
  pass(seconds(1));
  EXPECT_EQ(plan(kServer1).acknowledged, 4U);

  EXPECT_EQ(std::get<Coordinator::CommitCheckpoint>(coordinator_->take_folder_task().value()).parts,
            (std::vector<SavedPart>{{.step = 2, .bytes = 10}, {.step = 2, .bytes = 11}}));
  EXPECT_FALSE(coordinator_->take_folder_task());
  // What is whole on disk is still committed after a failure, and the first failure is kept.
  coordinator_->fail({"first"});
  coordinator_->fail({"second"});
  coordinator_->folder_task_done();
  EXPECT_FALSE(coordinator_->over());
  EXPECT_EQ(std::get<Coordinator::CommitCheckpoint>(coordinator_->take_folder_task().value())
                .parts[0]
                .step,
            4U);
  EXPECT_FALSE(coordinator_->over());
  coordinator_->folder_task_done();
  EXPECT_TRUE(coordinator_->over());
  EXPECT_EQ(failure(), "first");
}

TEST_F(Coordinating, CopiesWhoseFilesDifferMakeNoCheckpoint) {
  options_.shards = 1;
  options_.replicas = 2;
  start();
  saved(kServer0) = {{.step = 2, .checksum = 1}};
  pass(seconds(1));
  EXPECT_FALSE(coordinator_->take_folder_task());
  saved(kServer1) = {{.step = 2, .checksum = 2}};
  pass(seconds(1));
  EXPECT_THAT(coordinator_->take_events(),
              Contains(HasSubstr("pserver 1 differs from its replica")));
  EXPECT_TRUE(
      std::holds_alternative<Coordinator::Restore>(coordinator_->take_folder_task().value()));
}

TEST_F(Coordinating, AsksForACheckpointByTheClockUntilOneComes) {
  options_.save_every = seconds(3);
  start();
  pass(seconds(1));
  EXPECT_FALSE(plan(kServer0).save_after);
  pass(seconds(2));
  EXPECT_EQ(plan(kServer0).save_after, 0U);
  saved(kServer0) = saved(kServer1) = {{.step = 7}};
  pass(seconds(2));
  EXPECT_FALSE(plan(kServer0).save_after);
  pass(seconds(2));
  EXPECT_EQ(plan(kServer0).save_after, 7U);
}

TEST_F(Coordinating, ASignalOnAnyNodeStopsTheJob) {
  start();
  const Plan before = plan(kServer0);
  nodes_[kWorker1].heartbeat.signal = 15;
  pass(seconds(1));
  EXPECT_TRUE(!before.stops() && plan(kServer0).stops() && plan(kServer0).version > before.version);
  EXPECT_EQ(coordinator_->stop_signal(), 15);
  for (const NodeId& server : {kServer0, kServer1}) {
    EXPECT_FALSE(coordinator_->take_folder_task());
    saved(server) = {{.step = 3, .model_step = 3, .last = true}};
    pass(Millis(300));  // Within the time that the workers have to end their step.
  }
  ASSERT_TRUE(coordinator_->take_folder_task());
  coordinator_->folder_task_done();
  pass(seconds(60));  // A job that has stopped is not stalled.
  EXPECT_TRUE(coordinator_->over());
  EXPECT_EQ(coordinator_->progress().step, 3U);
  EXPECT_EQ(failure(), "");
  Outbox outbox;
  coordinator_->dismiss(outbox);
  ASSERT_EQ(outbox.size(), nodes_.size());
  EXPECT_TRUE(std::holds_alternative<Dismissal>(outbox[0].message));
}

TEST_F(Coordinating, AFolderTaskThatNeverEndsIsAStall) {
  start();
  saved(kServer0) = saved(kServer1) = {{.step = 3, .last = true}};
  coordinator_->request_stop(2);
  pass(seconds(1));
  ASSERT_TRUE(coordinator_->take_folder_task());
  pass(seconds(31));
  EXPECT_THAT(failure(), HasSubstr("the coordinator is waiting for the run folder"));
  EXPECT_TRUE(coordinator_->over());
}

}  // namespace
}  // namespace oarlock
