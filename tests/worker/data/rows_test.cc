#include "worker/data/rows.h"

#include <cmath>

#include "tests/worker/data/fixture.h"

namespace oarlock {
namespace {

using namespace std::string_literals;

void expect_same_features(const Samples& one, const Samples& other) {
  EXPECT_EQ(one.rows, other.rows);
  EXPECT_EQ(to_vector(one.dense), to_vector(other.dense));
  ASSERT_EQ(one.sparse.size(), other.sparse.size());
  for (size_t i = 0; i < one.sparse.size(); ++i) {
    EXPECT_EQ(ids_by_row(one.sparse[i]), ids_by_row(other.sparse[i]));
    EXPECT_EQ(to_vector(one.sparse[i].weights), to_vector(other.sparse[i].weights));
  }
}

class Rows : public DataTest {
 protected:
  Samples read(const Dataset& data, const std::vector<Row>& rows) {
    Samples samples;
    RowReader(options, data.schema()).read(rows, 10, samples);
    return samples;
  }

  // `rows` are the file's, as a caller would give them.
  void expect_as_file(const Dataset& data, const std::vector<Row>& rows) {
    const Samples expected = read_all(data);
    for (const std::vector<Row>& given : {rows, first_rows(request, data.schema(), 100)}) {
      expect_same_features(read(data, given), expected);
      expect_same_features(read(data, rows_from_json(rows_to_json(given))), expected);
    }
    EXPECT_EQ(first_rows(request, data.schema(), 1).size(), 1);
  }

  Dataset load_table() {
    options = {.label = "y",
               .dense = {"x", "n"},
               .sparse = {"item", "tags"},
               .scale = 0.1,
               .transform = Transform::kStandardize,
               .max_bad_rows = 1};
    options.columns = {{.name = "tags", .split = "|", .weights = "w"},
                       {.name = "n", .transform = Transform::kBucket}};
    return load("y,x,n,item,tags,w\n1,0.3,7,42,a|7,0.5|2\n1,bad,,,,\n0,,9,42,b,3\n0,5,?,ÿ,,\n");
  }
};

TEST_F(Rows, OfATableGiveWhatItsFileDoes) {
  const Dataset data = load_table();
  expect_as_file(
      data,
      {{{"x", 0.3}, {"n", int64_t{7}}, {"item", 42.0}, {"tags", IdList{{"a", "7"}, {0.5, 2}}}},
       {{"X", NAN * 1.0},
        {"n", "9"},
        {"item", int64_t{42}},
        {"tags", "b"},
        {"w", std::vector{3.0F}}},
       {{"x", int64_t{5}}, {"n", {}}, {"item", "ÿ"}, {"tags", IdList{}}, {"other", 1.0}}});
  EXPECT_FALSE(first_rows(request, data.schema(), 1)[0].contains("y"));
}

TEST_F(Rows, ErrorsNameTheRowAndTheColumn) {
  const Dataset data = load_table();
  const Row good = {{"x", 1.0}, {"n", 1.0}, {"item", "a"}, {"tags", {}}};
  const auto with = [&](const std::string& name, const Field& field) {
    Row row = good;
    row[name] = field;
    return [this, &data, &good, row] { read(data, {good, row}); };
  };
  EXPECT_THAT(with("x", "much"), refuses("row 11: column \"x\"", "not a number"));
  EXPECT_THAT(with("item", IdList{{"a"}}), refuses("\"item\"", "a list"));
  EXPECT_THAT(with("item", 0x1p53), refuses("\"item\"", "exact id"));
  EXPECT_THAT(with("tags", "a"), refuses("\"w\"", "does not have it"));
  EXPECT_THAT(with("tags", IdList{{"a"}, {1, 2}}), refuses("2 weights for 1"));
  EXPECT_THAT([&] { read(data, {{{"x", 1.0}}}); }, refuses("row 10: column \"item\""));
  EXPECT_THAT([] { rows_from_json(R"([{"a": [[1]]}])"); }, refuses("list of objects"));
}

TEST_F(Rows, OfTheOtherFormatsGiveWhatTheirFilesDo) {
  options = {.format = DataFormat::kLibsvm, .transform = Transform::kLog1p};
  expect_as_file(load("1 qid:1 3:0.5 18446744073709551615:2\n0\n1 4:1\n"),
                 {{{"features", IdList{{"3", "18446744073709551615"}, {0.5, 2}}}},
                  {{"features", {}}},
                  {{"features", "4:1"}}});

  options = {.format = DataFormat::kText, .tokens = TokenUnit::kWords, .window = 2};
  expect_as_file(load("to be\nor not"), {{{"text", "to  be"}}, {{"text", "or"}}});
  options.label = size_t{0};
  expect_as_file(load("1\tto be\n0\t\n"), {{{"text", "to be"}}, {{"text", ""}}});

  options = {.format = DataFormat::kIdx, .scale = 0.1, .transform = Transform::kRange};
  request.labels = false;
  expect_as_file(load("\0\0\x08\x02\0\0\0\x02\0\0\0\x02\x01\x02\x03\xff"s),
                 {{{"dense", std::vector{1.0F, 2.0F}}}, {{"dense", IdList{{"3", "255"}}}}});
}

}  // namespace
}  // namespace oarlock
