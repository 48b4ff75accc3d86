// The Storage of the file system.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "common/core/file_reader.h"
#include "common/core/storage/storage.h"

namespace oarlock {
namespace {

class LocalStorage final : public Storage {
 public:
  std::optional<Head> head(const Path& file, size_t most) override {
    struct stat info {};
    if (stat(file.c_str(), &info) != 0 || !S_ISREG(info.st_mode)) return std::nullopt;
    const auto written =
        std::chrono::seconds(info.st_mtim.tv_sec) + std::chrono::nanoseconds(info.st_mtim.tv_nsec);
    Head head{{static_cast<uint64_t>(info.st_size),
               fmt::format("{} {} {}", info.st_ino, info.st_size, written.count()),
               std::chrono::floor<Millis>(std::chrono::system_clock::now().time_since_epoch() -
                                          written)}};
    head.text.resize(std::min<uint64_t>(most, head.info.bytes));
    if (!head.text.empty()) FileReader(file).read_at(0, head.text.data(), head.text.size());
    return head;
  }

  void read(const Path& file, const std::string& version, std::span<const Range> ranges,
            const Sink& sink) override {
    const FileReader reader(file);
    if (version_of(file) != version)
      throw InputError("{} changed while it was read", file.string());
    for (const Range& range : ranges) {
      std::string bytes(range.size(), '\0');
      reader.read_at(range.first, bytes.data(), bytes.size());
      sink(range.first, bytes);
    }
  }

  std::vector<FolderEntry> list(const Path& folder, Depth depth, size_t enough) override {
    std::vector<FolderEntry> entries;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder.empty() ? "." : folder, error), end;
         !error && entry != end && entries.size() < enough; entry.increment(error)) {
      std::error_code dangling;
      FolderEntry own{entry->path().filename(), entry->is_directory(dangling)};
      if (depth == Depth::kChildren || !own.is_folder) {
        entries.push_back(std::move(own));
        continue;
      }
      for (const FolderEntry& below : list(entry->path(), depth, enough))
        entries.push_back({own.name + '/' + below.name});
    }
    if (error && error != std::errc::no_such_file_or_directory &&
        error != std::errc::not_a_directory) {
      throw InputError("cannot read the folder {}: {}", folder.string(), error.message());
    }
    return entries;
  }

  // Of the conditions only kAbsent holds against a racing writer. The file system has locks for
  // what an object store needs the other for.
  std::optional<std::string> put(const Path& file, const Content& content,
                                 const PutOptions& options) override {
    if (options.expected && version_of(file) != *options.expected) return std::nullopt;
    if (options.expected == PutOptions::kAbsent) {
      const int descriptor = open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
      if (descriptor < 0 && errno == EEXIST) return std::nullopt;
      if (descriptor < 0) throw Error("cannot create {}: {}", file.string(), system_reason());
      close(descriptor);
      if (content.bytes == 0) return version_of(file);
    }
    std::string text(content.bytes, '\0');
    content.read(0, text);
    write_file(file, text, Durability::kSurvivesPowerLoss);
    return version_of(file);
  }

  void move(const Path& from, const Path& to) override { std::filesystem::rename(from, to); }
  void remove(const Path& file) override { std::filesystem::remove(file); }

 private:
  std::string version_of(const Path& file) { return head(file, 0).value_or(Head()).info.version; }
};

}  // namespace

Storage& local_storage() {
  static Storage& storage = *new LocalStorage();  // Threads may use it while the process exits.
  return storage;
}

}  // namespace oarlock
