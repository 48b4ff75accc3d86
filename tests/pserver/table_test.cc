#include "pserver/table/table.h"

#include <gmock/gmock.h>
#include <malloc.h>

#include <fstream>
#include <map>
#include <random>

#include "pserver/store/store_io.h"
#include "tests/support/helpers.h"
#include "tests/support/tables.h"

namespace oarlock {
namespace {

// Widths that take every branch of the row copy; the last one fills several slabs.
TEST(Table, AgreesWithAMapThroughGrowth) {
  for (const size_t dim : {1, 15, 300}) {
    const TableSpec spec{"t", dim, {.spread = 1}};
    const Range partitions = dim == 1 ? Range{0, kPartitions} : Range{341, 683};
    Table table(spec, 7, {.planes = 2}, partitions);
    std::map<Id, float> added;  // To each row's first weight and last state.
    std::mt19937_64 random(1);
    const auto some_ids = [&](size_t count) {
      std::vector<Id> ids;
      while (ids.size() < count) {
        const Id id = random() & 0x8000'001f'0000'007f;  // Many differ only in their high half.
        if (partitions.contains(partition_of(id))) ids.push_back(id);
      }
      return ids;
    };
    const auto expected_row = [&](Id id) {
      std::vector<float> row(dim);
      InitialValues(7, "t", spec.initializer).row(id, row);
      if (added.contains(id)) row[0] = added[id];
      return row;
    };
    Buffer<float*> rows;
    for (size_t count = 0; count < 5000; count = 2 * count + 1) {
      std::vector<Id> ids = some_ids(count);
      table.find_or_create(ids, rows);
      for (size_t i = 0; i < count; ++i) {
        ASSERT_EQ(rows[i][2 * dim - 1], added[ids[i]]);
        rows[i][0] = rows[i][2 * dim - 1] = ++added[ids[i]];
      }
      ids = some_ids(count / 4);
      std::vector<float> got(ids.size() * dim);
      table.read(ids, got.data());
      for (size_t i = 0; i < ids.size(); ++i) {
        ASSERT_EQ(std::vector(&got[i * dim], &got[i * dim] + dim), expected_row(ids[i]));
      }
      ASSERT_EQ(table.rows(), added.size());
    }

    std::map<Id, float> listed;
    for (const auto& [place, row] : listed_rows(table)) listed[place.second] = row[0];
    EXPECT_TRUE(listed == added);
  }
}

TEST(Store, PullsCreateNothingAndAHeldReplySeesNoUpdate) {
  ThreadPool pool(1);
  Store store({{1, {{"w", {1}, {.center = 3}}}, {{"t", 1, {.center = 5}}}}, {.lr = 1}, {.lr = 1}},
              pool);
  const std::vector<Array<Id>> ids = {Array<Id>(std::vector<Id>{9})};
  const Params held = store.read(ids);
  EXPECT_EQ(store.tables()[0].rows(), 0U);

  const std::vector<float> ones(kAlignedFloats, 1);
  store.apply({ones.data(), {{ids[0], ones.data()}}}, 0, 1);
  const Params fresh = store.read(ids);
  EXPECT_EQ(std::pair(held.dense[0], held.rows[0][0]), std::pair(3.0F, 5.0F));
  EXPECT_EQ(std::pair(fresh.dense[0], fresh.rows[0][0]), std::pair(2.0F, 4.0F));
}

size_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  size_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

// Through growth and a save.
void expect_peak_per_row(size_t dim, OptimizerType type, size_t rows, size_t bound) {
#ifdef OARLOCK_SANITIZED
  GTEST_SKIP() << "sanitizers keep memory of their own";
#endif
  malloc_trim(0);
  if (!(std::ofstream("/proc/self/clear_refs") << "5" << std::flush) &&
      peak_resident_bytes() > (size_t{32} << 20)) {
    GTEST_SKIP() << "an earlier test's peak cannot be reset here";
  }
  const size_t before = peak_resident_bytes();
  ThreadPool pool(1);
  Store store({.specs = {.tables = {{"t", dim}}}, .table_optimizer = {.type = type}}, pool);
  std::vector<Id> ids(10'000);
  const std::vector<float> gradient(ids.size() * dim, 1);
  for (Id next = 0; next < rows;) {
    for (Id& id : ids) id = next++;
    store.apply({nullptr, {{ids, gradient.data()}}}, 0, 1);
  }
  save_store(store, TempFolder().path());
  const size_t per_row = (peak_resident_bytes() - before) / rows;
  EXPECT_LE(per_row, bound);
  EXPECT_GE(per_row, sizeof(float) * dim + sizeof(Id)) << "the measurement is broken";
}

TEST(TableMemory, AtWidthOne) { expect_peak_per_row(1, OptimizerType::kSgd, 4'000'000, 40); }

TEST(TableMemory, AtWidth16WithAdagrad) {
  expect_peak_per_row(16, OptimizerType::kAdagrad, 3'000'000, 160);
}

}  // namespace
}  // namespace oarlock
