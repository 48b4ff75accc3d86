#include "worker/data/file_patterns.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "common/core/error.h"
#include "worker/data/file_names.h"
#include "worker/data/partitions.h"
#include "worker/data/source.h"

namespace oarlock {
namespace {

namespace fs = std::filesystem;

// Runs of digits compare as numbers, so that day_2 comes before day_10.
std::string natural_key(const std::string& name) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  std::string key;
  for (auto at = name.begin(); at != name.end();) {
    const auto end = std::find_if_not(at, name.end(), is_digit);
    if (at == end) {
      key += *at == '/' ? '\0' : *at;
      ++at;
      continue;
    }
    at = std::find_if(at, end, [](char c) { return c != '0'; });
    key.append({'0', static_cast<char>(end - at)}).append(at, end);
    at = end;
  }
  return key;
}

// The state of one `expand_pattern` call.
class FileFinder {
 public:
  // Adds what `parts`, the rest of a pattern, matches below `path`.
  void match(const Path& path, std::span<const std::string> parts) {
    if (parts.empty()) return add(path);
    const std::string& part = parts[0];
    if (part.find_first_of("*?[\\") == part.npos) return match(path / part, parts.subspan(1));
    if (!is_folder(path) || (part == "**" && !is_new(path, parts.size()))) return;
    if (part == "**") match(path, parts.subspan(1));
    for (const std::string& name : names_in(path)) {
      if (part == "**") {
        if (!is_marker(name)) match(path / name, parts);
      } else if (fnmatch(part.c_str(), name.c_str(), FNM_PERIOD) == 0 && is_meant(name, part)) {
        match(path / name, parts.subspan(1));
      }
    }
  }

  std::vector<Path> files(std::map<Path, FileInfo>* infos) const {
    for (const auto& [path, entry] : listed_) {
      if (infos != nullptr && entry.info) (*infos)[path] = *entry.info;
    }
    std::vector<Path> paths;
    paths.reserve(found_.size());
    for (const auto& entry : found_) paths.emplace_back(entry.second);
    return paths;
  }

 private:
  // A wildcard passes over markers, unless the pattern spells out what makes them markers, or they
  // are plainly data.
  static bool is_meant(const std::string& name, const std::string& pattern) {
    return !is_marker(name) || is_marker(pattern) ||
           (name.starts_with('_') && pattern.ends_with(Path(name).extension().native()) &&
            format_by_ending(name));
  }

  // Links may lead to a folder twice, or in a circle.
  bool is_new(const Path& folder, size_t parts_left) {
    return visited_.emplace(canonical_path(folder.empty() ? "." : folder), parts_left).second;
  }

  bool is_folder(const Path& path) const {
    return listed_.contains(path) ? listed_.at(path).is_folder : oarlock::is_folder(path);
  }

  // A link that leads nowhere counts, so that reading it says that a part is lost.
  bool is_file(const Path& path) const {
    std::error_code absent;
    if (!is_url(path)) return fs::exists(fs::symlink_status(path, absent));
    return listed_.contains(path) ? listed_.at(path).info.has_value() : file_info(path).has_value();
  }

  // Sorted, so that a folder which two links lead to always goes by the same one.
  std::set<std::string> names_in(const Path& folder) {
    std::set<std::string> names;
    for (const FolderEntry& entry : list_folder(folder)) {
      names.insert(entry.name);
      // In an object store a name may be both a file's and a folder's.
      if (FolderEntry* known = is_url(folder) ? &listed_[folder / entry.name] : nullptr) {
        known->is_folder |= entry.is_folder;
        if (entry.info) known->info = entry.info;
      }
    }
    if (names.contains("_delta_log") || names.contains(".hoodie")) {
      throw InputError(
          "{} is a {} table, whose files also hold rows that were deleted or replaced; export the "
          "table as Parquet",
          folder.string(), names.contains(".hoodie") ? "Hudi" : "Delta Lake");
    }
    return names;
  }

  void add(const Path& path) {
    if (!is_folder(path)) {
      if (is_file(path)) found_.emplace(natural_key(path), path);
      return;
    }
    if (!is_new(path, 0)) return;
    for (const std::string& name : names_in(path)) {
      if (!is_marker(name)) add(path / name);
    }
  }

  std::map<Path, FolderEntry> listed_;  // In an object store, where each question takes a request.
  std::set<std::pair<Path, size_t>> visited_;
  std::set<std::pair<std::string, std::string>> found_;  // Each file's sort key, and its path.
};

}  // namespace

std::vector<Path> expand_pattern(const Path& base, const std::string& pattern,
                                 std::map<Path, FileInfo>* infos) {
  if (pattern == "-" || pattern == kStandardInput) return {kStandardInput};
  if (pattern.empty()) return {};
  if (is_url(pattern)) {
    const std::string url = absolute_path(pattern);
    const size_t slash = std::min(url.find('/', url.find("//") + 2), url.size());
    return expand_pattern(url.substr(0, slash), slash < url.size() ? url.substr(slash + 1) : ".",
                          infos);
  }
  FileFinder finder;
  if (const Path whole = is_url(base) ? absolute_path(base / pattern) : base / pattern;
      path_exists(whole)) {
    finder.match(whole, {});
    std::vector<Path> files = finder.files(infos);
    if (files.empty()) throw InputError("the folder {} has no file of data", whole.string());
    return files;
  }
  std::vector<std::string> parts;
  for (const Path& part : Path(pattern)) {
    // "**.csv" is short for "**/*.csv".
    const bool joined = part.native().starts_with("**") && part != "**";
    if (joined) parts.emplace_back("**");
    parts.push_back(part.native().substr(joined ? 1 : 0));
  }
  finder.match(base, parts);
  return finder.files(infos);
}

std::vector<Path> expand_patterns(const std::vector<std::string>& patterns) {
  std::vector<Path> files;
  for (const std::string& pattern : patterns) {
    refuse_unknown_url(pattern);
    const std::vector<Path> found = expand_pattern("", pattern);
    if (found.empty()) throw InputError("there is no file {}", pattern);
    files.insert(files.end(), found.begin(), found.end());
  }
  return files;
}

Path recorded_path(const Path& file) {
  Path given = absolute_path(file);
  if (is_url(file)) return given;
  // /dev/fd/63 and its like lead to no name, or to one that is gone.
  if (is_pipe(file) || given.parent_path() == "/dev/fd") return given;
  const Path resolved = fs::weakly_canonical(given);
  const auto says_the_same = [&](const Path& other) {
    const std::vector<Partition> kept = partitions_of(other);
    return content_ending(other) == content_ending(given) &&
           std::ranges::all_of(partitions_of(given), [&](const Partition& partition) {
             return std::ranges::count(kept, partition) > 0;
           });
  };
  return says_the_same(resolved) ? resolved : given;
}

}  // namespace oarlock
