#include "common/core/storage/storage.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <utility>

#include "common/core/file_reader.h"
#include "common/core/storage/s3_storage.h"

namespace oarlock {
namespace {

// Never destroyed, since threads may use a storage while the process exits.
std::map<std::string, std::shared_ptr<Storage>, std::less<>>& object_stores() {
  static auto& stores = *new std::map<std::string, std::shared_ptr<Storage>, std::less<>>{
      {"s3", std::make_shared<S3Storage>()}};
  return stores;
}

// One slash is enough, since Python's Path joins the two.
Storage* object_store_of(const Path& path) {
  const std::string_view text = path.native();
  const size_t slash = text.find('/');
  if (slash == 0 || slash == text.npos || text[slash - 1] != ':') return nullptr;
  const auto found = object_stores().find(text.substr(0, slash - 1));
  return found != object_stores().end() ? found->second.get() : nullptr;
}

thread_local const StorageWait* innermost_wait = nullptr;
std::atomic<int64_t> default_patience{-1};

}  // namespace

Content Content::of(std::string_view text) {
  return {text.size(), [text](uint64_t offset, std::span<char> out) {
            text.copy(out.data(), out.size(), offset);
          }};
}

bool is_url(const Path& path) { return object_store_of(path) != nullptr; }

Storage& storage_of(const Path& path) {
  Storage* store = object_store_of(path);
  return store != nullptr ? *store : local_storage();
}

void mount_storage(const std::string& scheme, std::shared_ptr<Storage> storage) {
  object_stores()[scheme] = std::move(storage);
}

StorageWait::StorageWait(Poll poll)
    : poll_(std::move(poll)), outer_(std::exchange(innermost_wait, this)) {}

StorageWait::StorageWait(Millis patience, Poll poll)
    : poll_(std::move(poll)), patience_(patience), outer_(std::exchange(innermost_wait, this)) {}

StorageWait::~StorageWait() { innermost_wait = outer_; }

void StorageWait::set_default_patience(Millis patience) {
  constexpr Millis kForEver = std::chrono::years(100);
  default_patience = (patience.count() > 0 ? patience : kForEver).count();
}

std::optional<Millis> StorageWait::patience() {
  for (const StorageWait* wait = innermost_wait; wait != nullptr; wait = wait->outer_) {
    if (wait->patience_) return wait->patience_;
  }
  return default_patience < 0 ? std::nullopt : std::optional(Millis(default_patience));
}

void StorageWait::poll() {
  for (const StorageWait* wait = innermost_wait; wait != nullptr; wait = wait->outer_) {
    if (wait->poll_) wait->poll_();
    if (wait->patience_) return;
  }
}

bool try_briefly(const std::function<void()>& work) noexcept {
  try {
    const StorageWait wait(StorageWait::kBrief);
    work();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

std::optional<FileInfo> file_info(const Path& file) {
  const std::optional<Storage::Head> head = storage_of(file).head(file, 0);
  return head ? std::optional(head->info) : std::nullopt;
}

bool is_folder(const Path& path) {
  if (is_url(path)) return !storage_of(path).list(path, Storage::Depth::kAllFiles, 1).empty();
  std::error_code unreadable;
  return std::filesystem::is_directory(path.empty() ? "." : path, unreadable);
}

std::vector<FolderEntry> list_folder(const Path& folder, Storage::Depth depth) {
  return storage_of(folder).list(folder, depth, SIZE_MAX);
}

bool create_if_absent(const Path& file, std::string_view text) {
  return storage_of(file).put(file, Content::of(text), {PutOptions::kAbsent}).has_value();
}

void make_folder(const Path& folder) {
  if (!is_url(folder)) std::filesystem::create_directories(folder);
}

void move_file(const Path& from, const Path& to) { storage_of(from).move(from, to); }
void remove_file(const Path& file) { storage_of(file).remove(file); }

void remove_tree(const Path& path) {
  if (!is_url(path)) return void(std::filesystem::remove_all(path));
  for (const FolderEntry& entry : list_folder(path, Storage::Depth::kAllFiles))
    remove_file(path / entry.name);
  if (file_info(path)) remove_file(path);
}

void copy_whole_file(const Path& from, const Path& to, Permissions most) {
  const FileReader source(from);
  if (is_url(to) && !is_url(from)) {
    const auto read = [&](uint64_t offset, std::span<char> out) {
      source.read_at(offset, out.data(), out.size());
    };
    return void(storage_of(to).put(to, {source.size(), read}, {}));
  }
  FileWriter copy(to, most, Leftovers::kNone);
  std::string chunk(size_t{1} << 20, '\0');
  for (uint64_t done = 0; done < source.size(); done += chunk.size()) {
    StorageWait::poll();
    const size_t size = std::min(chunk.size(), source.size() - done);
    source.read_at(done, chunk.data(), size);
    copy.append(chunk.data(), size);
  }
  copy.commit(Durability::kSurvivesPowerLoss);
}

}  // namespace oarlock
