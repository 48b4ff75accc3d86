#include "launch/training/evaluator.h"

#include "launch/run/checkpoint_folder.h"
#include "launch/run/saved_model.h"

namespace oarlock {
namespace {

std::string summary(uint64_t step, const Metrics& metrics) {
  std::string text = fmt::format("step {} valid: loss {:.5g}", step, metrics.loss);
  if (metrics.auc) return text + fmt::format(", auc {:.4f}", *metrics.auc);
  if (metrics.rmse) return text + fmt::format(", rmse {:.4f}", *metrics.rmse);
  return metrics.accuracy ? text + fmt::format(", accuracy {:.4f}", *metrics.accuracy) : text;
}

}  // namespace

Evaluator::Evaluator(const Setup& setup, size_t threads)
    : setup_(setup), threads_(threads), period_(eval_period(setup)), history_(setup.run) {
  const CheckpointFolder folder(setup.run);
  standing_ = find_standing();
  if (!standing_.out_of_patience) {
    history_.forget_after(setup.first_step);
    standing_ = find_standing();
  }
  if (period_ == 0) return;
  for (const uint64_t step : folder.steps()) {
    if (step > history_.last_step()) saved(step);
  }
  thread_ = std::thread([this] { run(); });
}

// An earlier start, with other settings, may have pruned what now counts as the best. There is then
// no going back to it, so the search begins after it.
History::Standing Evaluator::find_standing() {
  while (true) {
    const History::Standing found = history_.standing(setup_.job.evaluation, period_, first_);
    if (!found.best || is_there(CheckpointFolder(setup_.run).finished(*found.best))) return found;
    first_ = *found.best + 1;
  }
}

Evaluator::~Evaluator() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void Evaluator::saved(uint64_t step) {
  const std::lock_guard lock(mutex_);
  if (period_ > 0 && step % period_ == 0 && !standing_.out_of_patience) waiting_.insert(step);
  changed_.notify_all();
}

std::set<uint64_t> Evaluator::needed() const {
  const std::lock_guard lock(mutex_);
  std::set<uint64_t> steps = waiting_;
  if (standing_.best) steps.insert(*standing_.best);
  return steps;
}

bool Evaluator::is_behind() const {
  const std::lock_guard lock(mutex_);
  return waiting_.size() > 1;
}

History::Standing Evaluator::standing() const {
  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  return standing_;
}

std::vector<std::string> Evaluator::take_news() {
  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  return std::exchange(news_, {});
}

std::optional<Metrics> Evaluator::measure(uint64_t step, Manifest& manifest,
                                          const Poll& poll) const {
  const Path checkpoint = CheckpointFolder(setup_.run).finished(step);
  manifest = read_manifest(checkpoint);
  if (setup_.valid_data.empty() || setup_.job.script) return std::nullopt;
  const SavedModel model(checkpoint, poll);
  ThreadPool pool(threads_);
  return evaluate({model.program, StoredParameters(model.checkpoint, model.program.specs()),
                   Dataset(setup_.valid_data), pool, poll});
}

void Evaluator::run() {
  const Poll poll = [this] {
    advanced_ = true;
    if (closing_) throw Error("it was cancelled");
  };
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return closing_ || !waiting_.empty(); });
    if (closing_) return;
    const uint64_t step = *waiting_.begin();
    lock.unlock();
    try {
      Manifest manifest;
      const std::optional<Metrics> metrics = measure(step, manifest, poll);
      history_.add(manifest, setup_.steps_per_epoch, metrics);
      const History::Standing standing = history_.standing(setup_.job.evaluation, period_, first_);
      lock.lock();
      standing_ = standing;
      std::erase_if(known_, [&](const auto& entry) { return entry.first != standing.best; });
      known_[step] = metrics;
      if (metrics) news_.push_back(summary(step, *metrics));
    } catch (const std::exception&) {
      if (!lock.owns_lock()) lock.lock();
      failure_ = std::current_exception();
      return changed_.notify_all();
    }
    standing_.out_of_patience ? waiting_.clear() : void(waiting_.erase(step));
    changed_.notify_all();
  }
}

void Evaluator::catch_up(const Poll& poll) {
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, Millis(50), [&] { return waiting_.empty() || failure_; })) poll();
  lock.unlock();
  const History::Standing now = standing();
  const CheckpointFolder folder(setup_.run);
  // It is about to be the only model, so it must be sound.
  if (now.out_of_patience) Checkpoint(folder.finished(*now.best)).verify(poll);
  for (const uint64_t step : folder.steps()) {
    if (now.out_of_patience && step > *now.best) folder.remove(step);
  }
  folder.prune(setup_.job.checkpoint.keep, needed());
}

std::optional<Metrics> Evaluator::conclude(const Poll& poll) {
  const uint64_t step = CheckpointFolder(setup_.run).steps().at(0);
  if (known_.contains(step)) return known_[step];
  Manifest manifest;
  std::optional<Metrics> metrics = measure(step, manifest, poll);
  if (step > history_.last_step()) history_.add(manifest, setup_.steps_per_epoch, metrics);
  return metrics;
}

}  // namespace oarlock
