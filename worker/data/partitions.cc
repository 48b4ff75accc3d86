#include "worker/data/partitions.h"

#include "common/core/text.h"

namespace oarlock {

std::vector<Partition> partitions_of(const Path& file) {
  std::vector<Partition> partitions;
  for (const Path& folder : absolute_path(file).lexically_normal().parent_path()) {
    const std::string_view text = folder.native();
    const size_t equals = text.find('=');
    if (equals == 0 || equals == text.npos) continue;
    Partition partition{unescape_percents(text.substr(0, equals))};
    const std::string_view value = text.substr(equals + 1);
    if (value != "__HIVE_DEFAULT_PARTITION__") partition.value = unescape_percents(value);
    std::erase_if(partitions, [&](const Partition& outer) { return outer.name == partition.name; });
    partitions.push_back(std::move(partition));
  }
  return partitions;
}

}  // namespace oarlock
