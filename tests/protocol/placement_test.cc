#include "launch/control/placement.h"

#include <gmock/gmock.h>

namespace oarlock {
namespace {

using std::chrono::seconds;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr NodeId kFirstServer{Role::kServer, 0};
constexpr NodeId kFirstWorker{Role::kWorker, 0};
constexpr NodeId kSecondWorker{Role::kWorker, 1};

// Each agent reports ten times a second, unless it is silent.
class Placing : public testing::Test {
 protected:
  struct Agent {
    NodeId home;
    AgentReport report;
    AgentOrders orders;
    bool silent = false;
  };

  Agent& come(const NodeId& home, const std::string& host) {
    return agents_[agents_.size() + 1] = {home, {host}};
  }

  void pass(Millis time) {
    for (const Millis end = now_ + time; now_ < end;) {
      placement_.tick(now_ += Millis(100));
      for (auto& [incarnation, agent] : agents_) {
        if (agent.silent || agent.orders.exit) continue;
        agent.orders = placement_.handle({0, incarnation, agent.home}, agent.report);
      }
    }
  }

  void start(const NodeId& node, uint64_t incarnation) {
    placement_.carry_out({ProcessOrder::Kind::kStart, node, incarnation});
    pass(Millis(100));
  }

  static std::vector<uint64_t> incarnations(const auto& processes) {
    std::vector<uint64_t> all(processes.size());
    for (size_t i = 0; i < all.size(); ++i) all[i] = processes[i].incarnation;
    return all;
  }
  static std::vector<uint64_t> held_by(const Agent& agent) {
    return incarnations(agent.orders.processes);
  }
  std::vector<uint64_t> ended() { return incarnations(placement_.take_endings()); }

  void SetUp() override {
    pass(Millis(100));
    start(kFirstServer, 10);
    start(kFirstWorker, 20);
    start(kSecondWorker, 30);
  }

  Placement placement_{2, 1, {.suspect = seconds(2), .heartbeat = seconds(15)}};
  std::map<uint64_t, Agent> agents_;
  Millis now_{0};
  Agent& ash_ = come(kFirstServer, "ash");
  Agent& birch_ = come(kFirstWorker, "birch");
  Agent& birch_too_ = come(kSecondWorker, "birch");
};

TEST_F(Placing, NodesStartAtHomeAndKnowWhoSharesTheirHost) {
  EXPECT_THAT(ash_.orders.processes, ElementsAre(Assignment{kFirstServer, 10, 0, 1}));
  EXPECT_THAT(birch_.orders.processes, ElementsAre(Assignment{kFirstWorker, 20, 0, 2}));
  EXPECT_THAT(birch_too_.orders.processes, ElementsAre(Assignment{kSecondWorker, 30, 1, 2}));
}

TEST_F(Placing, ARepeatedEndingCountsOnce) {
  birch_.report.endings = {{kFirstWorker, 20}};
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
  start(kFirstWorker, 21);
  EXPECT_THAT(held_by(ash_), ElementsAre(10, 21));

  birch_.silent = false;
  pass(Millis(100));
  EXPECT_THAT(ended(), ElementsAre(21));
  start(kFirstWorker, 22);
  EXPECT_THAT(held_by(ash_), ElementsAre(10));
  EXPECT_THAT(held_by(birch_), ElementsAre(22));
}

TEST_F(Placing, AMovedServerStays) {
  ash_.silent = true;
  pass(seconds(16));
  EXPECT_THAT(ended(), ElementsAre(10));
  start(kFirstServer, 11);
  ash_.silent = false;
  pass(seconds(1));
  EXPECT_THAT(ended(), IsEmpty());
  EXPECT_THAT(held_by(ash_), IsEmpty());
  EXPECT_THAT(held_by(birch_), ElementsAre(20, 11));
}

TEST_F(Placing, ANodeWaitsWhileNoAgentAnswers) {
  ash_.silent = birch_.silent = birch_too_.silent = true;
  pass(seconds(16));
  start(kFirstServer, 11);
  birch_.silent = false;
  pass(seconds(1));
  EXPECT_THAT(held_by(birch_), ElementsAre(11));
}

TEST_F(Placing, OurOwnPauseLosesNobody) {
  now_ += seconds(100);
  pass(seconds(1));
  EXPECT_THAT(ended(), IsEmpty());
}

TEST_F(Placing, ARivalIsRefusedAndItsSignalIgnored) {
  Agent& rival = come(kFirstWorker, "cedar");
  rival.report.signal = 15;
  pass(seconds(1));
  EXPECT_EQ(rival.orders.exit, 2);
  EXPECT_THAT(rival.orders.reason, HasSubstr("worker 0 was started twice: on birch"));
  EXPECT_THAT(held_by(birch_), ElementsAre(20));
  EXPECT_EQ(placement_.signal(), 0);
}

TEST_F(Placing, TheSuccessorOfAnAgentThatHasJustDiedIsNoRival) {
  birch_.silent = true;
  const Agent& successor = come(kFirstWorker, "cedar");
  pass(seconds(3));
  EXPECT_THAT(ended(), ElementsAre(20));
  start(kFirstWorker, 21);
  EXPECT_THAT(held_by(successor), ElementsAre(21));
}

TEST_F(Placing, ADismissalWaitsForThoseThatAnswer) {
  placement_.dismiss(143, "");
  birch_.silent = true;
  pass(Millis(100));
  EXPECT_EQ(ash_.orders.exit, 143);
  EXPECT_TRUE(placement_.has_agents());
  pass(seconds(3));
  EXPECT_FALSE(placement_.has_agents());
}

}  // namespace
}  // namespace oarlock
