#include "launch/run/work_folder.h"

#include <sys/file.h>

#include <cerrno>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "common/core/ids.h"
#include "common/core/read_only_file.h"
#include "common/core/storage/storage.h"
#include "common/core/transient_folder.h"

namespace oarlock {

Path work_folder(const Path& run) {
  if (!is_url(run)) return run;
  // Two stores may have buckets of one name.
  std::string name = absolute_path(run);
  for (const char* variable : {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_PROFILE"}) {
    if (const char* value = std::getenv(variable)) name += fmt::format("\n{}", value);
  }
  static std::mutex mutex;
  static std::map<std::string, TransientFolder> held;
  const std::lock_guard lock(mutex);
  return held.try_emplace(name, std::filesystem::temp_directory_path(), hash_text(name))
      .first->second.path();
}

void share_caches(const RunSpec& spec) {
  constexpr size_t kLeastDigits = 16;  // A cache is named by a hash.
  if (!is_url(spec.run)) return;
  std::set<Path> caches = {spec.data};
  // The process that prepares a native job also evaluates it.
  if (!spec.job.is(WorkerKind::kNative)) caches.insert({spec.valid_data, spec.candidate_data});
  std::erase_if(caches, [](const Path& cache) { return cache.empty() || is_url(cache); });
  const Path folder = spec.run / "cache";
  for (const FolderEntry& entry : list_folder(folder)) {
    const auto is_it = [&](const Path& cache) { return cache.filename() == entry.name; };
    const size_t digits = entry.name.find_first_not_of("0123456789abcdef");
    const bool is_ours = digits >= kLeastDigits && digits < entry.name.size() &&
                         entry.name.substr(digits) == ".cache";
    if (std::erase_if(caches, is_it) == 0 && is_ours) remove_file(folder / entry.name);
  }
  for (const Path& cache : caches) copy_whole_file(cache, folder / cache.filename());
}

void fetch_cache(const Path& run, Path& cache, const Poll& poll) {
  if (!is_url(run) || cache.empty() || is_url(cache) || path_exists(cache)) return;
  const Path folder = work_folder(run) / "cache";
  make_folder(folder);
  cache = folder / cache.filename();
  const ReadOnlyFile lock(folder);
  while (flock(lock.descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    if (poll) poll();
    std::this_thread::sleep_for(Millis(20));
  }
  const StorageWait wait(poll);
  if (!path_exists(cache)) copy_whole_file(run / "cache" / cache.filename(), cache);
}

}  // namespace oarlock
