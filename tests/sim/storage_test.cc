// Runs in an object store, with a failure at every request in turn.

#include <gtest/gtest.h>

#include <future>

#include "common/core/storage/lease.h"
#include "common/formats/checkpoint_series.h"
#include "launch/online/stream_log.h"
#include "launch/run/generations.h"
#include "tests/sim/faulty_storage.h"
#include "tests/support/helpers.h"

namespace oarlock::sim {
namespace {

const Path kRun = "sim://bucket/run";
constexpr size_t kShards = 3;
constexpr size_t kKeep = 2;

std::string part_text(uint64_t step, size_t shard) { return fmt::format("{} of {}", shard, step); }

void save(CheckpointSeries& series, uint64_t generation, uint64_t step) {
  Manifest manifest{.step = step};
  std::vector<PartName> parts;
  for (size_t shard = 0; shard < kShards; ++shard) {
    const Path file =
        CheckpointFolder(kRun).part(parts.emplace_back(PartName{generation, step, shard}));
    write_file(file, part_text(step, shard), Durability::kSurvivesPowerLoss);
    manifest.parts.push_back({part_text(step, shard).size()});
  }
  series.commit(step, manifest, kKeep, {}, parts);
}

// Returns the newest step, or 0.
uint64_t expect_whole_checkpoints() {
  const CheckpointFolder folder(kRun);
  const std::vector<uint64_t> steps = folder.steps();
  for (const uint64_t step : steps) {
    EXPECT_EQ(read_manifest(folder.finished(step)).step, step);
    for (size_t shard = 0; shard < kShards; ++shard)
      EXPECT_EQ(read_file(part_path(folder.finished(step), shard), 100), part_text(step, shard));
  }
  return steps.empty() ? 0 : steps[0];
}

TEST(ObjectStore, ACoordinatorThatDiesAtAnyRequestLeavesOnlyWholeCheckpoints) {
  constexpr uint64_t kSteps = 4;
  bool has_died = true;
  uint64_t requests = 1;
  for (; has_died; ++requests) {
    SCOPED_TRACE(requests);
    const auto storage = FaultyStorage::mount();
    storage->fail_after(requests);
    uint64_t committed = 0;
    try {
      for (CheckpointSeries series(kRun); committed < kSteps; ++committed)
        save(series, 0, committed + 1);
    } catch (const StoreUnreachable&) {
      EXPECT_TRUE(storage->is_down());
    }
    has_died = storage->is_down();
    storage->heal();
    uint64_t step = expect_whole_checkpoints();
    ASSERT_GE(step, committed);

    const CheckpointFolder folder(kRun);
    folder.remove_pending();
    folder.remove_parts();
    for (CheckpointSeries series(kRun); step <= kSteps;) save(series, 1, ++step);
    ASSERT_EQ(expect_whole_checkpoints(), kSteps + 1);
    ASSERT_EQ(list_folder(kRun, Storage::Depth::kAllFiles).size(), kKeep * (kShards + 1));
  }
  EXPECT_GT(requests, 50U);
}

TEST(ObjectStore, ACoordinatorThatIsReplacedDuringACommitRemovesNoCheckpoint) {
  for (int last_check = 0; last_check < 3; ++last_check) {
    FaultyStorage::mount();
    int checks_left = INT32_MAX;
    CheckpointSeries series(kRun, [&] {
      if (checks_left-- == 0) throw Error("replaced");
    });
    for (uint64_t step = 1; step <= kKeep; ++step) save(series, 0, step);
    checks_left = last_check;
    EXPECT_THROW(save(series, 0, kKeep + 1), Error);
    EXPECT_EQ(expect_whole_checkpoints(), last_check == 2 ? kKeep + 1 : kKeep);
    EXPECT_EQ(CheckpointFolder(kRun).steps().back(), 1U);
  }
}

TEST(ObjectStore, AManifestIsNeverReplaced) {
  FaultyStorage::mount();
  CheckpointSeries series(kRun);
  save(series, 0, 5);
  EXPECT_THROW(write_manifest(CheckpointFolder(kRun).finished(5), {.step = 6}), Error);
  EXPECT_EQ(expect_whole_checkpoints(), 5U);
}

TEST(ObjectStore, OneOfManyRacersGetsTheLeaseAndOneTheGeneration) {
  FaultyStorage::mount();
  std::vector<std::future<std::pair<std::unique_ptr<Lease>, bool>>> racers(6);
  for (auto& racer : racers) {
    racer = std::async(std::launch::async, [] {
      return std::pair(Lease::acquire(kRun / "lock"),
                       try_briefly([] { claim_generation(kRun, 0); }));
    });
  }
  for (const auto& racer : racers) racer.wait();
  size_t leases = 0;
  size_t generations = 0;
  for (auto& racer : racers) {
    const auto [lease, has_claimed] = racer.get();
    leases += lease ? 1 : 0;
    generations += has_claimed ? 1 : 0;
  }
  EXPECT_EQ(leases, 1U);
  EXPECT_EQ(generations, 1U);
  EXPECT_FALSE(Lease::is_held(kRun / "lock"));
}

TEST(ObjectStore, ALeaseThatIsNotRenewedLapsesAndItsHolderLearnsOfTheLoss) {
  const auto storage = FaultyStorage::mount();
  const std::unique_ptr<Lease> first = Lease::acquire(kRun / "lock");
  EXPECT_TRUE(Lease::is_held(kRun / "lock"));
  std::unique_ptr<Lease> second;
  while (!second) {  // A renewal may come in between.
    storage->age(Lease::kTerm + Millis(1));
    second = Lease::acquire(kRun / "lock");
  }
  while (!first->is_lost()) std::this_thread::sleep_for(Millis(10));
  EXPECT_FALSE(second->is_lost());
}

TEST(ObjectStore, OneWithoutConditionalWritesIsRefused) {
  FaultyStorage::mount()->ignore_conditions();
  EXPECT_THAT([] { Lease::acquire(kRun / "lock"); }, refuses("no conditional writes"));
  EXPECT_FALSE(path_exists(kRun));
}

// Returns how many entries the log has. Entry n must be of step n.
uint64_t read_through(StreamLogReader& reader) {
  uint64_t count = 0;
  while (const auto entry = reader.next()) EXPECT_EQ(std::get<StreamSegment>(*entry).step, count++);
  return count;
}

TEST(ObjectStore, AStreamsLogKeepsWhatWasSyncedThroughFailuresAndOverSeveralPieces) {
  const auto storage = FaultyStorage::mount();
  begin_stream_log(kRun, {});
  uint64_t synced = 0;
  for (uint64_t life = 1; !path_exists(kRun / "stream/log-000002.jsonl"); ++life) {
    StreamLogReader reader(kRun);
    uint64_t step = read_through(reader);
    ASSERT_GE(step, synced);
    StreamLogWriter writer(kRun, reader);
    storage->fail_after(life % 4 + 1);
    EXPECT_FALSE(try_briefly([&] {
      while (true) {
        writer.append(StreamSegment{step++, 1});
        if (step % 700 != 0) continue;
        writer.sync();
        synced = step;
      }
    }));
    storage->heal();
  }
}

TEST(ObjectStore, ACoordinatorThatWasPausedCannotAddToItsSuccessorsLog) {
  FaultyStorage::mount();
  begin_stream_log(kRun, {});
  const StreamLogReader empty(kRun);
  StreamLogWriter paused(kRun, empty);
  StreamLogWriter successor(kRun, empty);
  successor.append(StreamSegment{0, 1});
  successor.sync();
  paused.append(StreamSegment{7, 1});
  EXPECT_THROW(paused.sync(), Error);
  StreamLogReader reader(kRun);
  EXPECT_EQ(read_through(reader), 1U);
}

}  // namespace
}  // namespace oarlock::sim
