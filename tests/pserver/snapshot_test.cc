#include "pserver/store/snapshot.h"

#include <atomic>
#include <cmath>
#include <future>
#include <numeric>
#include <random>
#include <thread>

#include "pserver/store/store_io.h"
#include "tests/support/helpers.h"
#include "tests/support/tables.h"

namespace oarlock {
namespace {

const OptimizerOptions kAdagrad{.type = OptimizerType::kAdagrad};
const ParameterSpecs kMixedModel{
    3,
    {{"big", {250, 101}, {.spread = 1}}, {"small", {3}, {.spread = 1}}},
    {{"narrow", 1, {.spread = 1}}, {"odd", 7, {.spread = 1}}, {"wide", 40, {.spread = 1}}}};
// With kHeavyRows, its fifth is well above the budget's floor.
const ParameterSpecs kHeavyModel{.tables = {{"t", 256}}};
constexpr size_t kHeavyRows = 20'000;

struct Cancelled {};

struct Server {
  explicit Server(const ParameterSpecs& specs, size_t shard = 0, size_t shards = 1)
      : store({specs, kAdagrad, kAdagrad, shard, shards}, pool) {}

  // One step on the same ids in every table, as far as they are this shard's.
  void train(std::vector<Id> ids) {
    std::erase_if(ids,
                  [&](Id id) { return !store.ranges().partitions.contains(partition_of(id)); });
    size_t floats = store.ranges().floats.size();
    for (const Table& table : store.tables())
      floats = std::max(floats, ids.size() * table.spec().dim);
    while (values.size() < floats) values.push_back(static_cast<float>(values.size() % 251) - 99);
    // Apply takes a shorter way after a read of the same ids.
    if (step % 2 == 1) store.read(std::vector(store.tables().size(), Array<Id>(ids)));
    store.apply({values.data(), std::vector(store.tables().size(), SparseView{ids, values.data()})},
                step++, 1);
  }
  void train_range(Id first, Id end) {
    std::vector<Id> ids(end - first);
    std::iota(ids.begin(), ids.end(), first);
    train(ids);
  }
  void train_randomly(size_t count, Id below) {
    std::vector<Id> ids(count);
    for (Id& id : ids) id = random() % below;
    std::sort(ids.begin(), ids.end());
    ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
    train(ids);
  }
  void fill_budget() {
    for (Id id = 0; !store.must_wait(); id += 100) {
      ASSERT_LT(id, kHeavyRows);
      train_range(id, id + 100);
    }
  }

  std::string saved_now() const {
    const TempFolder other;
    save_store(store, other.path());
    return read_file(part_path(other.path(), store.options().shard), SIZE_MAX);
  }
  std::string saved(Snapshot& snapshot, const Poll& poll = {}) const {
    const FileSum sum = save_snapshot(snapshot, file, poll);
    EXPECT_EQ(sum, sum_of(MappedFile(file)));
    return read_file(file, SIZE_MAX);
  }

  ThreadPool pool{2};
  Store store;
  uint64_t step = 0;
  std::vector<float> values;
  std::mt19937_64 random{1};
  TempFolder folder;
  Path file = folder.path() / "part";
};

TEST(Snapshot, ListsTheRowsThatTheTableDoes) {
  for (const size_t shards : {1, 3, 200}) {
    Server server(kMixedModel, shards / 2, shards);
    server.train_randomly(20'000, UINT64_MAX);
    server.saved(*server.store.snapshot());
    const SafetensorsReader reader(server.file);
    std::vector<Id> ids;
    std::vector<float> rows;
    const Range& partitions = server.store.ranges().partitions;
    std::vector<uint64_t> starts(partitions.size() + 1);
    for (const auto& [place, row] : listed_rows(server.store.tables()[1])) {
      ids.push_back(place.second);
      rows.insert(rows.end(), row, row + 14);
      ++starts[place.first - partitions.first + 1];
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    EXPECT_TRUE(std::ranges::equal(reader.ids(table_ids_name("odd")), ids));
    EXPECT_TRUE(std::ranges::equal(reader.floats(table_rows_name("odd")), rows));
    EXPECT_TRUE(std::ranges::equal(reader.ids(table_starts_name("odd")), starts));
  }
}

// The early rounds start from tables so small that their first slabs move and their stripes grow.
TEST(Snapshot, HoldsItsStepWhileAnotherThreadTrains) {
  for (const size_t rows : {0, 5, 300, 30'000}) {
    Server server(kMixedModel, 1, 2);
    server.train_range(0, 2 * rows);
    for (size_t round = 1; round <= 3; ++round) {
      const std::string expected = server.saved_now();
      const auto snapshot = server.store.snapshot();
      std::atomic<bool> training = false;
      auto writer = std::async(std::launch::async, [&] {
        return server.saved(*snapshot, [&] { training.wait(false); });
      });
      do {
        training = true;
        training.notify_one();
        server.train_randomly(1000, round * (3 * rows + 3000));
      } while (writer.wait_for(std::chrono::seconds(0)) != std::future_status::ready);
      ASSERT_TRUE(writer.get() == expected) << rows << " rows, round " << round;
    }
  }
}

TEST(Snapshot, HoldsItsStepWhenTrainingRunsAtEveryPoll) {
  for (const size_t rows : {0, 5, 300, 30'000}) {
    Server server(kMixedModel);
    Server unsaved(kMixedModel);
    const auto train_both = [&] {
      for (Server* each : {&server, &unsaved}) each->train_randomly(400, 2 * rows + 400);
    };
    for (Server* each : {&server, &unsaved}) each->train_range(0, rows);
    const std::string expected = server.saved_now();
    EXPECT_TRUE(server.saved(*server.store.snapshot(), train_both) == expected) << rows;
    EXPECT_TRUE(server.saved_now() == unsaved.saved_now()) << rows;
  }
}

// All ids lie in one stripe, which is large enough for polls to fall inside both of its scans.
TEST(Snapshot, SurvivesAStripeGrowingWhileItIsListed) {
  std::vector<Id> ids;
  for (Id id = 0; ids.size() < 130'000; ++id) {
    if (partition_of(id) < kPartitions / 16) ids.push_back(id);
  }
  const auto later = ids.begin() + 80'000;
  for (const size_t when : {1, 2}) {
    Server server({.tables = {{"t", 1}}});
    server.train({ids.begin(), later});
    const std::string expected = server.saved_now();
    size_t polls = 0;
    const auto grow = [&] {
      if (++polls == when) server.train({later - 1000, ids.end()});
    };
    EXPECT_TRUE(server.saved(*server.store.snapshot(), grow) == expected) << when;
  }
}

TEST(Snapshot, IsNotChangedByAssignOrByAnotherSave) {
  Server server({1, {{"w", {3}}}, {{.name = "t", .dim = 2, .rows = 4}}});
  server.train({0, 2});
  const std::string before = server.saved_now();
  const auto snapshot = server.store.snapshot();
  server.store.assign("w", std::vector<float>(3, 7));
  server.store.assign("t", std::vector<float>(8, 7));
  EXPECT_TRUE(server.saved_now() != before);
  EXPECT_TRUE(server.saved(*snapshot) == before);
}

TEST(Snapshot, ComesOneAtATimeAndIsSavedOnce) {
  Server server(kMixedModel);
  const auto snapshot = server.store.snapshot();
  EXPECT_THROW(server.store.snapshot(), Error);
  server.saved(*snapshot);
  EXPECT_THROW(server.saved(*snapshot), Error);
  EXPECT_TRUE(std::filesystem::exists(server.file));
}

TEST(Snapshot, CancellingAtAnyPollLeavesNothing) {
  Server server(kMixedModel);
  server.train_range(0, 5000);
  bool while_checksumming = false;
  for (size_t when = 1;; ++when) {
    const auto snapshot = server.store.snapshot();
    server.train_randomly(100, 5000);
    size_t polls = 0;
    try {
      save_snapshot(*snapshot, server.file, [&] {
        if (++polls < when) return;
        while_checksumming = snapshot->released();
        throw Cancelled();
      });
      break;
    } catch (const Cancelled&) {
      ASSERT_TRUE(std::filesystem::is_empty(server.folder.path())) << when;
      ASSERT_EQ(snapshot->copied_bytes(), 0U);
    }
  }
  EXPECT_TRUE(while_checksumming);
}

TEST(Snapshot, TheWriterFreesCopiesAsItGoes) {
  Server server(kHeavyModel);
  server.train_range(0, kHeavyRows);
  const std::string expected = server.saved_now();
  const auto snapshot = server.store.snapshot();
  server.fill_budget();
  EXPECT_GT(snapshot->copied_bytes(), server.store.tables()[0].bytes() / 8);
  std::vector<size_t> held = {snapshot->copied_bytes()};
  const auto note = [&] {
    if (snapshot->copied_bytes() != held.back()) held.push_back(snapshot->copied_bytes());
  };
  EXPECT_TRUE(server.saved(*snapshot, note) == expected);
  EXPECT_TRUE(std::is_sorted(held.rbegin(), held.rend()));
  EXPECT_GT(held.size(), 10U);
  EXPECT_EQ(held.back(), 0U);
  EXPECT_FALSE(server.store.must_wait());
}

// The writer stands still until the budget is used up, like a very slow disk.
TEST(Snapshot, CopiesStayBoundedForSmallStepsAndForOneThatTouchesEverything) {
  for (const size_t per_step : {size_t{100}, kHeavyRows}) {
    Server server(kHeavyModel);
    server.train_range(0, kHeavyRows);
    const size_t bytes = server.store.tables()[0].bytes();
    const std::string expected = server.saved_now();
    const auto snapshot = server.store.snapshot();
    size_t most = 0;
    auto writer = std::async(std::launch::async, [&] {
      while (snapshot->copied_bytes() < bytes / 6) std::this_thread::yield();
      return server.saved(*snapshot, [&] { most = std::max(most, snapshot->copied_bytes()); });
    });
    for (Id id = 0; id < kHeavyRows; id += per_step) server.train_range(id, id + per_step);
    EXPECT_TRUE(writer.get() == expected);
    const size_t step_bytes = std::min(per_step * bytes / kHeavyRows, CopyBudget::kFloorBytes);
    EXPECT_LT(most, bytes / 6 + step_bytes + bytes / 50) << per_step;
  }
}

TEST(Snapshot, AWaitEndsWhenItIsDestroyedOrItsSaveFails) {
  Server server(kHeavyModel);
  server.train_range(0, kHeavyRows);
  for (const bool inside_step : {false, true}) {
    for (const bool destroy : {false, true}) {
      auto snapshot = server.store.snapshot();
      if (!inside_step) server.fill_budget();
      const size_t full =
          server.store.tables()[0].bytes() / 6 + (inside_step ? CopyBudget::kFloorBytes : 0);
      std::atomic<bool> applied = false;
      auto other = std::async(std::launch::async, [&] {
        while (snapshot->copied_bytes() < full) std::this_thread::yield();
        EXPECT_FALSE(applied);
        if (destroy) {
          snapshot.reset();
        } else {
          EXPECT_THROW(save_snapshot(*snapshot, server.file / "no" / "folder", {}), InputError);
        }
      });
      server.train_range(0, kHeavyRows);
      applied = true;
      other.get();
      EXPECT_FALSE(server.store.must_wait());
    }
  }
}

TEST(RestorePart, BringsBackEveryShard) {
  ParameterSpecs specs = kMixedModel;
  specs.dense.push_back({"several chunks", {900, 1001}, {.spread = 1}});
  for (size_t shard = 0; shard < 3; ++shard) {
    Server server(specs, shard, 3);
    server.train_range(0, 3000);
    const FileSum sum = save_snapshot(*server.store.snapshot(), server.file, {});
    Server restored(specs, shard, 3);
    restore_part(restored.store, server.file, sum);
    EXPECT_TRUE(restored.saved_now() == server.saved_now()) << shard;
  }
}

TEST(RestorePart, NamesAFileThatIsDamagedOrAnotherShards) {
  Server server(kMixedModel, 0, 2);
  server.train_range(0, 100);
  const std::string good = server.saved(*server.store.snapshot());
  const FileSum sum = sum_of(MappedFile(server.file));
  const auto restoring = [&](const ParameterSpecs& specs, size_t shard, size_t shards) {
    return [=, &server] {
      Server other(specs, shard, shards);
      restore_part(other.store, server.file, sum);
    };
  };
  const auto named = refuses(server.file.string());
  EXPECT_THAT(restoring({.tables = kMixedModel.tables}, 1, 2), named);
  EXPECT_THAT(restoring({.tables = kMixedModel.tables}, 0, 1), named);
  EXPECT_THAT(restoring({.dense = kMixedModel.dense}, 0, 1), named);
  for (const size_t at : {size_t{0}, size_t{20}, good.size() / 2, good.size() - 1}) {
    std::string bad = good;
    bad[at] ^= 1;
    server.folder.write("part", bad);
    EXPECT_THAT(restoring(kMixedModel, 0, 2), named) << "flipped byte " << at;
    server.folder.write("part", good.substr(0, at));
    EXPECT_THAT(restoring(kMixedModel, 0, 2), named) << "cut to " << at;
  }
  std::filesystem::remove(server.file);
  EXPECT_THAT(restoring(kMixedModel, 0, 2), named);
}

TEST(RestorePart, AndRestoreStorePollWhileVerifyingAndWhileFilling) {
  Server server(kMixedModel);
  server.train_range(0, 5000);
  const Path& folder = server.folder.path();
  const FileSum sum = save_store(server.store, folder);
  write_manifest(folder, {.parts = {sum}});
  for (const bool whole : {false, true}) {
    Store store = server.store.fresh();
    const auto restore = [&](const Poll& poll) {
      whole ? restore_store(store, Checkpoint(folder), true, poll)
            : restore_part(store, part_path(folder, 0), sum, poll);
    };
    const float initial = store.dense_plane(0)[0];
    EXPECT_THROW(restore([] { throw Cancelled(); }), Cancelled);
    EXPECT_EQ(store.dense_plane(0)[0], initial);
    const auto cancel_in_last_table = [&] {
      if (store.tables()[2].rows() > 0) throw Cancelled();
    };
    EXPECT_THROW(restore(cancel_in_last_table), Cancelled);
    EXPECT_LT(store.tables()[2].rows(), 5000U);
  }
}

}  // namespace
}  // namespace oarlock
