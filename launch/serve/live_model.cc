#include "launch/serve/live_model.h"

#include <algorithm>

#include "common/core/storage/storage.h"
#include "common/protocol/messages.h"

namespace oarlock {
namespace {

// An object store cannot hold an empty folder, so there a missing one is as good.
bool is_empty_folder(const Path& path) {
  return (is_url(path) ? !file_info(path) : is_folder(path)) &&
         std::ranges::all_of(list_folder(path),
                             [](const FolderEntry& entry) { return entry.name.starts_with('.'); });
}

}  // namespace

LiveModel::LiveModel(Path path, Pick pick, std::vector<Path> candidates, const Poll& poll)
    : path_(std::move(path)), candidate_files_{std::move(candidates)} {
  if (!is_url(path_) && !path_exists(path_)) {
    throw InputError("{} does not exist; to wait for a job to publish there, make the folder first",
                     path_.string());
  }
  if (!is_empty_folder(path_) && !is_published_folder(path_)) {
    const auto stored = std::make_shared<OpenModel>(path_, Bundle::Verify::kAll, poll, pick);
    if (stored->bundle() != nullptr) stored->bundle()->expect_scattered_reads();
    serve(stored, poll);
    return;
  }
  look(poll);
  if (!problem_.empty()) throw InputError("{}", problem_);
  thread_ = std::thread([this] {
    const Poll until_closed = [this] {
      if (closing_) throw Error("the server is stopping");
    };
    const StorageWait wait(until_closed);
    while (!closing_) {
      std::this_thread::sleep_for(FolderWatcher::period(path_));
      look(until_closed);
    }
  });
}

LiveModel::~LiveModel() {
  closing_ = true;
  if (thread_.joinable()) thread_.join();
}

void LiveModel::look(const Poll& poll) {
  std::erase_if(former_, [](const auto& served) { return served.use_count() == 1; });
  try {
    if (!watcher_ && !is_published_folder(path_)) return;
    if (!watcher_) watcher_.emplace(path_, Bundle::Verify::kAll);
    if (std::shared_ptr<const OpenModel> next = watcher_->next(poll)) {
      serve(std::move(next), poll);
      failure_.clear();
    }
  } catch (const std::exception&) {
    failure_ = current_failure().message;
  }
  const std::lock_guard lock(mutex_);
  problem_ = watcher_ && !watcher_->problem().empty() ? watcher_->problem() : failure_;
}

void LiveModel::serve(std::shared_ptr<const OpenModel> stored, const Poll& poll) {
  const std::vector<std::string> missing = stored->data_options().missing;
  const Model model(stored, 1);
  const auto served = std::make_shared<ServedModel>(
      ServedModel{std::move(stored),
                  model,
                  {model.columns(), missing.empty() ? "" : missing[0]},
                  model.score_names().empty() ? model.class_names() : model.score_names()});
  if (!candidate_files_.files.empty()) served->retrieval = rank_candidates(*served, poll);
  const std::lock_guard lock(mutex_);
  if (current_) former_.push_back(current_);
  current_ = served;
}

ServedModel::Retrieval LiveModel::rank_candidates(const ServedModel& served, const Poll& poll) {
  const OpenModel& stored = *served.stored;
  if (!retrieval_of(stored.program()))
    throw InputError("--candidates is for a model that retrieves, such as two_tower");
  const Schema schema = stored.schema();
  const Tower tower(stored.program(), schema, Side::kCandidate);
  ThreadPool pool(1);
  const std::shared_ptr<const ServedModel> before = current();
  std::shared_ptr<const Dataset> candidates;
  if (before && before->stored->schema_text() == stored.schema_text()) {
    candidates = before->retrieval->candidates;
  } else {
    const ScratchFolder scratch;  // The cache stays mapped.
    CacheRequest request{
        stored.data_options(), candidate_files_, scratch.path(), &schema, false, {size_t{0}}};
    request.progress = [&](uint64_t /*done*/, uint64_t /*total*/) { poll(); };
    Schema of_tower;
    tower.aim(request, of_tower);
    candidates = std::make_shared<Dataset>(build_cache(request, pool));
  }
  return {candidates,
          catalog_of_rows(tower, {tower.program(), stored.parameters(), *candidates, pool, poll}),
          {served.model.tower(Side::kQuery).columns(), served.columns.missing()}};
}

std::shared_ptr<const ServedModel> LiveModel::current() const {
  const std::lock_guard lock(mutex_);
  return current_;
}

std::string LiveModel::problem() const {
  const std::lock_guard lock(mutex_);
  return problem_;
}

}  // namespace oarlock
