// Admission, eviction and row-wise Adagrad, against a plain model of their rules.

#include <gtest/gtest.h>

#include <cmath>
#include <future>
#include <random>

#include "pserver/snapshot.h"
#include "pserver/store_io.h"
#include "tests/support/helpers.h"
#include "tests/support/tables.h"

namespace oarlock {
namespace {

using Occurrences = std::map<Id, uint32_t>;
struct Row {
  float value = 0;  // How many steps have trained it, or how often it has occurred.
  uint64_t date = 0;
  bool operator==(const Row&) const = default;
};
using Rows = std::map<Id, Row>;

struct Rules {
  void evict(Rows& from, uint64_t most, uint64_t step) const {
    std::map<size_t, std::set<std::pair<uint64_t, Id>>> partitions;
    for (const auto& [id, row] : from) partitions[partition_of(id)].emplace(row.date, id);
    for (const auto& [partition, oldest_first] : partitions) {
      size_t left = oldest_first.size();
      for (const auto& [date, id] : oldest_first) {
        const bool old = bounds.evict_after_steps > 0 && step - date >= bounds.evict_after_steps;
        if (old || (most > 0 && left > even_part(most, kPartitions, partition).size()))
          left -= from.erase(id);
      }
    }
  }

  void train(const Occurrences& ids, uint64_t step) {
    for (const auto& [id, count] : ids) {
      if (!rows.contains(id)) {
        waiting[id] = {waiting[id].value + static_cast<float>(count), step};
        if (waiting[id].value < static_cast<float>(bounds.min_count)) continue;
        waiting.erase(id);
      }
      rows[id] = {rows[id].value + 1, bounds.evicts() ? step : 0};
    }
    evict(rows, bounds.max_rows, step);
    evict(waiting, 4 * bounds.max_rows, step);
  }

  TableBounds bounds;
  Rows rows;
  Rows waiting;
};

Store make_store(const TableBounds& bounds, ThreadPool& pool, size_t shard = 0, size_t shards = 1) {
  return {{{.tables = {{"t", 3}}}, {}, {.lr = 1}, shard, shards, {bounds}}, pool};
}

void train(Store& store, const Occurrences& occurrences, uint64_t step) {
  std::vector<Id> ids;
  std::vector<uint32_t> counts;
  for (const auto& [id, count] : occurrences) {
    if (!store.ranges().partitions.contains(partition_of(id))) continue;
    ids.push_back(id);
    counts.push_back(count);
  }
  const std::vector<float> gradient(3 * ids.size(), -1);
  if (step % 2 == 1) store.read(std::vector{Array<Id>(ids)});
  store.apply({nullptr, {{ids, gradient.data()}}, {counts.data()}}, step, 1);
}

Rows rows_of(std::span<const Store> stores, size_t index) {
  Rows rows;
  for (const Store& store : stores) {
    if (index == store.all_tables().size()) continue;
    const Table& table = store.all_tables()[index];
    const auto listed = listed_rows(table);
    EXPECT_EQ(listed.size(), table.rows());
    for (const auto& [place, row] : listed)
      rows[place.second] = {row[0], table.shape().dated ? table.date(row) : 0};
  }
  return rows;
}

// They drift, and crowd a few partitions so that those hold more than the evictor lists at once.
// Many differ only in their high half.
Occurrences some_ids(std::mt19937_64& random, uint64_t step) {
  Occurrences ids;
  while (ids.size() < 150) {
    const Id id = (step * 600 + random() % (random() % 2 == 0 ? 30'000 : 200'000)) << 31;
    if (partition_of(id) % 200 == 1) ids[id] += 1 + random() % 2;
  }
  return ids;
}

const std::vector<TableBounds> kBounds = {
    {3}, {1, 1}, {1, 9}, {1, 0, 500}, {1, 0, 70'000}, {2, 12, 30'000}, {5, 0, 9000}};

TEST(Bounds, FollowTheirRulesThroughRestoresOnAnyLayout) {
  ThreadPool pool(1);
  for (const TableBounds& bounds : kBounds) {
    std::mt19937_64 random(1);
    Rules rules{bounds};
    std::vector<Store> stores;
    stores.push_back(make_store(bounds, pool));
    for (uint64_t step = 0; step < 45; ++step) {
      const Occurrences ids = some_ids(random, step);
      rules.train(ids, step);
      for (Store& store : stores) train(store, ids, step);
      ASSERT_TRUE(rows_of(stores, 0) == rules.rows) << "step " << step;
      ASSERT_TRUE(rows_of(stores, 1) == rules.waiting) << "step " << step;
      if (step % 15 != 14) continue;
      const TempFolder folder;
      Manifest manifest{.step = step + 1};
      for (const Store& store : stores) manifest.parts.push_back(save_store(store, folder.path()));
      write_manifest(folder.path(), manifest);
      const size_t shards = stores.size() % 4 + 2;
      stores.clear();
      for (size_t i = 0; i < shards; ++i) {
        restore_store(stores.emplace_back(make_store(bounds, pool, i, shards)),
                      Checkpoint(folder.path()));
      }
    }
    EXPECT_FALSE(rules.rows.empty());
  }
}

TEST(Bounds, ASnapshotHoldsItsStepWhileRowsComeAndGo) {
  ThreadPool pool(1);
  for (const TableBounds& bounds : kBounds) {
    std::mt19937_64 random(2);
    Rules rules{bounds};
    Store store = make_store(bounds, pool);
    uint64_t step = 0;
    const auto advance = [&] {
      const Occurrences ids = some_ids(random, step % 20);
      rules.train(ids, step);
      train(store, ids, step++);
    };
    for (size_t round = 0; round < 5; ++round) {
      const TempFolder folder;
      save_store(store, folder.path());
      const auto snapshot = store.snapshot();
      for (size_t i = 0; i < 4; ++i) advance();
      const Path file = folder.path() / "later";
      if (round % 2 == 0) {
        save_snapshot(*snapshot, file, advance);
      } else {
        auto writer = std::async(std::launch::async, [&] { save_snapshot(*snapshot, file, {}); });
        for (size_t i = 0; i < 4; ++i) advance();
        writer.get();
      }
      ASSERT_TRUE(read_file(file, SIZE_MAX) == read_file(part_path(folder.path(), 0), SIZE_MAX))
          << "round " << round;
      ASSERT_TRUE(rows_of({&store, 1}, 0) == rules.rows);
      ASSERT_TRUE(rows_of({&store, 1}, 1) == rules.waiting);
    }
  }
}

TEST(Bounds, EndlessNewIdsTakeNoMoreMemoryEvenDuringSaves) {
  ThreadPool pool(1);
  Store store = make_store({2, 0, 2048}, pool);
  std::unique_ptr<Snapshot> snapshot;
  size_t settled = 0;
  for (uint64_t step = 0; step < 200; ++step) {
    if (step % 3 == 0) {
      snapshot.reset();
      snapshot = store.snapshot();
    }
    Occurrences ids;
    for (Id id = step * 500; id < (step + 1) * 500; ++id) ids[id] = 1 + id % 2;
    train(store, ids, step);
    if (step == 100) settled = store.bytes();
  }
  EXPECT_EQ(store.tables()[0].rows(), 2048U);
  EXPECT_LE(store.bytes(), settled + settled / 50);
}

TEST(Bounds, AWaitingIdReadsAsZerosAndThenStartsFromItsInitialValues) {
  ThreadPool pool(1);
  Store store({{.tables = {{"t", 3, {.center = 5}}}}, {}, {.lr = 1}, 0, 1, {{2}}}, pool);
  const std::vector ids = {Array<Id>(std::vector<Id>{UINT64_MAX})};
  for (uint64_t step = 0; step < 2; ++step) {
    EXPECT_EQ(store.read(ids).rows[0][0], 0);
    train(store, {{UINT64_MAX, 1}}, step);
  }
  EXPECT_EQ(store.read(ids).rows[0][0], 6);
}

TEST(RowwiseAdagrad, KeepsOneSumForEachRow) {
  ThreadPool pool(1);
  const OptimizerOptions options{.type = OptimizerType::kAdagrad,
                                 .lr = 0.1,
                                 .weight_decay = 0.05,
                                 .epsilon = 0.01,
                                 .rowwise = true};
  for (const size_t dim : {1, 8, 19}) {
    Store store({{.tables = {{"t", dim, {.center = 1}}}}, {}, options}, pool);
    EXPECT_EQ(store.tables()[0].width(), dim + 1);
    const std::vector<Id> ids = {7};
    std::vector<double> weights(dim, 1);
    double squares = 0;
    for (size_t step = 0; step < 20; ++step) {
      std::vector<float> gradient(dim);
      std::vector<double> mean(dim);
      for (size_t i = 0; i < dim; ++i) {
        gradient[i] = std::sin(static_cast<float>(step * 31 + i));
        mean[i] = gradient[i] / 4.0 + 0.05 * weights[i];
        squares += mean[i] * mean[i] / static_cast<double>(dim);
      }
      store.apply({nullptr, {{ids, gradient.data()}}}, step, 0.25);
      for (size_t i = 0; i < dim; ++i) {
        weights[i] -= 0.1 * mean[i] / (std::sqrt(squares) + 0.01);
        ASSERT_NEAR(store.tables()[0].find(7)[i], weights[i], 1e-5);
      }
    }
  }
}

}  // namespace
}  // namespace oarlock
