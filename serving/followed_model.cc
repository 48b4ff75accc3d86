#include "serving/followed_model.h"

#include <mutex>

#include "serving/folder_watcher.h"

namespace oarlock {

struct FollowedModel::State {
  State(const Path& folder, const LoadOptions& options)
      : watcher(folder, options.verify ? Bundle::Verify::kAll : Bundle::Verify::kAllButTables),
        threads(options.threads) {}

  void look(const Poll& poll = {}) {
    std::optional<Model> other;
    if (const std::shared_ptr<const OpenModel> next = watcher.next(poll))
      other.emplace(next, threads);
    looked_at = steady_now();
    const std::lock_guard lock(mutex);
    if (other) model.swap(other);
    problem = watcher.problem();
  }

  std::mutex looking;  // Guards the next two.
  FolderWatcher watcher;
  Millis looked_at{0};
  const size_t threads;
  std::mutex mutex;  // Guards the rest.
  std::optional<Model> model;
  std::string problem;
};

FollowedModel::FollowedModel(const Path& folder, const LoadOptions& options)
    : state_(std::make_shared<State>(folder, options)) {
  state_->look(options.poll);
  if (!state_->problem.empty()) throw InputError("{}", state_->problem);
  if (!state_->model) throw InputError("{} has no published model yet", folder.string());
}

Model FollowedModel::current() const {
  if (const std::unique_lock lock(state_->looking, std::try_to_lock);
      lock && steady_now() - state_->looked_at >= FolderWatcher::period(state_->watcher.folder())) {
    state_->look();
  }
  const std::lock_guard lock(state_->mutex);
  return *state_->model;
}

std::string FollowedModel::problem() const {
  const std::lock_guard lock(state_->mutex);
  return state_->problem;
}

}  // namespace oarlock
