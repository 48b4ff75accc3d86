#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/core/clock.h"
#include "common/core/poll.h"
#include "common/core/storage/storage.h"
#include "launch/online/stream_log.h"

namespace oarlock {

// Where followed files lie: they are those that `pattern` matches below `root`.
struct FollowedFiles {
  // Throws InputError unless `source` is a folder, or a pattern within one.
  static FollowedFiles of(const Path& source);
  // In the order of their names. It leaves out those whose names say that they are unfinished.
  // `infos` is as for expand_pattern.
  std::vector<Path> list(std::map<Path, FileInfo>* infos = nullptr) const;

  Path root;
  std::string pattern = "*";
};

// The hash of a file's first `bytes` bytes. Throws Error if they cannot be read.
std::string hash_of_start(const Path& file, uint64_t bytes, const Poll& poll);

// Finds the files that have come into a folder, are whole, and have not been taken. A Follower owns
// it. For one thread at a time.
class Arrivals {
 public:
  struct Arrival {
    StreamFile file;  // It has no hash and no rows yet.
    Millis time;      // When it was first seen whole.
  };

  // A file that was written in place is whole once it has not changed for `settle`. If
  // `ends_lines`, one without a last newline gets longer. Files below `ignored` do not count,
  // unless all files are.
  Arrivals(FollowedFiles where, Millis settle, bool ends_lines, std::vector<Path> ignored);
  ~Arrivals();
  Arrivals(const Arrivals&) = delete;
  Arrivals& operator=(const Arrivals&) = delete;

  const Path& root() const { return where_.root; }

  // Waits up to `most` for a change, and lists the folder if that is due. Throws InputError if it
  // cannot be listed.
  void look(Millis most);
  void list();
  std::deque<Arrival>& ready() { return ready_; }
  size_t unsettled() const { return unsettled_; }

  // Hashes the file, and sets `skip`. Returns false if it has nothing that has not been taken.
  // Throws Error if it cannot be read.
  bool examine(StreamFile& file, const Poll& poll);
  bool is_unchanged(const StreamFile& file) const;
  bool has_taken(const std::string& name) const { return taken_.contains(name); }
  void note_taken(const StreamFile& file);
  // The file is passed over until it changes.
  void note_passed(const StreamFile& file) { passed_[file.name] = file.changed; }

 private:
  struct Seen;
  struct Taken {
    StreamFile file;
    uint64_t number;  // Rises with each file.
  };

  std::optional<Seen> see(const std::string& name, std::optional<FileInfo> listed = {}) const;
  bool is_whole(const Seen& seen) const;
  std::vector<const StreamFile*> rotated_to(const std::string& name) const;
  bool examine_as_rotated(StreamFile& file, const Poll& poll) const;
  bool was_moved_in(const std::string& name) const;
  void read_events();
  void watch(const Path& folder);
  void forget_oldest();

  FollowedFiles where_;
  Millis settle_;
  bool ends_lines_;
  std::vector<Path> ignored_;
  std::chrono::system_clock::time_point began_ = std::chrono::system_clock::now();

  int events_;  // An inotify descriptor. Without one, or on another host's files, listings suffice.
  std::map<int, Path> watched_;
  std::set<std::string> moved_in_;  // Files and folders that have not been written to since.
  Millis listing_due_{0};
  Millis earliest_listing_{0};

  std::deque<Arrival> ready_;
  size_t unsettled_ = 0;
  std::map<std::string, int64_t> passed_;                      // By name, StreamFile::changed.
  std::map<std::string, Taken> taken_;                         // By name.
  std::map<std::pair<uint64_t, int64_t>, std::string> names_;  // By inode and time of birth.
  uint64_t takings_ = 0;
  size_t most_taken_;
};

}  // namespace oarlock
