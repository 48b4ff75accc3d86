#include "common/core/limits.h"
#include "tests/worker/data/fixture.h"

namespace oarlock {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class MaxBadRows : public DataTest {
 protected:
  MaxBadRows() {
    options.label = "y";
    options.dense = {"x"};
    options.sparse = {"city"};
    options.label_kind = LabelKind::kClass;
    options.max_bad_rows = 4;
    request.warn = [this](const std::string& text) { warnings.push_back(text); };
  }

  std::vector<std::string> warnings;
};

TEST_F(MaxBadRows, SkippedRowsLeaveNoTraceButTheReport) {
  const Dataset clean = load("y,x,city\n1,1,a\n0,2,\"b\nb\"\n1,3,c\n");
  const std::string dirty =
      "y,x,city\n9,one,\"a\na\"\n1,1,a\n1,2,\"cut\n0,2,\"b\nb\"\n1\n1,3,c\n1,2,a,b\n";
  const Dataset data = load(dirty);
  EXPECT_EQ(data.fingerprint(), clean.fingerprint());
  EXPECT_EQ(data.schema(), clean.schema());
  EXPECT_THAT(warnings,
              ElementsAre(HasSubstr("skipped 4 bad rows"), HasSubstr("in:2: column 1"),
                          HasSubstr("in:5: column 2"), HasSubstr("in:8"), HasSubstr("in:10")));
  const std::vector<std::string> first = std::exchange(warnings, {});
  bool reused = false;
  request.reused = [&] { reused = true; };
  build();
  EXPECT_TRUE(reused);
  EXPECT_EQ(warnings, first);

  options.max_bad_rows = 3;
  EXPECT_THAT(loading(dirty), refuses("data.max_bad_rows", "more than 3", "in:2: column 1"));
  EXPECT_THAT(loading("y,x,city\n1,one,a\n"), refuses("in:2", "no row is sound"));
  options = {.header = false, .label = size_t{0}, .max_bad_rows = 1};
  EXPECT_EQ(load("1,\"2\n1,2\n0,3\n").rows(), 2);
}

TEST_F(MaxBadRows, TheReportIsTheSameOnAnyThreads) {
  options.max_bad_rows = 10;
  std::string text = "y,x,city\n";
  for (int i = 1; i <= 200'000; ++i) text += i % 20'000 == 0 ? "1,?!,a\n" : "1,12345,abc\n";
  EXPECT_EQ(load(text, 1).rows(), 199'990);
  const std::vector<std::string> alone = std::exchange(warnings, {});
  load(text, 4);
  EXPECT_EQ(warnings, alone);
  ASSERT_EQ(alone.size(), 6);
  EXPECT_THAT(alone[5], HasSubstr("in:100001"));
}

TEST_F(MaxBadRows, AQuoteThatIsNeverClosedCostsOneLine) {
  const std::string row = "1,2," + std::string(1019, 'a') + "\n";
  std::string text = "y,x,city\n1,1,\"a\n";
  while (text.size() < limits::kLineBytes + 4096) text += row;
  EXPECT_EQ(load(text).rows(), text.size() / row.size());
}

TEST_F(MaxBadRows, NeverCoverForTheHeaderOrForPredictions) {
  EXPECT_THAT(loading("y,x,city\n1,7,1,a\n0,2,b\n1,7,3,c\n"), refuses("in:2", "the header has 3"));
  EXPECT_THAT(loading("y,x,city,\n1,7,1,a\n0,2,b,\n"), refuses("in:2", "no name"));
  use_schema_of(load("y,x,city\n1,1,a\n"));
  request.labels = false;
  EXPECT_THAT(loading("x,city\n1,a\none,b\n"), refuses("in:3"));
}

TEST_F(MaxBadRows, WorksForLibsvmAndLabelledText) {
  options = {.format = DataFormat::kLibsvm, .max_bad_rows = 1};
  EXPECT_EQ(load("1 2:1\n5 3:1 x\n0 4:1\n").fingerprint(), load("1 2:1\n0 4:1\n").fingerprint());
  options = {.format = DataFormat::kText, .label = size_t{0}, .max_bad_rows = 2};
  warnings.clear();
  EXPECT_EQ(load("1\tab\nzz\n0\t\xff\n0\tb\n").fingerprint(), load("1\tab\n0\tb\n").fingerprint());
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("2 bad rows"), HasSubstr("in:2"), HasSubstr("in:3")));
}

}  // namespace
}  // namespace oarlock
