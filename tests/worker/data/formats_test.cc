// LIBSVM, IDX and gzip.

#include <cmath>

#include "tests/worker/data/fixture.h"

namespace oarlock {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::FloatEq;

class Libsvm : public DataTest {
 protected:
  Libsvm() {
    options.format = DataFormat::kLibsvm;
    options.label_kind = LabelKind::kBinary;
  }
};

TEST_F(Libsvm, IndicesAreIdsAndValuesAreWeights) {
  options.scale = 2;
  const Dataset data =
      load("# made up\n+1 qid:3 7:1.5 0:-1 # note\r\n\n-1\n1\t18446744073709551615:4");
  EXPECT_THAT(data.schema().sparse_names, ElementsAre("features"));
  EXPECT_TRUE(data.schema().weighted);
  const Samples samples = read_all(data);
  EXPECT_THAT(to_vector(samples.labels), ElementsAre(1, 0, 1));
  EXPECT_THAT(to_vector(samples.sparse[0].starts), ElementsAre(0, 2, 2, 3));
  EXPECT_THAT(to_vector(samples.sparse[0].ids), ElementsAre(7, 0, UINT64_MAX));
  EXPECT_THAT(to_vector(samples.sparse[0].weights), ElementsAre(3, -2, 8));
}

TEST_F(Libsvm, PredictionRowsMayLackTheLabel) {
  options.transform = Transform::kLog1p;
  use_schema_of(load("1 1:1\n"));
  request.labels = false;
  const Samples samples = read_all(load("3:1\n9 4:0\n"));
  EXPECT_THAT(to_vector(samples.sparse[0].ids), ElementsAre(3, 4));
  EXPECT_THAT(to_vector(samples.sparse[0].weights), ElementsAre(FloatEq(std::log(2.0F)), 0));
}

TEST_F(Libsvm, RefusesBadInput) {
  EXPECT_THAT(loading("1 1:1\n1 2:1 -3:1\n"), refuses("in:2: column 2 (\"-3:1\")", "INDEX:VALUE"));
  EXPECT_THAT(loading("1 18446744073709551616:1\n"), refuses("in:1: column 1"));
  EXPECT_THAT(loading("1 4\n"), refuses("in:1: column 1"));
  EXPECT_THAT(loading("1 4:\n"), refuses("in:1: column 1", "not a number"));
  EXPECT_THAT(loading("1 4:inf\n"), refuses("in:1: column 1", "finite"));
  EXPECT_THAT(loading("4:1\n"), refuses("in:1: column 0", "label is missing"));
  EXPECT_THAT(loading("2 4:1\n"), refuses("in:1: column 0", "data.positive"));
  EXPECT_THAT(loading("# only this\n"), refuses("no rows"));
  options.transform = Transform::kRange;
  EXPECT_THAT(loading("1 1:1\n"), refuses("data.transform"));
}

TEST_F(Libsvm, MixedLabelsAreFoundAcrossChunks) {
  std::string text = "0 1:1\n";
  for (int i = 0; i < 100'000; ++i) text += "1 1:1\n";
  EXPECT_THAT(loading(text + "-1 1:1\n"), refuses("in:100002: column 0", "0 and -1"));
}

TEST_F(Libsvm, DamagedGzipIsNamed) {
  std::string text;
  for (int i = 0; i < 100'000; ++i) text += fmt::format("1 {}:1\n", i);
  std::string packed = gzip(text);
  EXPECT_THAT(loading(packed.substr(0, packed.size() / 2)), refuses("in: ", "cut short"));
  EXPECT_THAT(loading(packed.substr(0, packed.size() - 1)), refuses("in: ", "cut short"));
  packed[packed.size() / 3] ^= 0x55;
  EXPECT_THAT(loading(packed), refuses("in: ", "gzip"));
}

std::string idx(char type, const std::vector<uint32_t>& sizes, const std::string& values) {
  std::string bytes = {0, 0, type, static_cast<char>(sizes.size())};
  for (const uint32_t size : sizes) {
    for (int shift = 24; shift >= 0; shift -= 8) bytes += static_cast<char>(size >> shift);
  }
  return bytes + values;
}

class Idx : public DataTest {
 protected:
  Idx() {
    options.format = DataFormat::kIdx;
    options.label_kind = LabelKind::kClass;
    request.files.label_files = {folder.write("labels", idx(8, {2}, "\x03\x01"))};
  }
};

TEST_F(Idx, ReadsBytesAndFitsThem) {
  const std::string images = gzip(idx(8, {2, 1, 2}, "\x02\xff\x06\xff"));
  options.scale = 0.5;
  const Dataset data = load(images);
  EXPECT_EQ(data.schema().classes, 4);
  EXPECT_THAT(to_vector(read_all(data).labels), ElementsAre(3, 1));
  EXPECT_THAT(to_vector(read_all(data).dense), ElementsAre(1, 127.5, 3, 127.5));
  options.transform = Transform::kStandardize;
  EXPECT_THAT(to_vector(read_all(load(images)).dense), ElementsAre(-1, 0, 1, 0));
}

TEST_F(Idx, ReadsEveryElementType) {
  for (const auto& [type, values] : std::vector<std::pair<char, std::string>>{
           {0x09, "\xfe\x01"},
           {0x0b, "\xff\xfe\0\x01"s},
           {0x0c, "\xff\xff\xff\xfe\0\0\0\x01"s},
           {0x0d, "\xc0\0\0\0\x3f\x80\0\0"s},
           {0x0e, "\xc0\0\0\0\0\0\0\0\x3f\xf0\0\0\0\0\0\0"s}}) {
    EXPECT_THAT(to_vector(read_all(load(idx(type, {2}, values))).dense), ElementsAre(-2, 1));
  }
}

TEST_F(Idx, RefusesBadInput) {
  EXPECT_THAT(loading("y,x\n1,2\n"), refuses("in is not an IDX file"));
  EXPECT_THAT(loading(""), refuses("in is empty"));
  EXPECT_THAT(loading(idx(8, {3}, "abc")), refuses("in has 3", "labels has 2"));
  EXPECT_THAT(loading(idx(8, {2, 2}, "abc")), refuses("in is cut short", "1 of the 2"));
  EXPECT_THAT(loading(idx(8, {2, 2}, "abcde")), refuses("in is too long"));
  EXPECT_THAT(loading(idx(8, {2, 65536, UINT32_MAX, UINT32_MAX}, "")), refuses("limit"));
  EXPECT_THAT(loading(idx(8, {0, 2}, "")), refuses("no rows"));
  EXPECT_THAT(loading(idx(0x0d, {2}, "\0\0\0\0\x7f\xc0\0\0"s)), refuses("in: item 1", "finite"));
  options.classes = 3;
  EXPECT_THAT(loading(idx(8, {2}, "ab")), refuses("labels: item 0", "0 to 2"));
  request.files.label_files.clear();
  EXPECT_THAT(loading(idx(8, {2}, "ab")), refuses("data.train_labels"));
  request.labels = false;
  use_schema_of(load(idx(8, {2}, "ab")));
  EXPECT_THAT(loading(idx(8, {1, 2}, "ab")), refuses("2 values", "training files have 1"));
}

}  // namespace
}  // namespace oarlock
