#include "tests/worker/data/fixture.h"

namespace oarlock {
namespace {

using testing::ElementsAre;

class HeldOut : public DataTest {
 protected:
  Dataset held_out(const Dataset& training) {
    use_schema_of(training);
    request.held_out = true;
    return Dataset(build());
  }
};

TEST_F(HeldOut, BothSidesAreWhatFilesOfTheirOwnWouldGive) {
  options.label = "y";
  options.dense = {"x", "n"};
  options.sparse = {"tags"};
  options.transform = Transform::kStandardize;
  options.columns = {{.name = "tags", .split = "|"},
                     {.name = "n", .transform = Transform::kBucket}};
  const std::string header = "y,x,n,tags\n";
  std::string front;
  std::string back;
  for (int i = 0; i < 60'000; ++i) {
    (i < 42'600 ? front : back) += fmt::format("{0},{0},{0},{1}\n", i, i % 3 == 0 ? "a|b" : "");
  }
  const Dataset alone = load(header + front);
  use_schema_of(alone);
  const std::string rest = load(header + back).fingerprint();

  request.schema = nullptr;
  request.valid_fraction = 0.29;
  const Dataset training = load(header + front + back);
  EXPECT_EQ(training.fingerprint(), alone.fingerprint());
  EXPECT_EQ(training.schema(), alone.schema());
  int reuses = 0;
  request.reused = [&] { ++reuses; };
  EXPECT_EQ(held_out(training).fingerprint(), rest);
  EXPECT_EQ(reuses, 1);
  std::filesystem::remove_all(request.folder);
  EXPECT_EQ(held_out(training).fingerprint(), rest);
}

TEST_F(HeldOut, NeedsRowsOnBothSidesAndNoNewClass) {
  options = {.format = DataFormat::kLibsvm, .label_kind = LabelKind::kClass};
  request.valid_fraction = 0.4;
  EXPECT_THAT(loading("0 1:1\n1 1:1\n"), refuses("data.valid_fraction", "no row to validate"));
  EXPECT_THAT(loading("0 1:1\n1 1:1\n2 1:1\n"), refuses("the class 2", "model.classes"));
  EXPECT_TRUE(std::filesystem::is_empty(request.folder));
  options.classes = 3;
  EXPECT_THAT(to_vector(read_all(held_out(load("0 1:1\n1 1:1\n2 1:1\n"))).labels), ElementsAre(2));
}

}  // namespace
}  // namespace oarlock
