#include "worker/data/segments.h"

#include <algorithm>
#include <charconv>

#include "common/core/check.h"
#include "common/core/error.h"
#include "common/core/storage/storage.h"
#include "worker/data/cache_file.h"

namespace oarlock {

Path segment_path(const Path& folder, uint64_t first_step) {
  return folder / fmt::format("{:012}.segment", first_step);
}

std::vector<uint64_t> segment_steps(const Path& folder) {
  std::vector<uint64_t> steps;
  for (const FolderEntry& entry : list_folder(folder)) {
    const std::string& name = entry.name;
    uint64_t step = 0;
    std::from_chars(name.data(), name.data() + name.size(), step);
    if (folder / name == segment_path(folder, step)) steps.push_back(step);
  }
  std::ranges::sort(steps);
  return steps;
}

void join_caches(std::span<const CacheRows> parts, const Path& path, Durability durability) {
  constexpr size_t kBlockBytes = size_t{1} << 20;
  std::vector<Path> sources;
  for (const CacheRows& part : parts) sources.push_back(part.cache);
  CacheWriter writer(path, permissions_from(sources, path.parent_path()));
  RecordBlock block;
  std::optional<Schema> schema;
  for (const auto& [source, first, count, stride] : parts) {
    const CacheFile cache(source);
    OARLOCK_CHECK(!schema || block.layout.lists_offset() == cache.footer.layout.lists_offset());
    if (!schema) schema = cache.schema;
    if (count > 0 && first + (count - 1) * stride >= cache.footer.rows) cache.refuse();
    block.layout = cache.footer.layout;
    for (uint64_t i = 0; i < count; ++i) {
      const uint64_t row = first + i * stride;
      const char* entries = cache.entries_of(row);
      const std::string_view record = cache.record(entries, row);
      cache.verify(record, entries, row);
      block.bytes.append(record);
      block.end_record();
      if (block.bytes.size() < kBlockBytes && i + 1 < count) continue;
      writer.add(block);
      block.clear();
      cache.mapped.forget(0, cache.mapped.text().size());
    }
  }
  writer.commit(schema.value(), "", durability);
}

}  // namespace oarlock
