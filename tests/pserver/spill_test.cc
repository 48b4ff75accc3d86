// Stores that spill, against the same stores in memory.

#include <gtest/gtest.h>

#include <fstream>
#include <future>
#include <random>

#include "common/core/storage/storage.h"
#include "common/formats/delta.h"
#include "pserver/store/store_io.h"
#include "pserver/table/spill_index.h"
#include "tests/support/helpers.h"

namespace oarlock {
namespace {

constexpr size_t kWide = 16;
constexpr size_t kSpillMemory = 1 << 20;

// The first two tables are looked up by the same ids.
StoreOptions spill_options(const TableBounds& bounds, const Path& folder = {}) {
  const Initializer initial{.spread = 1};
  return {.specs = {.tables = {{"a", kWide, initial}, {"b", 1, initial}, {"c", 3, initial}}},
          .table_optimizer = {.type = OptimizerType::kAdam, .lr = 0.1},
          .bounds = {bounds, bounds, {}},
          .spill = {folder, kSpillMemory, {{0, 1}}}};
}

// Small ids come far more often than large ones.
std::vector<Array<Id>> ids_of_step(uint64_t step, uint64_t most) {
  std::mt19937_64 random(step);
  const auto draw = [&](size_t count) {
    std::map<uint64_t, Id> by_key;
    for (size_t i = 0; i < count; ++i) {
      const Id id = random() % (1 + random() % most);
      by_key[key_of(id)] = id;
    }
    std::vector<Id> ids;
    ids.reserve(by_key.size());
    for (const auto& [key, id] : by_key) ids.push_back(id);
    return Array(std::move(ids));
  };
  const Array<Id> shared = draw(600);
  return {shared, shared, draw(100)};
}

// The gradient is the rows that were read, so a wrong one has lasting effects.
void train_step(Store& store, uint64_t step, uint64_t most_ids = 20'000) {
  const std::vector<Array<Id>> ids = ids_of_step(step, most_ids);
  store.take_prefetched(step);
  const Params params = store.read(ids);
  // Hints may be missing, or wrong.
  if (step % 5 > 0) store.prefetch(step + 1, ids_of_step(step + step % 5 / 4 + 1, most_ids));
  const std::vector<uint32_t> counts(ids[0].size(), 1);
  GradientView gradient;
  for (size_t t = 0; t < ids.size(); ++t) {
    gradient.tables.push_back({ids[t], params.rows[t].data()});
    gradient.counts.push_back(store.counts_ids(t) ? counts.data() : nullptr);
  }
  const Prepared prepared{.surpluses = store.surpluses(gradient, step)};
  store.apply(gradient, step, 1, decide_commit({&prepared, 1}, 0).oldest_kept);
}

FileSum saved_sum(const Store& store) { return save_store(store, TempFolder().path()); }

Path spill_file_in(const TempFolder& folder) {
  return folder.path() / list_folder(folder.path(), Storage::Depth::kAllFiles).at(0).name;
}

class Spilling : public testing::TestWithParam<TableBounds> {};

TEST_P(Spilling, ChangesNoBitOfACheckpointOrADelta) {
  ThreadPool pool(2);
  const TempFolder folder;
  Store plain(spill_options(GetParam()), pool);
  Store spilling(spill_options(GetParam(), folder.path()), pool);
  plain.track_changes();
  spilling.track_changes();
  const auto changes = [](Store& store) {
    Delta delta = store.take_changes();
    for (size_t t = 0; t < delta.tables.size(); ++t)
      delta.tables[t].sort(store.tables()[t].spec().dim);
    return checksum_of(delta);
  };
  for (uint64_t step = 0; step < 120; ++step) {
    train_step(plain, step);
    train_step(spilling, step);
    ASSERT_LE(spilling.bytes(), kSpillMemory) << step;
    ASSERT_EQ(spilling.rows(0), plain.rows(0)) << step;
    if (step % 30 != 29) continue;
    ASSERT_EQ(changes(spilling), changes(plain)) << step;
    ASSERT_EQ(saved_sum(spilling), saved_sum(plain)) << step;
  }
  EXPECT_GT(spilling.spill_progress().rows, plain.rows(0) / 2);
  EXPECT_GT(spilling.spill_progress().miss_rate, 0.05);
}

TEST_P(Spilling, ASnapshotHoldsItsStepWhileRowsMoveAndCanBeRestoredToSpill) {
  ThreadPool pool(1);
  const TempFolder folder;
  const TempFolder saved;
  Store plain(spill_options(GetParam()), pool);
  Store spilling(spill_options(GetParam(), folder.path()), pool);
  for (uint64_t step = 0; step < 60; ++step) {
    train_step(plain, step);
    train_step(spilling, step);
  }
  auto saving = std::async(std::launch::async, [&, snapshot = spilling.snapshot()] {
    return save_snapshot(*snapshot, saved.path() / "part", [] { std::this_thread::yield(); });
  });
  for (uint64_t step = 60; step < 90; ++step) train_step(spilling, step);
  const FileSum sum = saving.get();
  ASSERT_EQ(sum, saved_sum(plain));

  Store restored(spill_options(GetParam(), folder.path()), pool);
  restore_part(restored, saved.path() / "part", sum);
  EXPECT_LE(restored.bytes(), kSpillMemory);
  for (uint64_t step = 60; step < 90; ++step) train_step(restored, step);
  EXPECT_EQ(saved_sum(restored), saved_sum(spilling));
}

INSTANTIATE_TEST_SUITE_P(Bounds, Spilling,
                         testing::Values(TableBounds{}, TableBounds{.min_count = 2},
                                         TableBounds{.evict_after_steps = 40},
                                         TableBounds{.max_rows = 9000}, TableBounds{2, 50, 8000}));

TEST(Spill, ReusesItsFileAndRemovesIt) {
  ThreadPool pool(1);
  const TempFolder folder;
  {
    Store store(spill_options({}, folder.path()), pool);
    for (uint64_t step = 0; step < 500; ++step) train_step(store, step);
    size_t bytes = 0;
    for (const Table& table : store.tables()) {
      const size_t t = &table - store.tables().data();
      bytes += (store.rows(t) - table.rows()) * table.width() * sizeof(float);
    }
    EXPECT_LT(store.spill_progress().disk_bytes, 2 * bytes);
  }
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(Spill, DamageIsFoundByAStepAndByACheckpoint) {
  for (const bool truncates : {false, true}) {
    ThreadPool pool(1);
    const TempFolder folder;
    Store store(spill_options({}, folder.path()), pool);
    for (uint64_t step = 0; step < 61; ++step) train_step(store, step);
    const Path path = spill_file_in(folder);
    const uint64_t size = std::filesystem::file_size(path);
    if (truncates) {
      std::filesystem::resize_file(path, size / 2);
    } else {
      std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
      for (std::streamoff at = 100; at < static_cast<std::streamoff>(size); at += 5000) {
        const int byte = file.seekg(at).get();
        file.seekp(at).put(static_cast<char>(byte ^ 1));
      }
    }
    const auto names_file = testing::ThrowsMessage<Error>(testing::HasSubstr(path.string()));
    EXPECT_THAT([&] { saved_sum(store); }, names_file);
    EXPECT_THAT(
        [&] {
          for (uint64_t step = 61; step < 100; ++step) train_step(store, step);
        },
        names_file);
  }
}

TEST(SpillIndex, AgreesWithAMapInAtMostFifteenBytesForAnId) {
  std::mt19937_64 random(1);
  SpillIndex index(0);
  std::map<Id, uint32_t> expected;
  for (uint32_t i = 0; i < 200'000; ++i) {
    const Id id = i % 1000 == 0 ? ~Id{0} - i % 3 : random() % 150'000 << (i % 2 * 40);
    const std::optional<size_t> place = index.find(id);
    ASSERT_EQ(place.has_value(), expected.contains(id));
    if (!place) {
      index.insert(id, expected[id] = i);
      continue;
    }
    ASSERT_EQ(index.slot(*place), expected[id]);
    index.erase(*place);
    expected.erase(id);
  }
  std::map<Id, uint32_t> listed;
  index.for_each([&](Id id, size_t place) { listed[id] = index.slot(place); });
  EXPECT_EQ(listed, expected);
  EXPECT_LE(index.bytes(), 15 * expected.size());
}

}  // namespace
}  // namespace oarlock
