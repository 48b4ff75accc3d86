#include "serving/folder_watcher.h"

#include "common/core/storage/storage.h"

namespace oarlock {

FolderWatcher::FolderWatcher(Path folder, Bundle::Verify verify)
    : folder_(std::move(folder)), verify_(verify) {
  if (is_published_folder(folder_)) return;
  throw InputError("{} {}, so there is nothing to follow; name the folder of a job's publish.to",
                   folder_.string(),
                   path_exists(folder_) ? "is not a published folder" : "does not exist");
}

// Null if a new base has replaced the files meanwhile.
std::shared_ptr<const OpenModel> FolderWatcher::open(const PublishedIndex& index,
                                                     const Poll& poll) const {
  if (!latest_ || !index.extends(latest_->published())) {
    const auto model = std::make_shared<OpenModel>(folder_, verify_, poll);
    model->bundle()->expect_scattered_reads();
    return model;
  }
  try {
    const auto model = std::make_shared<OpenModel>(*latest_);
    model->catch_up(index, poll);
    return model;
  } catch (const InputError&) {
    if (read_published_index(folder_).extends(index)) throw;
    return nullptr;
  }
}

std::shared_ptr<const OpenModel> FolderWatcher::next(const Poll& poll) {
  constexpr Millis kTimeUntilRetry{5000};
  PublishedIndex index;
  if (is_unreachable_ && steady_now() - failed_at_ < kTimeUntilRetry) return nullptr;
  is_unreachable_ = false;
  // While there is a model to go on with, a store that is down must not hold up the caller.
  const StorageWait wait = latest_ ? StorageWait(StorageWait::kBrief, poll) : StorageWait(poll);
  try {
    index = read_published_index(folder_);
    if (!index.files.empty() && index == failed_ && steady_now() - failed_at_ < kTimeUntilRetry)
      return nullptr;
    problem_.clear();
    if (index.files.empty() || (latest_ && index.files == latest_->published().files))
      return nullptr;
    std::shared_ptr<const OpenModel> model = open(index, poll);
    if (model) latest_ = model;
    return model;
  } catch (const Error& error) {
    is_unreachable_ = dynamic_cast<const StoreUnreachable*>(&error) != nullptr;
    problem_ = error.what();
    failed_ = index;
    failed_at_ = steady_now();
    return nullptr;
  }
}

}  // namespace oarlock
