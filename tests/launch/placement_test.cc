#include "launch/coordinator/placement.h"

#include <gmock/gmock.h>

#include "tests/launch/nodes.h"

namespace oarlock {
namespace {

using std::chrono::seconds;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Each agent reports ten times a second, unless it is silent.
class Placing : public testing::Test {
 protected:
  struct Agent {
    NodeId home;
    AgentReport report;
    AgentPlan plan;
    bool silent = false;
  };

  Agent& come(const NodeId& home, const std::string& host) {
    return agents_[agents_.size() + 1] = {home, {host}};
  }

  void pass(Millis time) {
    for (const Millis end = now_ + time; now_ < end;) {
      placement_.tick(now_ += Millis(100));
      for (auto& [incarnation, agent] : agents_) {
        if (agent.silent || agent.plan.exit) continue;
        agent.plan = placement_.handle({0, incarnation, agent.home}, agent.report);
      }
    }
  }

  void start(const NodeId& node, uint64_t incarnation) {
    placement_.carry_out({ProcessAction::Kind::kStart, node, incarnation});
    pass(Millis(100));
  }

  static std::vector<uint64_t> incarnations(const auto& processes) {
    std::vector<uint64_t> all(processes.size());
    for (size_t i = 0; i < all.size(); ++i) all[i] = processes[i].incarnation;
    return all;
  }
  static std::vector<uint64_t> held_by(const Agent& agent) {
    return incarnations(agent.plan.processes);
  }
  std::vector<uint64_t> ended() { return incarnations(placement_.take_exits()); }

  void SetUp() override {
    pass(Millis(100));
    start(kServer0, 10);
    start(kWorker0, 20);
    start(kWorker1, 30);
  }

  Placement placement_{2, 1, {.suspect = seconds(2), .heartbeat = seconds(15)}};
  std::map<uint64_t, Agent> agents_;
  Millis now_{0};
  Agent& ash_ = come(kServer0, "ash");
  Agent& birch_ = come(kWorker0, "birch");
  Agent& birch_too_ = come(kWorker1, "birch");
};

TEST_F(Placing, NodesStartAtHomeAndKnowWhoSharesTheirHost) {
  EXPECT_THAT(ash_.plan.processes, ElementsAre(ProcessAssignment{kServer0, 10, 0, 1}));
  EXPECT_THAT(birch_.plan.processes, ElementsAre(ProcessAssignment{kWorker0, 20, 0, 2}));
  EXPECT_THAT(birch_too_.plan.processes, ElementsAre(ProcessAssignment{kWorker1, 30, 1, 2}));
}

TEST_F(Placing, ARepeatedEndingCountsOnce) {
  birch_.report.exits = {{kWorker0, 20}};
  pass(seconds(1));
  EXPECT_THAT(ended(), ElementsAre(20));
  EXPECT_THAT(held_by(birch_), IsEmpty());
}

TEST_F(Placing, ALostHostsWorkerMovesAndComesBack) {
  birch_.silent = true;
  pass(seconds(14));
  EXPECT_THAT(ended(), IsEmpty());
  pass(seconds(2));
  EXPECT_THAT(ended(), ElementsAre(20));
  start(kWorker0, 21);
  EXPECT_THAT(held_by(ash_), ElementsAre(10, 21));

  birch_.silent = false;
  pass(Millis(100));
  EXPECT_THAT(ended(), ElementsAre(21));
  start(kWorker0, 22);
  EXPECT_THAT(held_by(ash_), ElementsAre(10));
  EXPECT_THAT(held_by(birch_), ElementsAre(22));
}

TEST_F(Placing, AMovedServerIsRecalledOnceItsHomeHasStayed) {
  ash_.silent = true;
  pass(seconds(16));
  EXPECT_THAT(ended(), ElementsAre(10));
  start(kServer0, 11);
  ash_.silent = false;
  pass(seconds(1));
  EXPECT_THAT(ended(), IsEmpty());
  EXPECT_THAT(held_by(ash_), IsEmpty());
  EXPECT_THAT(held_by(birch_), ElementsAre(20, 11));
  EXPECT_THAT(placement_.take_moves(), IsEmpty());
  pass(seconds(30));
  EXPECT_THAT(placement_.take_moves(), ElementsAre(kServer0));
}

TEST_F(Placing, ANodeWaitsWhileNoAgentAnswers) {
  ash_.silent = birch_.silent = birch_too_.silent = true;
  pass(seconds(16));
  start(kServer0, 11);
  birch_.silent = false;
  pass(seconds(6));
  EXPECT_THAT(held_by(birch_), ElementsAre(11));
}

TEST_F(Placing, WhenACutHealsANodeWaitsForItsHome) {
  ash_.silent = birch_.silent = birch_too_.silent = true;
  pass(seconds(16));
  start(kServer0, 11);
  birch_.silent = false;
  pass(seconds(3));
  ash_.silent = false;
  pass(seconds(1));
  EXPECT_THAT(held_by(ash_), ElementsAre(11));
}

TEST_F(Placing, AServerGoesOnlyWhereThereIsMemoryForIt) {
  placement_.weigh(kServer0, 2'000'000);
  birch_.report.memory = birch_too_.report.memory = 1'000'000;
  ash_.silent = true;
  pass(seconds(16));
  start(kServer0, 11);
  pass(seconds(10));
  EXPECT_THAT(placement_.take_events(), ElementsAre(HasSubstr("has memory for its 2.0 MB")));
  birch_too_.report.memory = 2'000'000;
  pass(seconds(1));
  EXPECT_THAT(held_by(birch_too_), ElementsAre(30, 11));
}

// Tasks in blocks, servers first. Returns each node's host, in that order.
std::vector<size_t> hosts_of_tasks(uint32_t servers, size_t replicas, uint32_t tasks,
                                   size_t on_a_host, bool roles_from_launcher) {
  Placement placement(
      tasks - servers, servers, {}, replicas,
      roles_from_launcher ? Placement::Homes::kFromLauncher : Placement::Homes::kFromUser);
  const auto node = [&](uint32_t task) {
    return task < servers ? NodeId{Role::kServer, task} : NodeId{Role::kWorker, task - servers};
  };
  const auto report = [&](uint32_t task) {
    return placement.handle({0, task + 1U, node(task)}, {std::to_string(task / on_a_host)});
  };
  for (uint32_t task = 0; task < tasks; ++task) report(task);
  for (uint32_t task = 0; task < tasks; ++task)
    placement.carry_out({ProcessAction::Kind::kStart, node(task), task});
  std::vector<size_t> hosts(tasks, SIZE_MAX);
  for (uint32_t task = 0; task < tasks; ++task) {
    const AgentPlan plan = report(task);
    EXPECT_TRUE(!roles_from_launcher || plan.processes.size() == 1) << "task " << task;
    for (const ProcessAssignment& each : plan.processes)
      hosts.at(each.incarnation) = task / on_a_host;
  }
  return hosts;
}

TEST(Replicas, LiveOnDifferentHosts) {
  struct Case {
    uint32_t shards, replicas, hosts, on_a_host;
  };
  for (const auto& [shards, replicas, count, on_a_host] :
       {Case{2, 2, 4, 2}, {1, 2, 2, 2}, {3, 2, 3, 4}, {2, 3, 4, 2}, {1, 3, 3, 4}, {4, 2, 2, 8}}) {
    for (const bool roles_from_launcher : {false, true}) {
      const std::vector<size_t> hosts = hosts_of_tasks(
          shards * replicas, replicas, count * on_a_host, on_a_host, roles_from_launcher);
      EXPECT_THAT(hosts, testing::Each(testing::Lt(count)));
      std::set<std::pair<size_t, size_t>> places;
      for (size_t rank = 0; rank < size_t{shards} * replicas; ++rank)
        places.emplace(rank / replicas, hosts[rank]);
      EXPECT_EQ(places.size(), shards * replicas) << testing::PrintToString(hosts);
    }
  }
}

TEST(Replicas, ShareTheOnlyHost) {
  EXPECT_THAT(hosts_of_tasks(2, 2, 3, 3, true), ElementsAre(0, 0, 0));
}

TEST_F(Placing, OurOwnPauseLosesNobody) {
  now_ += seconds(100);
  pass(seconds(1));
  EXPECT_THAT(ended(), IsEmpty());
}

TEST_F(Placing, ARivalIsRefusedAndItsSignalIgnored) {
  Agent& rival = come(kWorker0, "cedar");
  rival.report.signal = 15;
  pass(seconds(1));
  EXPECT_EQ(rival.plan.exit, 2);
  EXPECT_THAT(rival.plan.reason, HasSubstr("worker 0 was started twice: on birch"));
  EXPECT_THAT(held_by(birch_), ElementsAre(20));
  EXPECT_EQ(placement_.signal(), 0);
}

TEST_F(Placing, TheSuccessorOfAnAgentThatHasJustDiedIsNoRival) {
  birch_.silent = true;
  const Agent& successor = come(kWorker0, "cedar");
  pass(seconds(3));
  EXPECT_THAT(ended(), ElementsAre(20));
  start(kWorker0, 21);
  EXPECT_THAT(held_by(successor), ElementsAre(21));
}

TEST_F(Placing, ADismissalWaitsForThoseThatAnswer) {
  placement_.dismiss(143, "");
  birch_.silent = true;
  pass(Millis(100));
  EXPECT_EQ(ash_.plan.exit, 143);
  EXPECT_TRUE(placement_.has_agents());
  pass(seconds(3));
  EXPECT_FALSE(placement_.has_agents());
}

}  // namespace
}  // namespace oarlock
