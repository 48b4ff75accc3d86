#include "tests/sim/faulty_storage.h"

namespace oarlock::sim {

std::shared_ptr<FaultyStorage> FaultyStorage::mount() {
  auto storage = std::make_shared<FaultyStorage>();
  mount_storage("sim", storage);
  return storage;
}

auto FaultyStorage::serve(const auto& request) {
  const std::lock_guard lock(mutex_);
  if (requests_left_ == 0) throw StoreUnreachable("the store is down");
  auto answer = request();
  if (--requests_left_ == 0) throw StoreUnreachable("the answer was lost");
  return answer;
}

std::optional<Storage::Head> FaultyStorage::head(const Path& file, size_t most) {
  return serve([&]() -> std::optional<Head> {
    const auto found = objects_.find(absolute_path(file));
    if (found == objects_.end()) return std::nullopt;
    return Head{found->second.info, found->second.text.substr(0, most)};
  });
}

void FaultyStorage::read(const Path& file, const std::string& version,
                         std::span<const Range> ranges, const Sink& sink) {
  const std::optional<Head> whole = head(file, SIZE_MAX);
  if (!whole || whole->info.version != version)
    throw InputError("{} changed while it was read", file.string());
  for (const Range& range : ranges)
    sink(range.first, std::span(whole->text).subspan(range.first, range.size()));
}

std::vector<FolderEntry> FaultyStorage::list(const Path& folder, Depth depth, size_t /*enough*/) {
  return serve([&] {
    const std::string prefix = absolute_path(folder) / "";
    std::vector<FolderEntry> entries;
    for (const auto& [path, object] : objects_) {
      if (!path.starts_with(prefix)) continue;
      const std::string name = path.substr(prefix.size());
      const size_t slash = depth == Depth::kChildren ? name.find('/') : name.npos;
      if (slash == name.npos) {
        entries.push_back({name, false, object.info});
      } else if (entries.empty() || entries.back().name != name.substr(0, slash)) {
        entries.push_back({name.substr(0, slash), true});
      }
    }
    return entries;
  });
}

std::optional<std::string> FaultyStorage::put(const Path& file, const Content& content,
                                              const PutOptions& options) {
  std::string text(content.bytes, '\0');
  content.read(0, text);
  return serve([&]() -> std::optional<std::string> {
    const std::string path = absolute_path(file);
    const std::string present = objects_.contains(path) ? objects_[path].info.version : "";
    if (obeys_conditions_ && options.expected.value_or(present) != present) return std::nullopt;
    return (objects_[path] = {text, {text.size(), std::to_string(++versions_)}}).info.version;
  });
}

void FaultyStorage::move(const Path& from, const Path& to) {
  const std::optional<Head> source = head(from, SIZE_MAX);
  if (!source) throw Error("cannot move {}: there is no such file", from.string());
  put(to, Content::of(source->text), {});
  remove(from);
}

void FaultyStorage::remove(const Path& file) {
  serve([&] { return objects_.erase(absolute_path(file)); });
}

void FaultyStorage::fail_after(uint64_t requests) {
  const std::lock_guard lock(mutex_);
  requests_left_ = requests;
}

bool FaultyStorage::is_down() {
  const std::lock_guard lock(mutex_);
  return requests_left_ == 0;
}

void FaultyStorage::age(Millis time) {
  const std::lock_guard lock(mutex_);
  for (auto& [path, object] : objects_) object.info.age += time;
}

}  // namespace oarlock::sim
