#include "launch/run/privacy.h"

#include <algorithm>

#include "common/formats/checkpoint_folder.h"
#include "common/formats/published.h"
#include "launch/run/run_files.h"

namespace oarlock {

void keep_private(const Path& run, const Job& job) {
  if (is_url(run)) return;
  std::vector<Path> sources = data_files(job);
  // The files in which `oarlock.train` hands over a frame are private by our choice, not the
  // user's.
  const Path frames = job.cache.value_or(run / "cache") / "frames";
  std::erase_if(sources,
                [&](const Path& file) { return is_same_file(file.parent_path(), frames); });
  for (const auto& [name, rule] : job.tables.named) {
    if (!rule.init.empty()) sources.push_back(rule.init);
  }
  if (!job.init_from.empty()) {
    sources.insert(sources.end(),
                   {job.init_from, manifest_path(job.init_from),
                    published_index_path(job.init_from), CheckpointFolder(job.init_from).path()});
  }
  limit_run(run, permissions_from(sources, run));
}

void limit_run(const Path& run, Permissions most) {
  namespace fs = std::filesystem;
  if (most == Permissions::all || is_url(run)) return;
  const std::vector<Path> own = run_entries(run);
  for (const Path& entry : own) limit_permissions(entry, most);
  // A folder that holds other things too may be shared on purpose, as /tmp is.
  const bool only_ours = std::all_of(fs::directory_iterator(run), {}, [&](const auto& entry) {
    return entry.path().extension() == ".tmp" || std::ranges::count(own, entry.path()) > 0;
  });
  if (only_ours) limit_permissions(run, most);
}

}  // namespace oarlock
