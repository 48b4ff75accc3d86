// The files in tests/sim/transcripts show every message of a step, a failover and a resync, for
// people to read. After a change to the protocol, run this test with OARLOCK_UPDATE_TRANSCRIPTS=1
// and review the difference.

#include <gtest/gtest.h>

#include <cstdlib>

#include "common/core/file.h"
#include "tests/sim/job.h"

namespace oarlock::sim {
namespace {

constexpr std::string_view kLegend =
    "# The first column is simulated time in milliseconds. Heartbeats are left out.\n\n";

// A job of 2 slices on a network that loses nothing.
class Transcript : public testing::Test {
 protected:
  void start(size_t workers, size_t shards, size_t replicas) {
    job_.conditions = {.slice_time = 1, .disk_time = 20, .retry = Millis(5000)};
    job_.conditions.buckets = false;
    job_.conditions.in_order = true;
    for (uint64_t step = 0; step < model_.steps; ++step) {
      for (size_t slice = 0; slice < model_.slices; ++slice)
        job_.slow_slices.push_back({step, slice, Millis(100)});
    }
    job_.resume({.workers = workers,
                 .shards = shards,
                 .replicas = replicas,
                 .slices = model_.slices,
                 .steps = model_.steps,
                 .deadlines = {Millis(60'000), Millis(2000), Millis(15'000), Millis(600'000)}});
  }

  // Returns what the job printed meanwhile.
  std::string run_until(const std::function<bool()>& reached) {
    testing::internal::CaptureStdout();
    while (!reached() && !job_.coordinator().over()) world_.run_next();
    return testing::internal::GetCapturedStdout();
  }

  // Returns once a server has applied so many steps.
  std::string run_to(uint64_t step) {
    return run_until([&] { return job_.reached().contains(step); });
  }

  // Kills pserver 0 in the middle of step 2, and returns the rest of that step.
  std::string lose_a_replica() {
    start(1, 1, 2);
    run_to(2);
    const Millis soon = world_.now() + Millis(100);
    run_until([&] { return world_.now() >= soon; });
    job_.kill(*job_.living(Role::kServer).front());
    return run_to(3);
  }

  static void expect_file(const std::string& name, const std::string& title,
                          const std::string& events) {
    const Path path = Path(OARLOCK_TRANSCRIPTS) / name;
    const std::string text = title + std::string(kLegend) + events;
    if (std::getenv("OARLOCK_UPDATE_TRANSCRIPTS") != nullptr)
      write_file(path, text, Durability::kVisible);
    EXPECT_EQ(read_file(path, size_t{1} << 20), text);
  }

  World world_{1};
  Model model_{.slices = 2, .steps = 30};
  Tally tally_;
  Job job_{world_, model_, tally_, true};
};

TEST_F(Transcript, OfAStep) {
  start(2, 2, 1);
  const auto until_all_compute = [&](uint64_t step) {
    const auto computes = [&](const Process* worker) {
      return worker->heartbeat.progress.step >= step && worker->computing_for;
    };
    return run_until([&] { return std::ranges::all_of(job_.living(Role::kWorker), computes); });
  };
  until_all_compute(3);
  expect_file(
      "step.txt",
      "# Step 3 of a job with 2 workers and 2 shards, from its gradients to the next step's\n"
      "# parameters.\n",
      until_all_compute(4));
}

TEST_F(Transcript, OfAFailover) {
  expect_file(
      "failover.txt",
      "# One worker, and one shard with 2 replicas. pserver 0 is killed while the worker\n"
      "# computes step 2, and the step is completed without it. resync.txt goes on from here.\n",
      lose_a_replica());
}

TEST_F(Transcript, OfAResync) {
  lose_a_replica();
  expect_file(
      "resync.txt",
      "# After failover.txt. A new pserver 0 loads a snapshot of pserver 1, replays the steps\n"
      "# made since, and joins, while training goes on.\n",
      run_until([&] { return tally_["event: resynced"] > 0; }));
  EXPECT_EQ(tally_["event: resynced"], 1U);
}

}  // namespace
}  // namespace oarlock::sim
