#include "pserver/shard/shard.h"

#include <gtest/gtest.h>

#include <cmath>

#include "pserver/shard/async_shard.h"
#include "worker/node/client.h"

namespace oarlock {
namespace {

// The first of two shards, with four slices. It owns "w", which starts at 0 and has a rate of 1.
class FirstShard : public testing::Test {
 protected:
  static Push push(const Range& slice_range, float gradient = 1, uint64_t step = 0) {
    return {step,
            slice_range,
            {.count = static_cast<double>(slice_range.size())},
            Array<float>(std::vector<float>(kAlignedFloats, gradient)),
            {{}}};
  }
  static Pull pull(uint64_t step, std::optional<CommitDecision> previous = CommitDecision()) {
    return {step, 1, std::move(previous), {{}}};
  }

  Outbox send(Message message, uint32_t worker = 0) {
    Outbox outbox;
    shard_.handle({Role::kWorker, worker}, std::move(message), outbox);
    return outbox;
  }
  template <typename Reply>
  Reply ask(Message message) {
    return std::get<Reply>(send(std::move(message)).at(0).message);
  }

  ThreadPool pool_{1};
  Store store_{{{1, {{"w", {1}}, {"v", {1}}}, {{"t", 1}}}, {.lr = 1}, {.lr = 1}, 0, 2}, pool_};
  Shard shard_{{.slices = 4, .save_periods = {3}}, store_, pool_};
};

TEST_F(FirstShard, ALargerRunReplacesThoseItContains) {
  EXPECT_TRUE(send(push({1, 2}, 100), 1).empty());
  EXPECT_TRUE(send(push({0, 2}, 8)).empty());
  EXPECT_TRUE(send(push({0, 1}, 100)).empty());
  EXPECT_TRUE(send(push({3, 4}, 3)).empty());
  EXPECT_EQ(describe(shard_.progress()), "waiting for slice 2 of step 1");
  EXPECT_EQ(send(push({2, 3}, 1), 2).size(), 3U);
  EXPECT_EQ(ask<Params>(pull(1)).dense[0], -3);
}

TEST_F(FirstShard, APushCountsOnlyWithAllOfItsChunks) {
  const Push whole = push({0, 4}, 8);
  Push rest = whole;
  rest.dense = whole.dense.slice(0, 0);
  const auto bucket = [&](size_t first, size_t end) {
    return GradientBucket{0, whole.slice_range, first, whole.dense.slice(first, end - first)};
  };
  send(bucket(0, 5));  // Out of order.
  send(bucket(5, kAlignedFloats));
  EXPECT_TRUE(send(rest).empty());
  send(bucket(0, 5), 1);  // Another worker's.
  EXPECT_TRUE(send(rest).empty());
  send(bucket(0, 5));
  ask<Prepared>(rest);
  EXPECT_EQ(ask<Params>(pull(1)).dense[0], -2);
}

TEST_F(FirstShard, AWorkerRepeatsOnlyWhatAProbeShowsToBeLost) {
  Client client({.specs = store_.options().specs, .slices = 4});
  const Replica full{Replica::State::kInSync};
  client.follow({.version = 1, .servers = {full, full}, .started = true, .slices = {0, 2}});
  const NodeId shard{Role::kServer, 0};
  Outbox sent;
  client.give_ids({{}}, sent);
  for (const Outgoing& pull : std::exchange(sent, {})) {
    Params params = ask<Params>(pull.message);  // Two shards of one size.
    client.handle(pull.to, std::move(params), sent);
  }
  Push whole = push({0, 2});
  whole.dense = Array<float>(std::vector<float>(2 * kAlignedFloats));
  client.give_gradient({whole}, sent);
  const auto repeats_at = [&](int seconds) {
    Outbox probes;
    Outbox repeats;
    for (const int time : {seconds - 2, seconds - 1, seconds})
      client.tick(Millis(1000 * time), probes);
    for (const Outgoing& probe : probes) {
      if (probe.to == shard) client.handle(shard, ask<Probe>(probe.message), repeats);
    }
    return repeats;
  };
  const Outbox repeats = repeats_at(10);
  ASSERT_EQ(repeats.size(), 1U);
  send(repeats[0].message);
  EXPECT_TRUE(repeats_at(20).empty());
}

TEST_F(FirstShard, InAsynchronousModeAppliesEachSliceOnceAndRefusesANan) {
  AsyncShard shard({.slices = 2}, store_, pool_);
  Outbox outbox;
  for (const Push& each : {push({1, 2}, 1, 3), push({0, 1}, NAN), push({1, 2}, 1, 3),
                           push({1, 2}, 2), push({0, 1}, 4), push({0, 1}, 100), push({0, 2})}) {
    shard.handle({Role::kWorker, 0}, each, outbox);
  }
  EXPECT_EQ(outbox.size(), 5U);
  EXPECT_EQ(shard.progress().server.dropped_messages, 2U);
  EXPECT_EQ(shard.step(), 1U);
  EXPECT_EQ(store_.dense_plane(0)[0], -7);
}

TEST_F(FirstShard, AppliesOnlyOnADecisionAndOnlyOnce) {
  const auto prepared = ask<Prepared>(push({0, 4}, 8));
  EXPECT_EQ(ask<Prepared>(push({0, 4}, NAN)), prepared);
  const Outbox again = send(pull(0));
  ASSERT_EQ(again.size(), 2U);
  EXPECT_EQ(std::get<Prepared>(again[0].message), prepared);
  EXPECT_EQ(std::get<Params>(again[1].message).dense[0], 0);
  EXPECT_TRUE(send(pull(1, std::nullopt)).empty());

  const CommitDecision half{.clip = 0.5};
  EXPECT_EQ(ask<Params>(pull(1, half)).dense[0], -1);
  EXPECT_EQ(ask<Params>(pull(1, half)).dense[0], -1);
  EXPECT_EQ(ask<StaleStep>(pull(0)), (StaleStep{1, half}));
  EXPECT_EQ(ask<StaleStep>(push({0, 4})), (StaleStep{1, half}));
}

TEST_F(FirstShard, AStepWithoutSamplesChangesNothing) {
  Push empty = push({0, 4}, 0);
  empty.totals = {};
  EXPECT_TRUE(ask<Prepared>(empty).finite);
  EXPECT_EQ(ask<Params>(pull(1)).dense[0], 0);
}

TEST_F(FirstShard, NoticesANanInTheLossOrInARow) {
  Push bad = push({0, 4});
  bad.totals.loss = NAN;
  EXPECT_FALSE(ask<Prepared>(bad).finite);
  send(pull(1));
  bad = push({0, 4}, 1, 1);
  bad.tables[0] = {Array<Id>(std::vector<Id>{0}), Array<float>(std::vector<float>{NAN})};
  EXPECT_FALSE(ask<Prepared>(bad).finite);
}

TEST_F(FirstShard, SavesByPeriodAndOnceForARequest) {
  shard_.follow({.version = 2, .save_after = 0});
  shard_.follow({.version = 1, .directive = Directive::kStop});
  std::vector<uint64_t> saved;
  for (uint64_t step = 0; step < 7; ++step) {
    const auto prepared = ask<Prepared>(push({0, 4}, 1, step));
    send(pull(step + 1, decide_commit({&prepared, 1}, 0)));
    if (shard_.wants_save()) saved.push_back(shard_.progress().step);
    Outbox outbox;
    if (shard_.wants_save()) shard_.saved(outbox);
  }
  EXPECT_EQ(saved, (std::vector<uint64_t>{1, 3, 6}));
}

TEST_F(FirstShard, DropsAndCountsWhatDoesNotFit) {
  const Id other = 0x9e3779b97f4a7c15;  // In the second half of the partitions; 0 and 1 are not.
  std::vector<Message> bad = {Plan(),       Prepared(),        pull(1),      pull(2),
                              Pull(),       push({1, 3}),      push({0, 8}), push({2, 2}),
                              push({3, 1}), push({0, 4}, 1, 1)};
  const auto bad_push = [&]() -> Push& { return std::get<Push>(bad.emplace_back(push({0, 4}))); };
  bad_push().dense = {};
  bad_push().tables.clear();
  bad_push().totals.count = -1;
  bad_push().totals.count = NAN;
  bad_push().tables[0].ids = Array<Id>(std::vector<Id>{0});
  for (const std::vector<Id>& ids : {std::vector<Id>{other}, {0, other}, {0, 0}, {1, 0}}) {
    bad_push().tables[0] = {Array<Id>(ids), Array<float>(std::vector<float>(ids.size()))};
    bad.emplace_back(Pull{.ids = {Array<Id>(ids)}});
  }
  for (size_t i = 0; i < bad.size(); ++i) {
    EXPECT_TRUE(send(bad[i]).empty()) << i;
    ASSERT_EQ(shard_.progress().server.dropped_messages, i + 1);
  }

  ask<Prepared>(push({0, 4}, 4));
  for (const double clip : {-1.0, 2.0, std::nan("")}) {
    EXPECT_TRUE(send(pull(1, CommitDecision{.clip = clip})).empty());
  }
  EXPECT_TRUE(send(pull(2)).empty());
  EXPECT_EQ(ask<Params>(pull(1)).dense[0], -1);
}

}  // namespace
}  // namespace oarlock
