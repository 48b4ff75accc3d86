#pragma once

#include <atomic>
#include <future>
#include <map>
#include <memory>
#include <optional>

#include "common/core/clock.h"
#include "common/formats/run_lock.h"
#include "serving/open_model.h"

namespace oarlock {

// Writes a published folder, as its only writer. The `train` command owns it, and lends it to the
// Publisher. For one thread at a time. Its methods throw Error if a file cannot be written, and the
// published model then stays what it was.
class PublishedFolder {
 public:
  // Creates and locks the folder. Throws InputError if it cannot be had. What is published is as
  // private as `run`.
  PublishedFolder(Path folder, const Path& run);
  ~PublishedFolder();
  PublishedFolder(const PublishedFolder&) = delete;
  PublishedFolder& operator=(const PublishedFolder&) = delete;

  const Path& path() const { return folder_; }
  const PublishedIndex& index() const { return index_; }
  bool is_from_this_run() const { return index_.run == run_id_; }
  // Null until `open`, if nothing is published, or if a file is missing or damaged.
  const std::shared_ptr<const OpenModel>& model() const { return model_; }

  // Opens what an earlier start has published. Throws InputError if that is damaged.
  void open(const Poll& poll);
  // For a new run, whose path an earlier one may have had: what is published is not its own.
  void disown();
  // Names a published file that is gone or has been written to, if there is one. `model` is then
  // null.
  std::optional<Path> find_harm();

  void publish_base(const std::shared_ptr<const OpenModel>& model, const Poll& poll);
  // `result` is `model()` with `delta` applied. If the deltas then outweigh their base, a thread
  // starts to fold them into a new one.
  void publish_delta(const Delta& delta, std::shared_ptr<const OpenModel> result);
  // Call it several times a second. It takes on a new base that is ready, and removes the files
  // that readers have had time to leave.
  void tidy();
  bool is_folding() const { return fold_.valid(); }
  void cancel_fold();

 private:
  using File = PublishedIndex::File;
  struct Base {
    File file;
    OpenModel model;
  };

  void lock();
  bool has_lock() const { return lock_ && (!is_url(folder_) || !lock_->is_lost()); }
  void keep_lock();
  void write_index(const PublishedIndex& index, Permissions most);
  std::string version_of(const std::string& name) const;
  std::string new_name(const char* kind);
  Base write_base(const std::shared_ptr<const OpenModel>& model, const std::string& name,
                  const Poll& poll) const;
  Permissions permissions() const;
  void commit(std::vector<File> files, bool is_new_step);
  void start_fold();
  void finish_fold();
  void retire_unlisted();

  Path folder_;
  Path run_file_;
  uint64_t run_id_;
  std::optional<RunLock> lock_;
  PublishedIndex index_;
  std::string index_version_;  // That of its file, in an object store.
  uint64_t serial_ = 0;
  std::shared_ptr<const OpenModel> model_;
  std::map<std::string, std::string> written_;  // Each listed file's version.
  std::map<std::string, Millis> retired_;       // When each is to go.

  size_t folded_files_ = 0;  // How many of the index's files the fold replaces.
  std::atomic<bool> fold_cancelled_{false};
  std::future<Base> fold_;
};

}  // namespace oarlock
