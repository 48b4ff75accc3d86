#include "worker/data/sample_order.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <vector>

namespace oarlock {
namespace {

using Numbers = std::vector<uint64_t>;

// Asks for each batch in chunks of `chunk` rows.
Numbers epoch_of(const SampleOrder& order, uint64_t epoch, size_t chunk = SIZE_MAX) {
  Numbers rows;
  for (uint64_t i = 0; i < order.steps_per_epoch(); ++i) {
    const uint64_t step = epoch * order.steps_per_epoch() + i;
    for (size_t first = 0; first < order.batch_rows(step);) {
      const size_t count = std::min(chunk, order.batch_rows(step) - first);
      rows.resize(rows.size() + count);
      order.rows_of(step, first, count, &rows[rows.size() - count]);
      first += count;
    }
  }
  return rows;
}

TEST(SampleOrder, UsesEachRowOnceHoweverBatchesAreCut) {
  EXPECT_TRUE(rc::check([] {
    const auto count = *rc::gen::inRange<uint64_t>(1, 3000);
    const auto batch = *rc::gen::inRange<size_t>(1, 200);
    const auto buffer = *rc::gen::inRange<size_t>(0, 400);
    const auto epoch = *rc::gen::inRange<uint64_t>(0, uint64_t{1} << 36);
    const SampleOrder order(count, batch, *rc::gen::arbitrary<uint64_t>(), buffer,
                            *rc::gen::arbitrary<bool>());
    Numbers rows = epoch_of(order, epoch);
    RC_ASSERT(epoch_of(order, epoch, 7) == rows);
    Numbers all(count);
    std::iota(all.begin(), all.end(), 0);
    std::sort(rows.begin(), rows.end());
    RC_ASSERT(rows == all);
  }));
}

TEST(SampleOrder, KeepsFileOrderWithoutABuffer) {
  for (const size_t buffer : {0, 1}) {
    const SampleOrder order(5, 2, 1, buffer);
    EXPECT_EQ(order.steps_per_epoch(), 3);
    EXPECT_EQ(order.batch_rows(5), 1);
    EXPECT_THAT(epoch_of(order, 1), testing::ElementsAre(0, 1, 2, 3, 4));
  }
}

TEST(SampleOrder, EveryOrderOfASmallSetIsAsLikely) {
  const SampleOrder order(4, 4, 1, 100);
  std::map<Numbers, int> counts;
  for (uint64_t epoch = 0; epoch < 24'000; ++epoch) ++counts[epoch_of(order, epoch)];
  EXPECT_EQ(counts.size(), 24);
  for (const auto& [rows, count] : counts) EXPECT_NEAR(count, 1000, 130);
}

TEST(SampleOrder, SeedsGiveDifferentOrders) {
  EXPECT_NE(epoch_of(SampleOrder(100, 10, 1, 50), 0), epoch_of(SampleOrder(100, 10, 2, 50), 0));
}

TEST(SampleOrder, SortedDataGivesBalancedBatches) {
  for (const size_t buffer : {4096, 200'000}) {
    const Numbers rows = epoch_of(SampleOrder(100'000, 1000, 1, buffer), 0);
    for (auto batch = rows.begin(); batch != rows.end(); batch += 1000) {
      EXPECT_NEAR(std::count_if(batch, batch + 1000, [](uint64_t row) { return row < 50'000; }),
                  500, 80);
    }
  }
}

TEST(SampleOrder, DataSortedIntoManyClassesGivesMixedBatchesAtAnySize) {
  constexpr uint64_t kClasses = 1000;
  for (const uint64_t count : {uint64_t{600'000}, uint64_t{50'000'000}, uint64_t{1} << 40}) {
    const SampleOrder order(count, 256, 1, kDefaultShuffleBuffer);
    Numbers rows(256);
    std::set<uint64_t> all;
    for (uint64_t step = 1000; step < 1040; ++step) {
      order.rows_of(step, 0, rows.size(), rows.data());
      std::set<uint64_t> classes;
      for (const uint64_t row : rows) classes.insert(row * kClasses / count);
      EXPECT_GT(classes.size(), 205);  // A full shuffle has 226, give or take 5.
      all.merge(classes);
    }
    EXPECT_GT(all.size(), kClasses - 3);
  }
}

TEST(SampleOrder, AWindowTakesWholeBlocksAndTheNextGoesOnFromThem) {
  const SampleOrder order(uint64_t{1} << 40, 4096, 1, 4096);
  const auto blocks_of = [&](uint64_t step, uint64_t shift) {
    Numbers rows(4096);
    order.rows_of(step, 0, rows.size(), rows.data());
    std::set<uint64_t> blocks;
    for (const uint64_t row : rows) blocks.insert(row / kShuffleBlockRows + shift);
    return blocks;
  };
  EXPECT_EQ(blocks_of(7, 0).size(), 4096 / kShuffleBlockRows);
  EXPECT_EQ(blocks_of(7, 1), blocks_of(8, 0));
}

}  // namespace
}  // namespace oarlock
