#include "tests/sim/simulation.h"

#include <gtest/gtest.h>

namespace oarlock::sim {
namespace {

constexpr uint64_t kSchedulesInAPart = 600;

class Simulation : public testing::TestWithParam<uint64_t> {};

TEST_P(Simulation, EveryScheduleEndsWithTheSerialRunsBits) {
  Tally tally;
  for (uint64_t i = 0; i < kSchedulesInAPart; ++i) {
    const uint64_t seed = GetParam() * kSchedulesInAPart + i;
    ASSERT_NO_THROW(simulate(seed, tally)) << "replay it with: build/bin/simulate " << seed;
  }
  // The schedules must keep reaching the paths that they are for.
  for (const char* what : {"asynchronous schedules",
                           "full disks",
                           "outages of the store",
                           "turns with spilled rows",
                           "deltas",
                           "deltas that remove rows",
                           "long waits for rows",
                           "holds for a resync",
                           "new generations",
                           "event: differs",
                           "event: joined",
                           "event: holds steps up",
                           "schedules with a delay",
                           "pulls of earlier parameters",
                           "event: resynced",
                           "event: sent no heartbeat",
                           "event: with its replica",
                           "event: cannot be reached",
                           "last steps saved without the workers",
                           "stalls",
                           "stops",
                           "commands obeyed",
                           "changes of rates",
                           "lockstep jobs that failed",
                           "event: all scripts again",
                           "schedules of declared scripts",
                           "scripts that left their loop",
                           "torn checkpoints passed over"}) {
    EXPECT_GT(tally[what], 0U) << what;
  }
}

INSTANTIATE_TEST_SUITE_P(Parts, Simulation, testing::Range<uint64_t>(0, 4));

TEST(Simulator, AScriptDiesWhenOnlySomeShardsHaveItsDecision) {
  Tally tally;
  EXPECT_NO_THROW(simulate(10488, tally));
  EXPECT_EQ(tally["lockstep jobs that failed"], 1U);
}

TEST(Simulator, AServerDiesAsScriptsThatSaveByThemselvesEnd) {
  Tally tally;
  EXPECT_NO_THROW(simulate(16424, tally));
}

TEST(Simulator, AServerHangsOnceASignalledJobHasSavedItsFinalStep) {
  Tally tally;
  EXPECT_NO_THROW(simulate(709396, tally));
  EXPECT_EQ(tally["event: stuck"], 0U);
}

TEST(Simulator, TheLastLinkIsCutJustAsAReplicaThatIsAheadIsDropped) {
  Tally tally;
  EXPECT_NO_THROW(simulate(958818, tally));
  EXPECT_EQ(tally["event: cannot be reached"], 1U);
  EXPECT_EQ(tally["stalls"], 1U);
}

TEST(Simulator, ALargeJobEndsWithTheSerialRunsBitsAndSendsFewPlans) {
  Tally tally;
  simulate_large(500, 50, 1, tally);
  EXPECT_EQ(tally["new generations"], 1U);
  // A broadcast for each server that comes would by itself be 50 plans for each node.
  EXPECT_LT(tally["sent: Plan"], 25 * 550U);
  EXPECT_GT(tally["sent: HeartbeatAck"], tally["sent: Plan"]);
}

TEST(Simulator, ALargeJobResyncsAReplica) {
  Tally tally;
  simulate_large(200, 10, 2, tally);
  EXPECT_EQ(tally["new generations"], 0U);
  EXPECT_EQ(tally["event: resynced"], 1U);
}

TEST(Simulator, ASeedGivesTheSameEventsEachTime) {
  const auto trace = [](uint64_t seed) {
    Tally tally;
    testing::internal::CaptureStdout();
    simulate(seed, tally, true);
    return testing::internal::GetCapturedStdout();
  };
  EXPECT_EQ(trace(7), trace(7));
  EXPECT_NE(trace(7), trace(9));
}

}  // namespace
}  // namespace oarlock::sim
