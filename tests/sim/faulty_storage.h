#pragma once

#include <map>
#include <mutex>

#include "common/core/storage/storage.h"

namespace oarlock::sim {

// An object store in memory, for the paths that begin with "sim:/". Thread-safe.
class FaultyStorage final : public Storage {
 public:
  // Mounts an empty one, in place of any other.
  static std::shared_ptr<FaultyStorage> mount();

  std::optional<Head> head(const Path& file, size_t most) override;
  void read(const Path& file, const std::string& version, std::span<const Range> ranges,
            const Sink& sink) override;
  std::vector<FolderEntry> list(const Path& folder, Depth depth, size_t enough) override;
  std::optional<std::string> put(const Path& file, const Content& content,
                                 const PutOptions& options) override;
  void move(const Path& from, const Path& to) override;
  void remove(const Path& file) override;

  // After so many more requests, all throw StoreUnreachable. To the store that is the same as the
  // caller's death. The last request takes effect, and only its answer is lost.
  void fail_after(uint64_t requests);
  void heal() { fail_after(UINT64_MAX); }
  bool is_down();
  void ignore_conditions() { obeys_conditions_ = false; }
  void age(Millis time);  // Makes every file so much older.

 private:
  struct Object {
    std::string text;
    FileInfo info;
  };

  auto serve(const auto& request);

  std::mutex mutex_;
  std::map<std::string, Object> objects_;
  uint64_t requests_left_ = UINT64_MAX;
  uint64_t versions_ = 0;
  bool obeys_conditions_ = true;
};

}  // namespace oarlock::sim
