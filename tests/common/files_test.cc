#include "common/formats/manifest.h"
#include "common/formats/safetensors.h"
#include "tests/support/helpers.h"

namespace oarlock {
namespace {

using testing::ElementsAre;

std::string text_of(const Path& path) { return read_file(path, SIZE_MAX); }

size_t files_in(const TempFolder& folder) {
  return std::distance(std::filesystem::directory_iterator(folder.path()), {});
}

TEST(FileWriter, ShowsTheOldFileOrTheWholeNewOne) {
  const TempFolder folder;
  const Path path = folder.write("a", "old");
  const std::string large(1 << 20, 'x');  // Goes past the buffer.
  for (const bool commit : {false, true}) {
    {
      FileWriter writer(path);
      writer.append("<");
      writer.append(large);
      writer.append(">");
      EXPECT_EQ(text_of(path), "old");
      if (commit) writer.commit(Durability::kSurvivesPowerLoss);
    }
    EXPECT_TRUE(text_of(path) == (commit ? "<" + large + ">" : "old"));
    EXPECT_EQ(files_in(folder), 1U);
  }
  EXPECT_THAT([&] { FileWriter(folder.path() / "no/a"); }, refuses("no/a"));
  EXPECT_THAT([&] { FileWriter{folder.path()}; }, refuses("not a plain file"));
}

TEST(Safetensors, RoundTripsTensorsFilledByTurns) {
  const TempFolder folder;
  const Path path = folder.path() / "t";
  const std::vector<TensorInfo> tensors = {
      {"f", DType::kF32, {3, 1}}, {"none", DType::kF32, {0, 4}}, {"i", DType::kU64, {2}}};
  SafetensorsWriter writer(path, tensors, {{"key", "value"}});
  writer.append(0, std::vector<float>{1, 2});
  writer.append(2, std::vector<uint64_t>{0, UINT64_MAX});
  EXPECT_THROW(writer.commit(), Error);
  EXPECT_THROW(writer.append(0, std::vector<float>{3, 4}), Error);
  writer.append(0, std::vector<float>{3});
  writer.commit();

  const SafetensorsReader reader(path);
  EXPECT_EQ(reader.metadata(), (Metadata{{"key", "value"}}));
  EXPECT_THAT(reader.shape("f"), ElementsAre(3, 1));
  EXPECT_THAT(reader.floats("f"), ElementsAre(1, 2, 3));
  EXPECT_THAT(reader.ids("i"), ElementsAre(0, UINT64_MAX));
  EXPECT_TRUE(reader.floats("none").empty());
  EXPECT_THAT([&] { reader.ids("f"); }, refuses(path.string(), "U64"));
  EXPECT_THAT([&] { reader.floats("g"); }, refuses(path.string(), "no tensor"));

  const std::string whole = text_of(path);
  for (size_t size = 0; size < whole.size(); ++size) {
    const Path cut = folder.write("cut", whole.substr(0, size));
    ASSERT_THAT([&] { SafetensorsReader{cut}; }, refuses(cut.string())) << size;
  }
  const std::vector<TensorInfo> twins = {tensors[0], tensors[0]};
  EXPECT_THAT([&] { SafetensorsWriter(path, twins, {}); }, refuses("two tensors"));
}

TEST(Safetensors, RefusesHeadersThatDoNotFitTheData) {
  const TempFolder folder;
  const auto open = [&](const char* dtype, const char* shape, const char* offsets) {
    std::string header = fmt::format(R"({{"t":{{"dtype":{},"shape":{},"data_offsets":{}}}}})",
                                     dtype, shape, offsets);
    header.resize(120, ' ');
    const std::string length("\x78\0\0\0\0\0\0\0", 8);
    SafetensorsReader{folder.write("bad", length + header + std::string(16, '\0'))};
  };
  const char* f32 = R"("F32")";
  open(f32, "[4]", "[0,16]");
  const std::vector<std::array<const char*, 3>> cases = {
      {R"("F16")", "[4]", "[0,16]"}, {"7", "[4]", "[0,16]"},
      {f32, "[5]", "[0,20]"},        {f32, "[3]", "[0,16]"},
      {f32, "[-4]", "[16,0]"},       {f32, "[1]", "[1,5]"},
      {f32, "[4]", "[0]"},           {f32, "[4", "[0,16]"},
      {R"("U64")", "[1]", "[4,12]"}, {f32, "[4611686018427387908]", "[0,16]"}};
  for (const auto& c : cases) {
    EXPECT_THAT([&] { open(c[0], c[1], c[2]); }, refuses("bad is damaged")) << c[1] << c[2];
  }
}

TEST(Manifest, RoundTripsAndTellsANewerVersionFromDamage) {
  const TempFolder folder;
  const Manifest written{1ULL << 47, 9, {{5, UINT64_MAX}, {6, 1}}, "abc", R"({"a":1})", "[2]", "3"};
  write_manifest(folder.path(), written);
  const Manifest read = read_manifest(folder.path());
  const auto fields = [](const Manifest& m) {
    return std::tie(m.step, m.samples, m.parts, m.data_fingerprint, m.job, m.program, m.schema);
  };
  EXPECT_EQ(fields(read), fields(written));

  std::string text = text_of(manifest_path(folder.path()));
  text.replace(text.find("\"version\":2"), 11, "\"version\":3");
  folder.write("manifest.json", text);
  EXPECT_THAT([&] { read_manifest(folder.path()); }, refuses("manifest.json is damaged"));

  const size_t rest = text.find(',') + 1;
  text.replace(rest - 18, 16, fmt::format("{:016x}", hash_text(text.substr(rest))));
  folder.write("manifest.json", text);
  EXPECT_THROW(read_manifest(folder.path()), NewerFormat);
}

}  // namespace
}  // namespace oarlock
