#include <sys/stat.h>

#include <fstream>

#include "tests/worker/data/fixture.h"
#include "worker/data/block_reader.h"

namespace oarlock {
namespace {

using testing::ElementsAre;

class Cache : public DataTest {
 protected:
  Cache() {
    options.header = false;
    options.label = size_t{0};
    options.dense = {"1"};
    options.sparse = {"2"};
    options.transform = Transform::kStandardize;
  }
};

// Each row's label is its number.
std::string numbered_rows(int first, int end) {
  std::string text;
  for (int i = first; i < end; ++i) text += fmt::format("{},{},id{}\n", i, 1.0 / (i + 1), i);
  return text;
}

ino_t inode_of(const Path& path) {
  struct stat info {};
  stat(path.c_str(), &info);
  return info.st_ino;
}

TEST_F(Cache, ContentAloneDecidesFingerprintAndFit) {
  const Dataset whole = load(numbered_rows(0, 100'000), 1);
  request.files.files = {folder.write("a", gzip(numbered_rows(0, 33'333))),
                         folder.write("b", numbered_rows(33'333, 100'000))};
  const Dataset parts(build(5));
  EXPECT_EQ(parts.fingerprint(), whole.fingerprint());
  EXPECT_EQ(parts.schema(), whole.schema());

  Samples samples;
  parts.read(std::vector<uint64_t>{99'999, 0, 1024, 1023, 33'333}, samples);
  EXPECT_THAT(to_vector(samples.labels), ElementsAre(99'999, 0, 1024, 1023, 33'333));
  EXPECT_EQ(samples.sparse[0].ids[4], hash_text("id33333"));
  parts.read({}, samples);
  EXPECT_THAT(to_vector(samples.sparse[0].starts), ElementsAre(0));
  EXPECT_THROW(parts.read(std::vector<uint64_t>{100'000}, samples), Error);
}

TEST_F(Cache, IsReusedUntilFilesOrOptionsChange) {
  load(numbered_rows(0, 1024));
  const Path first = build();
  const ino_t inode = inode_of(first);
  EXPECT_EQ(inode_of(build()), inode);

  options.scale = 2;
  EXPECT_NE(build(), first);
  options.scale = 1;
  const Path& input = request.files.files[0];
  last_write_time(input, last_write_time(input) + std::chrono::seconds(1));
  const Path touched = build();
  EXPECT_NE(touched, first);
  use_schema_of(Dataset(touched));
  schema.shift[0] = 7;
  EXPECT_EQ(Dataset(build()).schema(), schema);
}

TEST_F(Cache, AnyDamageIsRepaired) {
  load(numbered_rows(0, 3));
  const Path path = build();
  const std::string sound = read_file(path, SIZE_MAX);
  for (size_t at = 0; at < sound.size(); ++at) {
    std::string flipped = sound;
    flipped[at] ^= 0x10;
    for (const std::string& damaged : {flipped, sound.substr(0, at)}) {
      write_file(path, damaged, Durability::kVisible);
      ASSERT_EQ(read_file(build(1), SIZE_MAX), sound) << at;
    }
  }
  write_file(path, sound.substr(1), Durability::kVisible);
  EXPECT_THROW(Dataset{path}, Error);
}

TEST_F(Cache, ReportsProgressAndLeavesNothingWhenCancelled) {
  const std::string text = numbered_rows(0, 100'000);
  std::vector<uint64_t> seen;
  request.progress = [&, caller = std::this_thread::get_id()](uint64_t done, uint64_t total) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    EXPECT_EQ(total, text.size());
    seen.push_back(done);
  };
  load(text);
  ASSERT_GT(seen.size(), 2);
  EXPECT_TRUE(std::is_sorted(seen.begin(), seen.end()));
  EXPECT_EQ(seen.back(), text.size());

  request.progress = [](uint64_t done, uint64_t total) {
    if (done == total) throw std::logic_error("cancelled");
  };
  EXPECT_THROW(load(text), std::logic_error);
  EXPECT_TRUE(is_empty(request.folder));
}

TEST_F(Cache, NamesPathsThatCannotBeUsed) {
  request.files.files = {folder.path() / "absent"};
  EXPECT_THAT([&] { build(); }, refuses("absent"));
  request.files.files = {folder.write("in", numbered_rows(0, 1))};
  request.folder = folder.path() / "in" / "cache";
  EXPECT_THAT([&] { build(); }, refuses("cache folder", "in/cache"));
}

TEST(SchemaText, KeepsEveryBitAndRefusesNonsense) {
  Schema schema{.dense_width = 1, .dense_names = {"x"}, .shift = {0.1F}, .factor = {3e-38F}};
  EXPECT_EQ(schema_from_text(schema_to_text(schema)), schema);
  schema.factor.clear();
  EXPECT_THAT([&] { schema_from_text(schema_to_text(schema)); }, refuses("damaged"));
  EXPECT_THAT([&] { schema_from_text("{"); }, refuses("damaged"));
}

// A figure of /proc/self/status, in MiB.
size_t memory_mib(std::string_view key) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(key)) return std::stoul(line.substr(key.size())) / 1024;
  }
  throw Error("no {} in /proc/self/status", key);
}

// How far resident memory rises while `work` runs, in MiB.
size_t peak_rise(const std::function<void()>& work) {
  std::ofstream("/proc/self/clear_refs") << "5";  // Resets the peak.
  const size_t before = memory_mib("VmHWM:");
  work();
  return std::max(memory_mib("VmHWM:"), before) - before;
}

TEST_F(Cache, BlocksHoldTheMappedRecordsOnSeveralThreads) {
  options.columns = {{.name = "2", .split = "|"}};
  std::string text;
  for (int i = 0; i < 2100; ++i) text += fmt::format("{},1,a{}\n", i, i % 3 == 0 ? "" : "|b");
  request.files.files = {folder.write("lists", text)};
  const CacheFile cache(build());
  BlockReader reader(cache, 256);
  const SampleOrder order(2100, 100, 1, 256);
  ThreadPool(3).run(order.steps_per_epoch(), [&](size_t step) {
    std::vector<uint64_t> rows(100);
    order.rows_of(step, 0, rows.size(), rows.data());
    std::vector<std::shared_ptr<const BlockReader::Block>> blocks;
    reader.find(rows, blocks);
    for (size_t i = 0; i < rows.size(); ++i) {
      EXPECT_EQ(blocks[i]->record(rows[i]), cache.record(cache.entries_of(rows[i]), rows[i]));
    }
    EXPECT_THROW(reader.find(std::vector<uint64_t>{2100}, blocks), Error);
  });
}

TEST_F(Cache, MemoryStaysFarBelowTheSizeOfTheData) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "sanitizers hold memory of their own";
#endif
  constexpr uint64_t kRows = 1'500'000;
  options.sparse = {"2-27"};
  std::string row = "1,2";
  for (int i = 0; i < 26; ++i) row += ",abc";
  row += '\n';
  request.files.files = {folder.path() / "large"};
  FileWriter writer(request.files.files[0]);
  for (uint64_t i = 0; i < kRows; ++i) writer.append(row);
  writer.commit(Durability::kVisible);

  Path path;
  EXPECT_LT(peak_rise([&] { path = build(); }), 64);
  EXPECT_LT(peak_rise([&] { build(); }), 64);
  ASSERT_GT(file_size(path) >> 20, 350);
  const auto read_epoch = [&] {
    const Dataset data(path);
    const SampleOrder order(kRows, 1000, 1, kDefaultShuffleBuffer);
    std::vector<uint64_t> rows(1000);
    Samples samples;
    for (uint64_t step = 0; step < order.steps_per_epoch(); ++step) {
      order.rows_of(step, 0, rows.size(), rows.data());
      data.read(rows, samples);
    }
  };
  EXPECT_LT(peak_rise(read_epoch), 128);
}

}  // namespace
}  // namespace oarlock
