#pragma once

#include <zlib.h>

#include <numeric>
#include <string>
#include <vector>

#include "tests/support/helpers.h"
#include "worker/data/dataset.h"

namespace oarlock {

template <typename T>
std::vector<T> to_vector(const Buffer<T>& buffer) {
  return {buffer.begin(), buffer.end()};
}

inline Samples read_all(const Dataset& data) {
  std::vector<uint64_t> rows(data.rows());
  std::iota(rows.begin(), rows.end(), 0);
  Samples samples;
  data.read(rows, samples);
  return samples;
}

// One column's ids, row by row.
inline std::vector<std::vector<Id>> ids_by_row(const IdLists& lists) {
  std::vector<std::vector<Id>> rows(lists.starts.size() - 1);
  for (size_t i = 0; i < rows.size(); ++i) {
    rows[i].assign(lists.ids.begin() + lists.starts[i], lists.ids.begin() + lists.starts[i + 1]);
  }
  return rows;
}

class DataTest : public testing::Test {
 protected:
  DataTest() { request.folder = folder.path() / "cache"; }

  Path build(size_t threads = 2) {
    ThreadPool pool(threads);
    return build_cache(request, pool);
  }

  // Reads `content` as the file "in". A rewrite may not move the file's time, so no cache stays.
  Dataset load(std::string_view content, size_t threads = 2) {
    std::filesystem::remove_all(request.folder);
    request.files.files = {folder.write("in", content)};
    return Dataset(build(threads));
  }

  // For EXPECT_THAT(loading(...), refuses(...)).
  std::function<void()> loading(std::string content, size_t threads = 2) {
    return [this, content = std::move(content), threads] { load(content, threads); };
  }

  // Later files are read as `data` was.
  void use_schema_of(const Dataset& data) {
    schema = data.schema();
    request.schema = &schema;
  }

  std::string gzip(std::string_view content) {
    const Path path = folder.path() / "packed";
    gzFile file = gzopen(path.c_str(), "wb1");
    gzwrite(file, content.data(), content.size());
    gzclose(file);
    return read_file(path, SIZE_MAX);
  }

  TempFolder folder;
  CacheRequest request;
  DataOptions& options = request.options;
  Schema schema;
};

}  // namespace oarlock
