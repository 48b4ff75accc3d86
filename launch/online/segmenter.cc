#include "launch/online/segmenter.h"

#include <set>

#include "launch/online/arrivals.h"
#include "launch/run/work_folder.h"
#include "worker/data/cache_file.h"

namespace oarlock {
namespace {

bool is_sound_cache(const Path& path, const Poll& poll) {
  try {
    ThreadPool alone(1);
    return CacheFile(path).rows_are_sound(alone, [&](double /*share*/) { poll(); });
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void require_logged_content(const Path& root, const StreamFile& file, const Poll& poll) {
  const Path path = root / file.name;
  const std::optional<FileInfo> info = file_info(path);
  if (!info) {
    throw InputError("the run has read {}, which is needed again under that name, and is missing",
                     path.string());
  }
  if (info->bytes < file.bytes || (poll && hash_of_start(path, file.bytes, poll) != file.hash)) {
    throw InputError("{} has changed since the run read it: its hash is not the logged one",
                     path.string());
  }
}

Segmenter::Segmenter(const Setup& setup, Path root, size_t threads, Poll poll,
                     const std::function<void(const StreamEntry&)>& logged)
    : setup_(setup),
      root_(std::move(root)),
      folder_(stream_folder(setup.run)),
      scratch_(stream_folder(work_folder(setup.run))),
      schema_(Dataset(setup.data).schema()),
      pool_(threads),
      poll_(std::move(poll)) {
  StreamLogReader reader(setup.run);
  while (const std::optional<StreamEntry> entry = reader.next()) {
    poll_();
    logged(*entry);
    if (const auto* file = std::get_if<StreamFile>(&*entry)) {
      count(*file, steady_now());
      continue;
    }
    const auto& [step, rows] = std::get<StreamSegment>(*entry);
    if (step != steps_ || rows > waiting_rows_) {
      throw InputError("{} is damaged: a line is missing before step {}",
                       stream_log_path(setup.run).string(), step);
    }
    take_waiting(rows);
  }
  if (steps_ < setup.first_step) {
    throw InputError("{} is damaged: it ends at step {}, before the checkpoint of step {}",
                     stream_log_path(setup.run).string(), steps_, setup.first_step);
  }
  const std::vector<uint64_t> kept = segment_steps(folder_);
  if (steps_ > setup.first_step && (kept.empty() || kept[0] > setup.first_step)) {
    throw InputError("the rows after step {} are no longer in {}; start another run with --replay",
                     setup.first_step, folder_.string());
  }
  log_.emplace(setup.run, reader);
  clear_leftovers();
}

// A kill may have left a segment that is not logged, and a power loss a cache that is not whole.
void Segmenter::clear_leftovers() {
  for (const uint64_t step : segment_steps(folder_)) {
    if (step >= steps_) remove_file(segment_path(folder_, step));
  }
  std::set<Path> needed = {scratch_ / setup_.data.filename()};
  for (const Waiting& waiting : waiting_) {
    needed.insert(cache_of(waiting.number));
    if (is_sound_cache(cache_of(waiting.number), poll_)) continue;
    parse_logged(waiting.file);
    std::filesystem::rename(std::exchange(parsed_, {}), cache_of(waiting.number));
  }
  for (const FolderEntry& entry : list_folder(scratch_)) {
    const Path path = scratch_ / entry.name;
    if (path.extension() == ".cache" && !needed.contains(path)) {
      std::filesystem::remove(path);
    }
  }
}

uint64_t Segmenter::parse(const StreamFile& file,
                          const std::function<void(const std::string&)>& warn) {
  if (!parsed_.empty()) std::filesystem::remove(std::exchange(parsed_, {}));
  CacheRequest request{setup_.job.data, {{root_ / file.name}}, scratch_, &schema_};
  request.progress = [this](uint64_t /*done*/, uint64_t /*total*/) { poll_(); };
  request.warn = warn;
  request.schema_sources = {setup_.data};
  request.stall = setup_.job.deadlines.stall;
  parsed_ = build_cache(request, pool_);
  return CacheFile(parsed_).footer.rows;
}

void Segmenter::parse_logged(const StreamFile& file) {
  require_logged_content(root_, file, poll_);
  if (const uint64_t rows = parse(file, {}); rows < file.skip + file.rows) {
    throw InputError("{} now gives {} rows, and gave {} when the run read it",
                     (root_ / file.name).string(), rows, file.skip + file.rows);
  }
}

void Segmenter::count(const StreamFile& file, Millis arrived) {
  if (file.rows == 0) return;
  ++files_;
  rows_ += file.rows;
  waiting_rows_ += file.rows;
  waiting_.push_back({file, files_, arrived});
}

void Segmenter::add(const StreamFile& file, Millis arrived) {
  if (file.rows > 0) std::filesystem::rename(std::exchange(parsed_, {}), cache_of(files_ + 1));
  log_->append(file);
  count(file, arrived);
}

std::vector<CacheRows> Segmenter::take_waiting(uint64_t rows) {
  waiting_rows_ -= rows;
  steps_ += divide_up(rows, setup_.job.trainer.batch);
  std::vector<CacheRows> parts;
  while (rows > 0) {
    StreamFile& file = waiting_.front().file;
    const uint64_t count = std::min(rows, file.rows);
    parts.push_back({cache_of(waiting_.front().number), file.skip, count});
    rows -= count;
    file.skip += count;
    if ((file.rows -= count) == 0) waiting_.pop_front();
  }
  return parts;
}

void Segmenter::write_segment(std::span<const CacheRows> parts, uint64_t step) const {
  const Path path = segment_path(folder_, step);
  if (!is_url(path)) return join_caches(parts, path, Durability::kSurvivesPowerLoss);
  // A coordinator that has lost its lease unawares must not replace its successor's rows.
  const Path staged = scratch_ / "segment.cache";
  join_caches(parts, staged, Durability::kVisible);
  if (!create_if_absent(path, MappedFile(staged).text()))
    throw Error("another coordinator has written {}", path.string());
  remove_file(staged);
}

void Segmenter::cut(uint64_t rows) {
  const StreamSegment segment{steps_, rows};
  const std::vector<CacheRows> parts = take_waiting(rows);
  write_segment(parts, segment.step);
  log_->append(segment);
  log_->sync();
  for (const CacheRows& part : parts) {
    if (waiting_.empty() || part.cache != cache_of(waiting_.front().number))
      std::filesystem::remove(part.cache);
  }
}

void Segmenter::prune(uint64_t step) const {
  const std::vector<uint64_t> steps = segment_steps(folder_);
  for (size_t i = 0; i + 1 < steps.size() && steps[i + 1] <= step; ++i)
    remove_file(segment_path(folder_, steps[i]));
}

}  // namespace oarlock
