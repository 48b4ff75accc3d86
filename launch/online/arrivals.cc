#include "launch/online/arrivals.h"

#include <linux/magic.h>
#include <poll.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <csignal>

#include "common/core/error.h"
#include "common/core/file_reader.h"
#include "common/core/ids.h"
#include "common/formats/settings.h"
#include "worker/data/cache_file.h"
#include "worker/data/file_names.h"
#include "worker/data/file_patterns.h"
#include "worker/data/input_file.h"

namespace oarlock {
namespace {

namespace fs = std::filesystem;

constexpr Millis kListEvery{1000};
// A large folder is listed less often, so that listing takes at most these shares of a core.
constexpr int kIdleListingShare = 50;
constexpr int kBusyListingShare = 5;
constexpr int kRemoteListingShare = 2;  // Most of that time is spent waiting.
constexpr Millis kEarlySettle{1000};
constexpr int kSettlesWithoutNewline = 12;
// So many files are remembered after they have left the folder, in case they come back.
constexpr size_t kRememberedFiles = 100'000;

int64_t nanoseconds(const statx_timestamp& time) {
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

bool lies_in(const Path& file, const Path& folder) {
  return file.native().starts_with((folder / "").native());
}

// The system refuses a lease on a file that is open for writing. File servers refuse any.
bool is_open_for_writing(const Path& path) {
  const ReadOnlyFile file(path);
  struct statfs system {};
  if (fstatfs(file.descriptor, &system) != 0 || system.f_type == NFS_SUPER_MAGIC ||
      system.f_type == CIFS_SUPER_MAGIC || system.f_type == SMB2_SUPER_MAGIC) {
    return false;
  }
  // A writer that comes before the file is closed raises a signal, and this one is ignored.
  fcntl(file.descriptor, F_SETSIG, SIGURG);
  return fcntl(file.descriptor, F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
}

bool ends_with_newline(const Path& path, uint64_t bytes) {
  const ReadOnlyFile file(path);
  char last = '\n';
  return pread(file.descriptor, &last, 1, static_cast<off_t>(bytes - 1)) != 1 || last == '\n';
}

}  // namespace

FollowedFiles FollowedFiles::of(const Path& source) {
  if (is_folder(source)) return {source};
  if (path_exists(source)) {
    throw InputError(
        "data.train: {} is a file, and data.follow takes a folder, a pattern or a pipe; name its "
        "folder or, if its writer keeps it open, pipe `tail -n +1 -F` of it to \"-\"",
        source.string());
  }
  if (is_url(source)) {
    // A folder of an object store exists only once it has a file.
    const std::string text = absolute_path(source);
    const size_t wildcard = text.find_first_of("*?[");
    if (wildcard == text.npos) return {text};
    const size_t slash = text.rfind('/', wildcard);
    return {text.substr(0, slash), text.substr(slash + 1)};
  }
  Path root = source;
  while (!fs::is_directory(root)) root = root.parent_path();
  const Path pattern = source.lexically_relative(root);
  if (pattern.begin()->native().find_first_of("*?[") == std::string::npos)
    throw InputError("data.train: there is no folder {}", (root / *pattern.begin()).string());
  return {root, pattern};
}

std::vector<Path> FollowedFiles::list(std::map<Path, FileInfo>* infos) const {
  if (!is_url(root) && !is_folder(root)) throw InputError("the folder {} is gone", root.string());
  std::vector<Path> files = expand_pattern(root, pattern, infos);
  std::erase_if(files, [](const Path& file) {
    const Names endings = {".part",       ".partial",   ".filepart", ".crdownload",
                           ".inprogress", "._COPYING_", ".temp"};
    return std::ranges::count(endings, file.extension().native()) > 0;
  });
  return files;
}

std::string hash_of_start(const Path& file, uint64_t bytes, const Poll& poll) {
  const FileReader reader(file);
  Buffer<char> chunk(std::min<uint64_t>(bytes, size_t{1} << 20));
  Hasher hasher;
  for (uint64_t done = 0; done < bytes; done += chunk.size()) {
    poll();
    const size_t size = std::min(chunk.size(), bytes - done);
    reader.read_at(done, chunk.data(), size);
    hasher.add(chunk.data(), size);
  }
  return to_hex(hasher.digest());
}

struct Arrivals::Seen {
  StreamFile file;
  int64_t modified;
};

Arrivals::Arrivals(FollowedFiles where, Millis settle, bool ends_lines, std::vector<Path> ignored)
    : where_(std::move(where)),
      settle_(settle),
      ends_lines_(ends_lines),
      ignored_(std::move(ignored)),
      events_(inotify_init1(IN_CLOEXEC | IN_NONBLOCK)),
      most_taken_(2 * kRememberedFiles) {
  std::erase_if(ignored_, [&](const Path& folder) { return lies_in(where_.root / "", folder); });
  watch(where_.root);
}

Arrivals::~Arrivals() { close(events_); }

void Arrivals::watch(const Path& folder) {
  if (is_url(folder)) return;
  const int number =
      inotify_add_watch(events_, folder.c_str(), IN_MOVED_TO | IN_CREATE | IN_CLOSE_WRITE);
  if (number >= 0) watched_[number] = folder;
}

void Arrivals::read_events() {
  alignas(inotify_event) char buffer[4096];
  for (ssize_t size = 0; (size = read(events_, buffer, sizeof(buffer))) > 0;) {
    for (const char* at = buffer; at < buffer + size;) {
      const auto& event = *reinterpret_cast<const inotify_event*>(at);
      at += sizeof(event) + event.len;
      if ((event.mask & IN_IGNORED) != 0) watched_.erase(event.wd);
      if (event.len == 0 || !watched_.contains(event.wd) || is_marker(event.name)) continue;
      const Path path = watched_[event.wd] / event.name;
      const std::string name = path.lexically_relative(where_.root);
      (event.mask & IN_MOVED_TO) != 0 ? void(moved_in_.insert(name)) : void(moved_in_.erase(name));
      if ((event.mask & IN_ISDIR) != 0) watch(path);
      listing_due_ = earliest_listing_;
    }
  }
}

void Arrivals::look(Millis most) {
  pollfd waited{events_, POLLIN};
  const Millis time = std::clamp(listing_due_ - steady_now(), Millis(0), most);
  poll(&waited, 1, static_cast<int>(time.count()));
  read_events();
  if (steady_now() >= listing_due_) list();
}

std::optional<Arrivals::Seen> Arrivals::see(const std::string& name,
                                            std::optional<FileInfo> listed) const {
  const Path path = where_.root / name;
  if (is_url(path)) {
    if (!listed) listed = file_info(path);
    if (!listed || listed->bytes == 0) return std::nullopt;
    // An object cannot be renamed, and has a version in place of a time of change.
    return Seen{{.name = name,
                 .bytes = listed->bytes,
                 .inode = hash_text(name),
                 .changed = static_cast<int64_t>(hash_text(listed->version) >> 1)}};
  }
  struct statx info {};
  if (statx(AT_FDCWD, path.c_str(), 0, STATX_BASIC_STATS | STATX_BTIME, &info) != 0 ||
      !S_ISREG(info.stx_mode) || info.stx_size == 0) {
    return std::nullopt;
  }
  // An inode is reused, so it takes a time to tell a renamed file from a new one.
  const bool has_birth = (info.stx_mask & STATX_BTIME) != 0;
  return Seen{
      {name, info.stx_size, "", info.stx_ino,
       nanoseconds(has_birth ? info.stx_btime : info.stx_mtime), nanoseconds(info.stx_ctime)},
      nanoseconds(info.stx_mtime)};
}

bool Arrivals::was_moved_in(const std::string& name) const {
  for (Path path = name; !path.empty(); path = path.parent_path()) {
    if (moved_in_.contains(path)) return true;
  }
  return false;
}

bool Arrivals::is_whole(const Seen& seen) const {
  const StreamFile& file = seen.file;
  const Path path = where_.root / file.name;
  if (is_url(path)) return true;
  // A write sets both of a file's times, and a rename only that of change. Within one tick of the
  // system's clock it takes the event to tell.
  if (file.changed == seen.modified && !was_moved_in(file.name)) {
    const auto age = std::chrono::system_clock::now().time_since_epoch() -
                     std::chrono::nanoseconds(file.changed);
    const bool is_plain = ends_lines_ && content_ending(path) == path.extension() &&
                          format_by_ending(path) != DataFormat::kParquet;
    // The rename of a file that was there before us has no event, so it is not kept waiting long.
    const bool is_early = std::chrono::nanoseconds(file.changed) < began_.time_since_epoch();
    if (age < (is_early ? std::min(settle_, kEarlySettle) : settle_) ||
        (is_plain && age < kSettlesWithoutNewline * settle_ &&
         !ends_with_newline(path, file.bytes))) {
      return false;
    }
  }
  return !is_open_for_writing(path);
}

void Arrivals::list() {
  const Millis began = steady_now();
  listing_due_ = earliest_listing_ = began + kListEvery;  // In case the listing throws.
  read_events();
  std::map<std::string, Millis> times;
  for (const Arrival& arrival : std::exchange(ready_, {})) times[arrival.file.name] = arrival.time;
  std::map<std::string, int64_t> passed;
  std::set<std::string> moved_in;
  unsettled_ = 0;
  Path folder;
  std::map<Path, FileInfo> infos;
  for (const Path& path : where_.list(&infos)) {
    if (std::ranges::any_of(ignored_, [&](const Path& own) { return lies_in(path, own); }))
      continue;
    if (path.parent_path() != folder) watch(folder = path.parent_path());
    const std::string name = path.lexically_relative(where_.root);
    const std::optional<Seen> seen = infos.contains(path) ? see(name, infos[path]) : see(name);
    if (!seen) continue;
    const StreamFile& file = seen->file;
    const auto taken = taken_.find(name);
    if (taken != taken_.end() && taken->second.file.changed == file.changed &&
        taken->second.file.inode == file.inode && taken->second.file.bytes == file.bytes) {
      continue;
    }
    if (const auto found = passed_.find(name);
        found != passed_.end() && found->second == file.changed) {
      passed.insert(*found);
      continue;
    }
    if (was_moved_in(name)) moved_in.insert(name);
    if (is_whole(*seen)) {
      ready_.push_back({file, times.contains(name) ? times[name] : began});
    } else {
      ++unsettled_;
    }
  }
  passed_ = std::move(passed);
  moved_in_ = std::move(moved_in);
  const Millis took = steady_now() - began;
  earliest_listing_ = began + kBusyListingShare * took;
  const int share = is_url(where_.root) ? kRemoteListingShare : kIdleListingShare;
  listing_due_ = began + std::max(unsettled_ > 0 ? kListEvery / 4 : kListEvery, share * took);
}

bool Arrivals::examine(StreamFile& file, const Poll& poll) {
  const Path path = where_.root / file.name;
  file.hash = hash_of_start(path, file.bytes, poll);
  const auto renamed = names_.find({file.inode, file.born});
  for (const std::string& name : {renamed != names_.end() ? renamed->second : "", file.name}) {
    const auto taken = taken_.find(name);
    if (taken == taken_.end()) continue;
    const StreamFile& before = taken->second.file;
    const bool same = before.hash == file.hash;
    if (!same &&
        (before.bytes >= file.bytes || hash_of_start(path, before.bytes, poll) != before.hash))
      continue;
    file.skip = before.skip + before.rows;
    return !same;
  }
  return examine_as_rotated(file, poll);
}

// The taken files that rotation may have compressed or copied to `name`, smallest first: a.csv and
// a.csv.1 for a.csv.2.gz, or for a.csv-20260131.
std::vector<const StreamFile*> Arrivals::rotated_to(const std::string& name) const {
  std::string stem = content_name(name);
  const std::string ending = Path(stem).extension();
  if (const size_t dash = ending.find('-'); dash != ending.npos)
    stem.resize(stem.size() - ending.size() + dash);
  std::vector<const StreamFile*> files;
  for (auto taken = stem == name ? taken_.end() : taken_.lower_bound(stem);
       taken != taken_.end() && taken->first.starts_with(stem); ++taken) {
    const char next = taken->first.c_str()[stem.size()];
    if (next == '\0' || next == '.' || next == '-') files.push_back(&taken->second.file);
  }
  std::ranges::sort(files, {}, &StreamFile::bytes);
  return files;
}

bool Arrivals::examine_as_rotated(StreamFile& file, const Poll& poll) const {
  const std::vector<const StreamFile*> earlier = rotated_to(file.name);
  if (earlier.empty()) return true;
  InputFile unpacked(Source({}, where_.root / file.name, poll));
  Buffer<char> chunk(size_t{1} << 16);
  Hasher hasher;
  uint64_t done = 0;
  bool has_more = true;
  for (const StreamFile* before : earlier) {
    while (done < before->bytes) {
      poll();
      const size_t size = unpacked.read(chunk.data(), std::min(chunk.size(), before->bytes - done));
      if (size == 0) return has_more;
      hasher.add(chunk.data(), size);
      done += size;
      has_more = true;
    }
    if (to_hex(hasher.digest()) != before->hash) continue;
    file.skip = before->skip + before->rows;
    has_more = false;
  }
  return has_more || unpacked.read(chunk.data(), 1) > 0;
}

bool Arrivals::is_unchanged(const StreamFile& file) const {
  const std::optional<Seen> now = see(file.name);
  return now && now->file.changed == file.changed && now->file.bytes == file.bytes &&
         now->file.inode == file.inode;
}

// Logs are rotated by renaming or copying, so the rows that had this name may turn up under
// another. They are kept under a name that no file can have.
void Arrivals::note_taken(const StreamFile& file) {
  if (const auto found = taken_.find(file.name); found != taken_.end()) {
    const Taken former = found->second;
    const std::pair identity(former.file.inode, former.file.born);
    const std::string key = file.name + '\0' + std::to_string(former.number);
    if (file.skip == 0) taken_[key] = former;
    if (identity != std::pair(file.inode, file.born) && names_[identity] == file.name)
      taken_[names_[identity] = key] = former;
  }
  taken_[file.name] = {file, ++takings_};
  names_[{file.inode, file.born}] = file.name;
  if (taken_.size() > most_taken_) forget_oldest();
}

void Arrivals::forget_oldest() {
  std::erase_if(taken_, [&](const auto& entry) {
    return entry.second.number + kRememberedFiles < takings_ &&
           (entry.first != entry.second.file.name || !path_exists(where_.root / entry.first));
  });
  std::erase_if(names_, [&](const auto& entry) { return !taken_.contains(entry.second); });
  most_taken_ = taken_.size() + kRememberedFiles;
}

}  // namespace oarlock
