#include "launch/online/follower.h"

#include "common/core/text.h"
#include "common/formats/checkpoint_folder.h"
#include "common/formats/utf8.h"
#include "launch/run/privacy.h"
#include "launch/run/work_folder.h"
#include "worker/data/file_names.h"
#include "worker/data/readers.h"
#include "worker/data/source.h"

namespace oarlock {
namespace {

constexpr uint64_t kSegmentRows = uint64_t{1} << 18;
constexpr uint64_t kSegmentsAhead = 2;
// Transforms are fitted on the first files, up to the one that passes either of these.
constexpr uint64_t kFitBytes = uint64_t{1} << 28;
constexpr size_t kFitFiles = 1000;
constexpr Millis kTurn{25};
constexpr Millis kLongestTaking{200};  // Rows are cut after this long, even if more files wait.
constexpr size_t kKnownArrivals = 4096;

// Ends the follower's thread. It is no Error, so that nothing takes it for a bad file.
struct Cancelled {};

bool is_enough_to_fit(size_t files, uint64_t bytes) {
  return files >= kFitFiles || bytes >= kFitBytes;
}

}  // namespace

std::optional<DataFormat> format_of_followed(const Path& source) {
  if (is_pipe(source)) return std::nullopt;
  try {
    for (const Path& file : FollowedFiles::of(source).list()) {
      if (const std::optional<DataFormat> format = format_by_ending(file)) return format;
    }
  } catch (const InputError&) {
    // Whoever follows the source says what is wrong with it.
  }
  return std::nullopt;
}

std::vector<Path> first_followed_files(const Job& job) {
  const Path& source = job.follow->source;
  if (is_pipe(source)) return {source};
  std::vector<Path> files;
  uint64_t bytes = 0;
  for (const Path& file : FollowedFiles::of(source).list()) {
    if (is_enough_to_fit(files.size(), bytes)) break;
    bytes += file_info(files.emplace_back(file)).value_or(FileInfo()).bytes;
  }
  if (files.empty()) throw InputError("data.train: {} has no file yet", source.string());
  return files;
}

Follower::Follower(const Path& run, const Job& job) : run_(canonical_path(run)), job_(job) {
  const FollowOptions& follow = *job.follow;
  const bool piped = is_pipe(follow.source);
  if (!follow.replay.empty()) {
    root_ = piped ? spool_folder(follow.replay) : FollowedFiles::of(follow.source).root;
    check_replay();
    return;
  }
  if (piped) spool_.emplace(follow.source, spool_folder(run_), job.data);
  std::vector<Path> own = {run_};
  if (job.publish) own.push_back(job.publish->to);
  arrivals_.emplace(piped ? FollowedFiles{spool_folder(run_)} : FollowedFiles::of(follow.source),
                    follow.settle, job.data.format != DataFormat::kParquet,
                    piped ? std::vector<Path>() : own);
  root_ = arrivals_->root();
  if (canonical_path(root_) == run_)
    throw InputError("--out {} is the followed folder; name another", run.string());
}

// Finds the replay's end, and whether the files up to there still exist.
void Follower::check_replay() {
  const Path& source = job_.follow->replay;
  const Job theirs = read_setup(source).job;
  if (!theirs.follow) throw InputError("{} has followed no stream to replay", source.string());
  Job ours = job_;
  ours.resolved.erase("train.replay");
  if (theirs.resolved.contains("train.replay"))
    ours.resolved["train.replay"] = theirs.resolved.at("train.replay");
  if (const auto changes = changes_to_training(theirs, ours); !changes.empty())
    throw InputError("cannot replay {} with a different job: {}", source.string(), changes[0]);

  const std::vector<uint64_t> saved = CheckpointFolder(source).steps();
  const bool is_asked = job_.steps > 0 && job_.steps != theirs.steps;
  const uint64_t wanted = is_asked                         ? job_.steps
                          : saved.empty() || saved[0] == 0 ? UINT64_MAX
                                                           : saved[0];
  const bool is_new = CheckpointFolder(run_).steps().empty();
  StreamLogReader log(source);
  uint64_t steps = 0;
  for (std::optional<StreamEntry> entry; steps < wanted && (entry = log.next());) {
    if (const auto* segment = std::get_if<StreamSegment>(&*entry)) {
      steps += divide_up(segment->rows, job_.trainer.batch);
    } else if (const StreamFile& file = std::get<StreamFile>(*entry); is_new && file.rows > 0) {
      require_logged_content(root_, file, {});
    }
  }
  if (steps == 0 || (is_asked && steps < wanted)) {
    throw InputError("{} has logged only {}, so there is no step {} to replay", source.string(),
                     counted(steps, "step"), is_asked ? wanted : 1);
  }
  last_step_ = std::min(wanted, steps);
  replayed_.emplace(source);
}

void Follower::await_files(Log& log, const Poll& poll) {
  if (!arrivals_) return;
  arrivals_->list();
  if (arrivals_->ready().empty()) {
    log.info(fmt::format("waiting for {} {}",
                         arrivals_->unsettled() > 0 ? "the files to settle in" : "rows from",
                         job_.follow->source.string()));
  }
  await_ready(poll);
}

void Follower::await_ready(const Poll& poll) {
  while (arrivals_->ready().empty()) {
    poll();
    const bool ended = spool_ && spool_->has_ended();
    ended ? arrivals_->list() : arrivals_->look(kTurn);
    if (ended && arrivals_->ready().empty())
      throw InputError("{} has ended without a row", job_.follow->source.string());
  }
}

Path Follower::first_rows(CacheRequest& request, bool resumed, const std::function<Path()>& build,
                          const Poll& poll) {
  Path cache = stream_folder(run_) / "first-rows.cache";
  request.folder = stream_folder(work_folder(run_));
  request.files.files.clear();
  if (resumed) {
    if (path_exists(cache)) return cache;
    throw InputError("cannot resume {}: {} is missing", run_.string(), cache.string());
  }
  std::vector<StreamFile> files = replayed_ ? replayed_->first_files() : std::vector<StreamFile>();
  for (const StreamFile& file : files) require_logged_content(root_, file, poll);
  // The files may have grown since, so fitting on them again could give other transforms.
  const auto copy_replayed = [&] {
    Path copy = request.folder / "copy.cache";
    const Path theirs = stream_folder(job_.follow->replay) / cache.filename();
    if (!path_exists(theirs)) throw InputError("cannot replay: {} is missing", theirs.string());
    make_folder(request.folder);
    copy_whole_file(theirs, copy, permissions_from({&theirs, 1}, request.folder));
    return copy;
  };
  uint64_t bytes = 0;
  for (size_t i = 0; arrivals_ && i < arrivals_->ready().size() && !is_enough_to_fit(i, bytes);
       ++i) {
    const StreamFile& file = arrivals_->ready()[i].file;
    if (is_utf8(file.name)) bytes += files.emplace_back(file).bytes;
  }
  const auto build_of = [&](std::span<const StreamFile> chosen) {
    request.files.files.clear();
    for (const StreamFile& file : chosen) request.files.files.push_back(root_ / file.name);
    return replayed_ ? copy_replayed() : build();
  };
  Path built;
  try {
    built = build_of(files);
  } catch (const NoRows&) {
    for (const StreamFile& file : files) arrivals_->note_passed(file);
    arrivals_->list();
    await_ready(poll);
    return first_rows(request, resumed, build, poll);
  } catch (const InputError&) {
    if (replayed_ || files.size() < 2) throw;
    // A bad file is set aside once its turn comes. If all are bad, the job is at fault.
    std::erase_if(files, [&](const StreamFile& file) {
      try {
        std::filesystem::remove(build_of({&file, 1}));
        return false;
      } catch (const InputError&) {
        return true;
      }
    });
    if (files.empty()) throw;
    built = build_of(files);
  }
  for (StreamFile& file : files) {
    if (arrivals_) file.hash = hash_of_start(root_ / file.name, file.bytes, poll);
    keep_as_private_as(root_ / file.name);
  }
  sync_path(built);
  is_url(cache) ? copy_whole_file(built, cache) : move_file(built, cache);
  begin_stream_log(run_, files);
  return cache;
}

void Follower::start(const Setup& setup, size_t threads, const Poll& poll) {
  segment_rows_ = round_up(kSegmentRows, job_.trainer.batch);
  steps_ = setup.steps;
  trained_ = setup.first_step;
  starting_poll_ = poll;
  const Poll own_poll = [this] {
    if (starting_poll_) starting_poll_();
    if (closing_) throw Cancelled();
  };
  segmenter_.emplace(setup, root_, threads, own_poll, [this](const StreamEntry& entry) {
    if (replayed_) replayed_->next();
    if (const auto* file = std::get_if<StreamFile>(&entry); file != nullptr && arrivals_)
      arrivals_->note_taken(*file);
  });
  starting_poll_ = {};
  state_.status = {segmenter_->files(), segmenter_->rows(), segmenter_->steps()};
  thread_ = std::thread([this] { run(); });
}

void Follower::stop() {
  closing_ = true;
  if (thread_.joinable()) thread_.join();
}

void Follower::run() {
  const StorageWait wait([this] {
    if (closing_) throw Cancelled();
  });
  try {
    while (!closing_) {
      if (prune_due_.exchange(false)) prune();
      replayed_ ? replay() : follow();
      const std::lock_guard lock(mutex_);
      state_.status.files = segmenter_->files();
      state_.status.rows = segmenter_->rows();
      state_.status.unsettled = arrivals_ ? arrivals_->unsettled() : 0;
    }
  } catch (const Cancelled&) {
  } catch (const std::exception&) {
    const std::lock_guard lock(mutex_);
    failure_ = std::current_exception();
  }
}

bool Follower::has_room() const {
  const uint64_t ahead = kSegmentsAhead * segment_rows_ / job_.trainer.batch;
  return segmenter_->steps() < std::min(steps_, trained_ + ahead);
}

void Follower::replay() {
  if (!has_room()) return std::this_thread::sleep_for(kTurn);
  const std::optional<StreamEntry> entry = replayed_->next();
  if (!entry)
    throw InputError("{} has been cut short", stream_log_path(job_.follow->replay).string());
  if (const auto* segment = std::get_if<StreamSegment>(&*entry)) {
    if (segment->step == segmenter_->steps() && segment->rows <= segmenter_->waiting_rows())
      return cut(segment->rows);
    throw InputError("{} is damaged: a line is missing before step {}",
                     stream_log_path(job_.follow->replay).string(), segment->step);
  }
  const StreamFile& file = std::get<StreamFile>(*entry);
  if (file.rows > 0) {
    keep_as_private_as(root_ / file.name);
    segmenter_->parse_logged(file);
  }
  segmenter_->add(file, steady_now());
}

// A folder that cannot be listed for a while, as on a file server, does not end the job.
void Follower::look(Millis most) {
  try {
    arrivals_->look(most);
  } catch (const std::runtime_error& error) {
    if (std::exchange(listing_problem_, error.what()) != error.what())
      tell({"cannot list the followed files", error.what()});
  }
}

void Follower::follow() {
  std::deque<Arrivals::Arrival>& ready = arrivals_->ready();
  const bool pipe_ended = spool_ && spool_->has_ended();
  if (spool_) spool_->pause(!has_room() && !ready.empty());
  const uint64_t batch = job_.trainer.batch;
  if (!has_room()) return look(kTurn);
  if (ready.empty() && segmenter_->waiting_rows() < batch) {
    look(kTurn);
    if (pipe_ended) arrivals_->list();
  }

  const Millis began = steady_now();
  while (!ready.empty() && segmenter_->waiting_rows() < segment_rows_ &&
         steady_now() - began < kLongestTaking) {
    Arrivals::Arrival next = std::move(ready.front());
    ready.pop_front();
    take(std::move(next));
  }
  const uint64_t waiting = segmenter_->waiting_rows();
  if (waiting >= batch) return cut(std::min(waiting, segment_rows_) / batch * batch);
  if (!ready.empty()) return;
  if (waiting > 0) {
    if (pipe_ended || steady_now() - segmenter_->waiting_since() >= job_.follow->max_wait)
      cut(waiting);
    return;
  }
  if (!pipe_ended) return;
  arrivals_->list();
  const std::lock_guard lock(mutex_);
  state_.ended = ready.empty() && arrivals_->unsettled() == 0;
}

void Follower::take(Arrivals::Arrival arrival) {
  StreamFile& file = arrival.file;
  if (spool_ && (unpruned_bytes_ += file.bytes) > job_.follow->spool_bytes / 16) prune_due_ = true;
  if (!is_utf8(file.name)) return set_aside(file, "its name is not UTF-8");
  std::vector<std::string> warnings;
  try {
    const bool has_more = arrivals_->examine(file, [this] {
      if (closing_) throw Cancelled();
    });
    if (has_more) {
      const uint64_t rows =
          segmenter_->parse(file, [&](const std::string& text) { warnings.push_back(text); });
      file.rows = rows - std::min(rows, file.skip);
    }
  } catch (const NoRows&) {
    return arrivals_->note_passed(file);
  } catch (const Error& error) {
    // A file that has changed or gone meanwhile is seen anew. Any other failure is not the file's.
    if (!arrivals_->is_unchanged(file)) return;
    if (dynamic_cast<const InputError*>(&error) == nullptr) throw;
    return set_aside(file, error.what());
  }
  if (!arrivals_->is_unchanged(file)) return;
  arrivals_->note_taken(file);
  if (set_aside_.erase(file.name) > 0) tell({"took " + quote(file.name) + ", which is now sound"});
  // One that has only been touched, renamed or copied is logged, so that a resumed run knows it.
  if (file.rows == 0) return segmenter_->add(file, arrival.time);
  keep_as_private_as(root_ / file.name);
  segmenter_->add(file, arrival.time);
  for (const std::string& warning : warnings) tell({"read " + quote(file.name), warning});
  if (file.skip > 0) tell({quote(file.name) + " has grown, so its new rows are taken too"});
}

void Follower::set_aside(const StreamFile& file, const std::string& cause) {
  arrivals_->note_passed(file);
  set_aside_.insert(file.name);
  tell({"set aside " + quote(file.name), cause});
  const std::lock_guard lock(mutex_);
  ++state_.status.set_aside;
  state_.status.last_set_aside = file.name;
}

void Follower::keep_as_private_as(const Path& file) {
  const Permissions most = most_ & permissions_from({&file, 1}, run_);
  if (std::exchange(most_, most) != most) limit_run(run_, most);
}

void Follower::cut(uint64_t rows) {
  const std::pair arrival(segmenter_->steps(), segmenter_->waiting_since());
  segmenter_->cut(rows);
  const std::lock_guard lock(mutex_);
  state_.status.available = segmenter_->steps();
  state_.status.files = segmenter_->files();
  state_.status.rows = segmenter_->rows();
  arrived_.insert(arrival);
  if (arrived_.size() > kKnownArrivals) arrived_.erase(arrived_.begin());
}

// Segments stay for as long as a kept checkpoint could be gone back to. The spool serves only a
// replay, once its files have been taken.
void Follower::prune() {
  const std::vector<uint64_t> saved = CheckpointFolder(run_).steps();
  if (!saved.empty()) segmenter_->prune(saved[std::min(job_.checkpoint.keep, saved.size()) - 1]);
  if (!spool_) return;
  std::map<Path, FileInfo> infos;
  const std::vector<Path> files = FollowedFiles{root_}.list(&infos);
  unpruned_bytes_ = 0;
  uint64_t bytes = 0;
  bool is_done = false;  // A file before one that was taken has been taken or set aside.
  for (size_t i = files.size(); i-- > 0;) {
    is_done |= arrivals_->has_taken(files[i].filename());
    bytes += is_url(root_) ? infos.at(files[i]).bytes : std::filesystem::file_size(files[i]);
    // The first file stays so that a pipe which starts over is known, and the newest so that its
    // number is not given again.
    if (bytes > job_.follow->spool_bytes && i > 0 && i + 1 < files.size() && is_done) {
      remove_file(files[i]);
    }
  }
}

void Follower::tell(Notice notice) {
  const std::lock_guard lock(mutex_);
  notices_.push_back(std::move(notice));
}

Follower::State Follower::state() const {
  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  return state_;
}

std::vector<Notice> Follower::take_notices() {
  const std::lock_guard lock(mutex_);
  return std::exchange(notices_, {});
}

std::optional<Millis> Follower::arrival_of(uint64_t step) const {
  const std::lock_guard lock(mutex_);
  const auto later = arrived_.upper_bound(step);
  return later == arrived_.begin() ? std::nullopt : std::optional(std::prev(later)->second);
}

}  // namespace oarlock
