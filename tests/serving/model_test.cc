// The library's Model, through its public header, on the stored models of tests/e2e/fixtures.

#include <oarlock/eigen.h>

#include <atomic>
#include <thread>

#include "common/formats/published.h"
#include "tests/support/helpers.h"

namespace oarlock {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

Path fixture(const char* name) { return Path(OARLOCK_FIXTURES) / name; }

// Those of rows.csv.
std::vector<Row> known_rows() {
  return {{{"price", 2.5}, {"shop", "north"}, {"item", "apple"}},
          {{"price", 9}, {"shop", "south"}, {"item", "pear"}},
          {{"price", "1"}, {"shop", "north"}, {"item", "pear"}},
          {{"price", 7.5}, {"shop", "east"}, {"item", {}}}};
}

TEST(Model, ScoresRowsFromABundleOrACheckpoint) {
  const std::vector<float> expected = {0.81178, 0.34136, 0.84961, 0.36877};
  for (const char* name : {"bundle-v1.safetensors", "checkpoint-v1"}) {
    const Model model(fixture(name));
    EXPECT_THAT(model.columns(), ElementsAre("price", "shop", "item"));
    const Tensor scores = model.predict(known_rows());
    EXPECT_EQ(scores.shape, (Shape{4, 1}));
    EXPECT_THAT(scores.values, Pointwise(FloatNear(1e-4), expected));
    EXPECT_THAT(model.predict(known_rows()[3]), ElementsAre(FloatNear(expected[3], 1e-4)));
    EXPECT_EQ(model.predict(std::vector<Row>()).shape, (Shape{0, 1}));
    EXPECT_THAT(model.ids("item"),
                testing::UnorderedElementsAre(hash_text("apple"), hash_text("pear")));
    EXPECT_TRUE(std::ranges::is_sorted(model.ids("shop")));
    EXPECT_THAT(model.rows("item", std::vector{hash_text("plum")}).values, ElementsAre(0, 0));
  }
}

TEST(Model, ScoresTheRowsOfAnEigenMatrix) {
  const Model model(fixture("bundle-v1.safetensors"));
  const Matrix scores = predict(model, Eigen::MatrixXf{{2.5, 1, 2}, {9, 3, 4}});
  ASSERT_EQ(scores.rows(), 2);
  EXPECT_THAT(model.predict(Row{{"price", 9}, {"shop", 3}, {"item", 4}}),
              ElementsAre(FloatNear(scores(1, 0), 1e-6)));
  EXPECT_GT(std::abs(scores(0, 0) - scores(1, 0)), 0.01);
  EXPECT_THAT([&] { predict(model, Matrix::Zero(1, 2)); }, refuses("reads 3 columns"));
}

TEST(Model, ColumnsScoreAsRowsDo) {
  const Model model(fixture("bundle-v1.safetensors"));
  std::vector<Row> rows(300, known_rows()[0]);
  Columns columns{.rows = rows.size(), .shared = {{"shop", "north"}, {"item", "apple"}}};
  for (size_t i = 0; i < rows.size(); ++i) {
    columns.each["price"].emplace_back(rows[i]["price"] = static_cast<double>(i) / 50);
    columns.each["item"].emplace_back();
    if (i % 7 == 0) columns.each["item"].back() = rows[i]["item"] = "pear";
  }
  EXPECT_EQ(model.predict_columns(columns).values, model.predict(rows).values);
  columns.each["price"][290].reset();
  EXPECT_THAT([&] { model.predict_columns(columns); }, refuses("row 290", "price"));
  columns.each["price"].pop_back();
  EXPECT_THAT([&] { model.predict_columns(columns); }, refuses("price", "299"));
}

TEST(FollowedModel, TakesUpEachSoundStepAndLeavesEarlierOnesAsTheyWere) {
  const TempFolder temporary;
  const Path folder = temporary.path() / "published";
  std::filesystem::copy(fixture("online-v1/published"), folder);
  const PublishedIndex whole = read_published_index(folder);
  const auto publish = [&](size_t files) {
    PublishedIndex index = whole;
    index.files.resize(files);
    write_file(published_index_path(folder), published_index_text(index), Durability::kVisible);
  };
  const Row row = {{"price", 1}, {"user", "u1701"}, {"item", 19}};
  publish(1);
  const FollowedModel followed(folder);
  const auto comes = [&](const auto& condition) {
    for (int tries = 0; tries < 6000 && !condition(followed.current()); ++tries)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    return condition(followed.current());
  };
  const Model first = followed.current();
  const std::vector<float> before = first.predict(row);

  publish(3);
  ASSERT_TRUE(comes([](const Model& model) { return model.step() == 12; }));
  EXPECT_EQ(followed.current().predict(row), Model(folder).predict(row));
  EXPECT_NE(followed.current().predict(row), before);
  EXPECT_EQ(first.predict(row), before);

  std::filesystem::remove(folder / whole.files[3].name);
  publish(4);
  ASSERT_TRUE(comes([&](const Model& /*model*/) { return !followed.problem().empty(); }));
  EXPECT_THAT(followed.problem(), testing::HasSubstr(whole.files[3].name));
  EXPECT_EQ(followed.current().step(), 12U);
  EXPECT_THAT([&] { FollowedModel{folder}; }, refuses(whole.files[3].name));
}

TEST(Model, CountsUnseenIds) {
  const Model model(fixture("bundle-v1.safetensors"));
  std::vector<Row> rows(300, known_rows()[0]);
  rows[0]["item"] = rows[1]["item"] = Field();
  rows[298]["item"] = rows[299]["item"] = "plum";
  const UnseenIds unseen = model.unseen_ids(rows);
  EXPECT_EQ(unseen.by_table.at("item"), 2.0 / 298);
  EXPECT_EQ(unseen.by_table.at("shop"), 0);
  EXPECT_EQ(unseen.share, 2.0 / 598);
  EXPECT_TRUE(model.unseen_ids({}).by_table.empty());
}

TEST(Model, ItsSamplesHaveTheirScores) {
  const Model model(fixture("bundle-v1.safetensors"));
  ASSERT_EQ(model.samples().size(), 4U);
  for (const auto& [row, scores] : model.samples()) {
    EXPECT_THAT(model.predict(row), Pointwise(FloatNear(1e-5), scores));
  }
}

TEST(Model, NamesWhatIsWrongAndGoesOn) {
  const Model model(fixture("bundle-v1.safetensors"));
  std::vector<Row> rows(300, known_rows()[0]);
  const Tensor before = model.predict(rows);
  rows[290]["price"] = "cheap";
  EXPECT_THAT([&] { model.predict(rows); }, refuses("row 290", "price", "cheap"));
  rows[290].erase("price");
  EXPECT_THAT([&] { model.predict(rows); }, refuses("row 290", "price"));
  EXPECT_THAT([&] { model.ids("shops"); }, refuses("shops", "did you mean"));
  EXPECT_THAT([&] { Model(fixture("rows.csv")); }, refuses("rows.csv", "bundle"));
  rows[290] = rows[0];
  EXPECT_EQ(model.predict(rows).values, before.values);
}

TEST(Model, ManyThreadsGetTheScoresOfOne) {
  constexpr size_t kThreads = 4;
  const Model alone(fixture("bundle-v1.safetensors"));
  const Model shared(fixture("bundle-v1.safetensors"), {.threads = 2});
  std::atomic<size_t> wrong = 0;
  std::vector<std::jthread> threads;
  for (size_t t = 0; t < kThreads; ++t) {
    std::vector<Row> rows(1 + 200 * t, known_rows()[t]);
    for (size_t i = 0; i < rows.size(); ++i) rows[i]["price"] = static_cast<double>(i) / 50;
    threads.emplace_back([&, rows, expected = alone.predict(rows).values] {
      for (size_t done = 0; done < 20'000; done += rows.size() + 10) {
        wrong += shared.predict(rows).values != expected ? 1 : 0;
      }
    });
  }
  threads.clear();
  EXPECT_EQ(wrong, 0U);
}

// The stride is short enough to reach each tensor, and each checksum.
TEST(Model, RefusesABundleWithOneByteChanged) {
  const std::string sound = read_file(fixture("bundle-v1.safetensors"), 1 << 20);
  const TempFolder folder;
  for (size_t i = 0; i < sound.size(); i += i + 400 < sound.size() ? 41 : 3) {
    std::string bytes = sound;
    bytes[i] ^= 2;
    const Path path = folder.write("damaged", bytes);
    ASSERT_THAT([&] { Model{path}; }, refuses(path.string())) << "byte " << i;
  }
}

}  // namespace
}  // namespace oarlock
