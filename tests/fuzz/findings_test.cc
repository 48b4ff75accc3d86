// Stored files whose checksums are right and whose content is not.

#include "common/formats/checkpoint.h"
#include "launch/config/job_file.h"
#include "launch/config/toml_keys.h"
#include "launch/run/resize.h"
#include "tests/support/helpers.h"
#include "worker/data/decimals.h"
#include "worker/data/schema.h"
#include "worker/graph/program.h"

namespace oarlock {
namespace {

// Each reads a sound file of its kind, with `value` in place of one of its numbers.
std::vector<std::function<void()>> readings(const TempFolder& folder, const std::string& value) {
  const auto manifest = [&folder](const std::string& members) {
    const std::string rest =
        R"("format":"oarlock-checkpoint","version":1,"step":1,"samples":1,"data_fingerprint":"",)"
        R"("program":0,"schema":0,"job":0,"parts":[{"bytes":1,"checksum":"0"}],)" +
        members + "}";
    folder.write("manifest.json",
                 fmt::format("{{\n  \"checksum\": \"{:016x}\",{}", hash_text(rest), rest));
    read_manifest(folder.path());
  };
  const auto tensor = [&folder](const std::string& members) {
    std::string header =
        R"({"t":{"dtype":"F32","shape":[1],"data_offsets":[0,4],)" + members + "}}";
    const uint64_t length = header.size() + 8 - header.size() % 8;
    header.resize(length, ' ');
    header.insert(0, reinterpret_cast<const char*>(&length), sizeof(length));
    SafetensorsReader{folder.write("tensors", header + "1234")};
  };
  const auto program = [](const std::string& members) {
    program_from_json(
        R"({"format":"oarlock-program","version":1,"seed":1,"nodes":[],)" + members + "}", "p");
  };
  const auto schema = [](const std::string& members) {
    std::string text = schema_to_text({});
    schema_from_text(text.insert(text.size() - 1, "," + members));
  };
  const std::string table =
      R"("nodes":[{"table":"t","dim":1,"initializer":{"center":0,"spread":0},)";
  // Of two members with one name, the later counts.
  return {[=] { manifest(R"("job":)" + value + R"(,"step":)" + value); },
          [=] { manifest(R"("version":)" + value); },
          [=] { tensor(R"("shape":[)" + value + "]"); },
          [=] { program(R"("seed":)" + value); },
          [=] { program(table + R"("rows":)" + value + "}]"); },
          [=] { schema(R"("classes":)" + value); }};
}

TEST(StoredJson, SizesMustBeWholeNumbers) {
  const TempFolder folder;
  for (const auto& read : readings(folder, "1")) EXPECT_NO_THROW(read());
  for (const char* value : {"-1", "1.5", "1e300", "18446744073709551616", "true"}) {
    for (const auto& read : readings(folder, value)) EXPECT_THAT(read, refuses("whole number"));
  }
  EXPECT_THROW(readings(folder, "4294967297")[1](), NewerFormat);
}

TEST(StoredJson, NestingIsBounded) {
  const TempFolder folder;
  const std::string deep = std::string(100'000, '[') + std::string(100'000, ']');
  for (const auto& read : readings(folder, deep)) EXPECT_THAT(read, refuses("nested"));
  const Schema brackets{.label_name = "\\\"" + deep};
  EXPECT_TRUE(schema_from_text(schema_to_text(brackets)) == brackets);
}

TEST(StoredSchema, MustBeOneThatFittingCouldGive) {
  const std::string no_text = schema_to_text({.classes = 1, .next_token = true});
  EXPECT_THAT([&] { schema_from_text(no_text); }, refuses("damaged", "text"));
  std::string huge = schema_to_text({.dense_width = 1, .shift = {7}, .factor = {1}});
  huge.replace(huge.find("7.0"), 3, "1e300");
  EXPECT_THAT([&] { schema_from_text(huge); }, refuses("damaged", "not finite"));
}

TEST(StoredTable, IdsMustAscendWithinTheirOwnPartitions) {
  // The first partition is said to hold ids [first, end), and the others none.
  const auto verify = [](const std::vector<Id>& ids, uint64_t first, uint64_t end) {
    const TempFolder folder;
    const Path path = part_path(folder.path(), 0);
    std::vector<uint64_t> starts(kPartitions + 1, end);
    starts[0] = first;
    const std::vector<TensorInfo> tensors = {
        {table_ids_name("t"), DType::kU64, {ids.size()}},
        {table_starts_name("t"), DType::kU64, {starts.size()}}};
    SafetensorsWriter writer(path, tensors, {});
    writer.append(0, ids);
    writer.append(1, starts);
    writer.commit();
    write_manifest(folder.path(), {.parts = {sum_of(MappedFile(path))}});
    Checkpoint(folder.path()).verify();
  };
  Id next = 1;
  while (partition_of(next) != 0) ++next;
  verify({0, next}, 0, 2);
  const auto refused = refuses("shard-0.safetensors is damaged", "\"t\"");
  EXPECT_THAT([&] { verify({next, 0}, 0, 2); }, refused);
  EXPECT_THAT([&] { verify({0, 0}, 0, 2); }, refused);
  EXPECT_THAT([&] { verify({0, next - 1}, 0, 2); }, refused);
  EXPECT_THAT([&] { verify({0, next}, 1, 2); }, refused);
  EXPECT_THAT([&] { verify({0, next}, 0, 1); }, refused);
  EXPECT_THAT([&] { verify({0, next}, 0, 3); }, refused);
}

TEST(Findings, AStoredKeyWithoutAValueIsRefused) {
  EXPECT_THROW(settings_from_json(R"({"seed": null})"), InputError);
  EXPECT_THROW(settings_from_json(R"({"seed": {}})"), InputError);
}

TEST(Findings, ARequestToResizeHasWholeNumbers) {
  const TempFolder run;
  for (const std::string servers : {"1e300", "-1", "2.5"}) {
    run.write("scale.json", R"({"workers": 2, "servers": )" + servers + "}");
    EXPECT_THAT([&] { take_resize(run.path()); }, refuses("scale.json")) << servers;
  }
}

TEST(Findings, OnlyANumberHasAMinusSign) {
  EXPECT_EQ(with_decimal_point("\u22125", {}, 0), "-5");
  EXPECT_EQ(with_decimal_point("\u2212x", {}, 0), std::nullopt);
}

TEST(Findings, DelSurvivesAsAnOverride) {
  const Setting setting{{std::string("a\x7f")}};
  EXPECT_TRUE(parse_override(override_of("data.label", setting)).second.items == setting.items);
}

}  // namespace
}  // namespace oarlock
