#pragma once

#include <deque>
#include <functional>

#include "launch/online/stream_log.h"
#include "launch/run/setup.h"
#include "worker/data/segments.h"

namespace oarlock {

// Parses a stream's files, cuts their rows into segments, and logs both. A step has its rows once
// its segment and that segment's entry are durable, so no restart can give it others. A Follower
// owns it. For one thread at a time.
class Segmenter {
 public:
  // Goes on where the run's log ends, and gives `logged` each of its entries. The files lie below
  // `root`. `setup` must outlive this object. `poll` may throw to cancel any call.
  Segmenter(const Setup& setup, Path root, size_t threads, Poll poll,
            const std::function<void(const StreamEntry&)>& logged);

  // Parses the file, and returns its number of rows. Throws InputError if it is bad. The warnings
  // are those of `build_cache`.
  uint64_t parse(const StreamFile& file, const std::function<void(const std::string&)>& warn);
  // Takes the file that was last parsed, which came at the time `arrived`.
  void add(const StreamFile& file, Millis arrived);
  // Parses a logged file again. Throws InputError, naming it, unless it has the logged content.
  void parse_logged(const StreamFile& file);

  // Makes a segment of the first `rows` waiting rows.
  void cut(uint64_t rows);
  // Removes the segments that no step from `step` on needs.
  void prune(uint64_t step) const;

  uint64_t files() const { return files_; }
  uint64_t rows() const { return rows_; }
  uint64_t steps() const { return steps_; }
  uint64_t waiting_rows() const { return waiting_rows_; }  // Those in no segment yet.
  Millis waiting_since() const { return waiting_.front().arrived; }

 private:
  struct Waiting {
    StreamFile file;  // `skip` and `rows` move on as rows are cut.
    uint64_t number;
    Millis arrived;
  };

  Path cache_of(uint64_t number) const { return scratch_ / fmt::format("file-{}.cache", number); }
  void count(const StreamFile& file, Millis arrived);
  std::vector<CacheRows> take_waiting(uint64_t rows);
  void write_segment(std::span<const CacheRows> parts, uint64_t step) const;
  void clear_leftovers();

  const Setup& setup_;
  Path root_;
  Path folder_;
  Path scratch_;  // For the files' caches. It is `folder_`, unless that is in an object store.
  Schema schema_;
  ThreadPool pool_;
  Poll poll_;
  std::optional<StreamLogWriter> log_;
  Path parsed_;  // The cache of the file that was last parsed, until that is added.
  std::deque<Waiting> waiting_;
  uint64_t waiting_rows_ = 0;
  uint64_t files_ = 0;
  uint64_t rows_ = 0;
  uint64_t steps_ = 0;
};

// Throws InputError, naming the file, unless it starts with the bytes that the log says. With an
// empty `poll`, it checks only that they are there.
void require_logged_content(const Path& root, const StreamFile& file, const Poll& poll);

}  // namespace oarlock
