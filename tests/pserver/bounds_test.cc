// Admission, eviction and row-wise Adagrad, against a plain model of their rules.

#include <gtest/gtest.h>

#include <cmath>
#include <future>
#include <random>

#include "pserver/store/snapshot.h"
#include "pserver/store/store_io.h"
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

using Ages = std::map<size_t, std::set<RowAge>>;  // By partition.

Ages ages_of(const Rows& rows) {
  Ages partitions;
  for (const auto& [id, row] : rows) partitions[partition_of(id)].insert({row.date, id});
  return partitions;
}

struct Rules {
  void expire(Rows& from, uint64_t step) const {
    std::erase_if(from, [&](const auto& entry) {
      return bounds.evict_after_steps > 0 && step - entry.second.date >= bounds.evict_after_steps;
    });
  }

  void keep_to_max_rows(std::map<size_t, size_t> added) {
    std::set<RowAge> candidates;
    for (const auto& [partition, ages] : ages_of(rows)) {
      if (added[partition] == 0 && bounds.max_rows >= 16 * kPartitions) continue;
      const auto count = static_cast<ptrdiff_t>(std::min(ages.size(), added[partition] + 1));
      candidates.insert(ages.begin(), std::next(ages.begin(), count));
    }
    for (auto row = candidates.begin(); rows.size() > bounds.max_rows; ++row) rows.erase(row->id);
    for (const auto& [partition, ages] : ages_of(waiting)) {
      const size_t share = even_part(bounds.most_waiting(), kPartitions, partition).size();
      size_t left = ages.size();
      for (auto row = ages.begin(); left > share; ++row) left -= waiting.erase(row->id);
    }
  }

  void train(const Occurrences& ids, uint64_t step) {
    std::map<size_t, size_t> added;
    for (const auto& [id, count] : ids) {
      if (!rows.contains(id)) {
        waiting[id] = {waiting[id].value + static_cast<float>(count), step};
        if (waiting[id].value < static_cast<float>(bounds.min_count)) continue;
        waiting.erase(id);
        ++added[partition_of(id)];
      }
      rows[id] = {rows[id].value + 1, bounds.evicts() ? step : 0};
    }
    expire(rows, step);
    expire(waiting, step);
    if (bounds.max_rows > 0) keep_to_max_rows(added);
  }

  TableBounds bounds;
  Rows rows;
  Rows waiting;
};

Store make_store(const TableBounds& bounds, ThreadPool& pool, size_t shard = 0, size_t shards = 1) {
  return {{{.tables = {{"t", 3}}}, {}, {.lr = 1}, shard, shards, {bounds}}, pool};
}

void train(std::span<Store> stores, const Occurrences& occurrences, uint64_t step) {
  std::map<uint64_t, std::pair<Id, uint32_t>> by_key;
  for (const auto& entry : occurrences) by_key[key_of(entry.first)] = entry;
  const std::vector<float> values(3 * occurrences.size(), -1);
  std::vector<std::vector<Id>> ids(stores.size());
  std::vector<std::vector<uint32_t>> counts(stores.size());
  const auto gradient = [&](size_t s) {
    return GradientView{nullptr, {{ids[s], values.data()}}, {counts[s].data()}};
  };
  std::vector<Prepared> all_prepared;
  for (size_t s = 0; s < stores.size(); ++s) {
    for (const auto& [key, entry] : by_key) {
      if (!stores[s].ranges().partitions.contains(partition_of_key(key))) continue;
      ids[s].push_back(entry.first);
      counts[s].push_back(entry.second);
    }
    if (step % 2 == 1) stores[s].read(std::vector{Array<Id>(ids[s])});
    all_prepared.push_back({.surpluses = stores[s].surpluses(gradient(s), step)});
  }
  const CommitDecision decision = decide_commit(all_prepared, 0);
  for (size_t s = 0; s < stores.size(); ++s)
    stores[s].apply(gradient(s), step, 1, decision.oldest_kept);
}

void train(Store& store, const Occurrences& occurrences, uint64_t step) {
  train({&store, 1}, occurrences, step);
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

const std::vector<TableBounds> kBounds = {{3},         {1, 1},       {1, 9},       {1, 0, 50},
                                          {1, 0, 900}, {1, 9, 1100}, {2, 12, 400}, {5, 0, 9000}};

std::vector<Store> restored(std::span<const Store> stores, uint64_t steps,
                            const TableBounds& bounds, ThreadPool& pool, size_t shards) {
  const TempFolder folder;
  Manifest manifest{.step = steps};
  for (const Store& store : stores) manifest.parts.push_back(save_store(store, folder.path()));
  write_manifest(folder.path(), manifest);
  std::vector<Store> result;
  for (size_t i = 0; i < shards; ++i) {
    restore_store(result.emplace_back(make_store(bounds, pool, i, shards)),
                  Checkpoint(folder.path()));
  }
  return result;
}

TEST(Bounds, ATableFillsToMaxRowsAndThenLosesOldRows) {
  ThreadPool pool(1);
  for (const uint64_t max_rows : {100, 2000, 20'000}) {
    const TableBounds bounds{1, 0, max_rows};
    Rules rules{bounds};
    std::vector<Store> stores;
    for (size_t i = 0; i < 3; ++i) stores.push_back(make_store(bounds, pool, i, 3));
    constexpr Id kPopular = 10;
    for (uint64_t step = 0, next = kPopular; step < 24; ++step) {
      Occurrences ids;
      for (Id id = 0; id < kPopular; ++id) ids[id] = 1;
      while (ids.size() < kPopular + max_rows / 16) ids[next++] = 1;
      rules.train(ids, step);
      train(stores, ids, step);
      ASSERT_EQ(rules.rows.size(), std::min(next, max_rows));
    }
    const Rows rows = rows_of(stores, 0);
    EXPECT_TRUE(rows == rules.rows);
    for (Id id = 0; id < kPopular; ++id) EXPECT_EQ(rows.at(id).value, 24);

    EXPECT_TRUE(rows_of(restored(stores, 24, bounds, pool, 2), 0) == rows);
    const Rows fewer = rows_of(restored(stores, 24, {1, 0, max_rows / 3}, pool, 1), 0);
    EXPECT_EQ(fewer.size(), max_rows / 3);
    EXPECT_TRUE(rows_of(restored(stores, 24, {1, 0, max_rows / 3}, pool, 5), 0) == fewer);
  }
}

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
      train(stores, ids, step);
      ASSERT_TRUE(rows_of(stores, 0) == rules.rows) << "step " << step;
      ASSERT_TRUE(rows_of(stores, 1) == rules.waiting) << "step " << step;
      if (step % 15 == 14) stores = restored(stores, step + 1, bounds, pool, stores.size() % 4 + 2);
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
    for (Id id = step * 2000; id < (step + 1) * 2000; ++id) ids[id] = 1 + id % 2;
    train(store, ids, step);
    if (step == 100) settled = store.bytes();
  }
  EXPECT_EQ(store.tables()[0].rows(), 2048U);
  EXPECT_LE(store.bytes(), settled + settled / 50);
}

TEST(Bounds, TheEarlierWeightsOfADelayCountAsMemory) {
  ThreadPool pool(1);
  StoreOptions options{.specs = {.dense = {{"w", {1024}}}}};
  const size_t usual = Store(options, pool).bytes();
  options.keeps_earlier = true;
  EXPECT_EQ(Store(options, pool).bytes(), usual + 1024 * sizeof(float));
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
