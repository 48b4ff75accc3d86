#include "launch/runtime/evaluator.h"

#include <algorithm>

#include "common/core/storage/storage.h"
#include "common/formats/checkpoint_folder.h"
#include "launch/run/prepare.h"
#include "serving/saved_model.h"
#include "serving/scorer.h"

namespace oarlock {
namespace {

// The loss, and of each task its usual metric and those that the job names.
std::string summary(uint64_t step, const Metrics& metrics, const MetricOptions& options) {
  std::string text = fmt::format("step {} valid: loss {:.5g}", step, metrics.values.at("loss"));
  const auto add = [&](const std::string& prefix, const Metrics::Values& values) {
    const char* usual = values.contains("auc")    ? "auc"
                        : values.contains("rmse") ? "rmse"
                                                  : "accuracy";
    for (const auto& [name, value] : values) {
      if (name != "loss" && (name == usual || std::ranges::count(options.names, name) > 0))
        text += fmt::format(", {}{} {:.4f}", prefix, name, value);
    }
  };
  add("", metrics.values);
  for (const auto& [task, values] : metrics.tasks) add(task + '.', values);
  return text;
}

// An evaluation without a metric that the job now names is as stale as one of other rows.
std::string validation_fingerprint(const Setup& setup) {
  std::string text = Dataset(setup.valid_data).fingerprint();
  for (const std::string& name : setup.job.metrics.names) {
    if (is_measured_on_request(name)) text += ' ' + name;
  }
  if (!setup.candidate_data.empty()) text += ' ' + Dataset(setup.candidate_data).fingerprint();
  return setup.job.metrics.exclude_seen ? text + " unseen" : text;
}

}  // namespace

Evaluator::Evaluator(const Setup& setup, size_t threads, std::function<void()> require_folder,
                     Log& log)
    : setup_(setup),
      threads_(threads),
      period_(eval_period(setup)),
      require_folder_(std::move(require_folder)),
      history_(setup.run, setup.job.evaluation, period_) {
  const CheckpointFolder folder(setup.run);
  std::vector<uint64_t> steps = folder.steps();
  std::ranges::reverse(steps);
  std::erase_if(steps, [&](uint64_t step) { return period_ == 0 || step % period_ != 0; });
  if (!setup.valid_data.empty()) history_.set_validation(validation_fingerprint(setup));
  // A damaged line of the history may have been that of the best checkpoint.
  const bool damaged = history_.is_damaged();
  history_.repair();
  for (const uint64_t step : steps) {
    const bool lost = damaged && step < history_.last_step() && !history_.has(step);
    const bool stale = setup.job.evaluation.keeps_best && history_.is_stale(step);
    if ((lost || stale) && !set_aside_if_damaged(step, log)) record(step, {});
  }
  if (!history_.standing().out_of_patience) history_.forget_after(setup.first_step);
  do {
    standing_ = history_.standing();
  } while (standing_.best && set_aside_if_damaged(*standing_.best, log));
  earlier_ = history_.latest();
  // A warm start is measured before it trains, and so competes for the best checkpoint.
  if (!earlier_ && !setup.job.init_from.empty() && !setup.valid_data.empty() &&
      setup.job.is(WorkerKind::kNative) && path_exists(folder.finished(0)) &&
      !set_aside_if_damaged(0, log)) {
    waiting_.insert(0);
  }
  if (period_ == 0 && waiting_.empty()) return;
  for (const uint64_t step : steps) {
    if (step > history_.last_step() && !set_aside_if_damaged(step, log)) saved(step);
  }
  thread_ = std::thread([this] { run(); });
}

// A damaged checkpoint that the evaluations need would otherwise end every later start too.
bool Evaluator::set_aside_if_damaged(uint64_t step, Log& log) const {
  const CheckpointFolder folder(setup_.run);
  try {
    // The checkpoint that the run resumes from has just been verified, unless the servers will.
    if (step != setup_.first_step || servers_verify(setup_.run, setup_.job))
      Checkpoint(folder.finished(step)).verify();
    return false;
  } catch (const NewerFormat&) {
    throw;
  } catch (const InputError& error) {
    if (step == setup_.first_step) return true;  // The servers will find it so, and roll back.
    log.warning(fmt::format("{}; it is set aside, and cannot be the best", error.what()));
    folder.set_aside(step);
    return true;
  }
}

std::optional<Metrics> Evaluator::record(uint64_t step, const Poll& poll) {
  Manifest manifest;
  std::optional<Metrics> metrics = measure(step, manifest, poll);
  require_folder_();
  history_.add(manifest, setup_.steps_per_epoch, metrics);
  const std::lock_guard lock(mutex_);
  if (step == history_.last_step()) fresh_.push_back(*history_.latest());
  return metrics;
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

std::vector<Evaluation> Evaluator::take_evaluations() {
  const std::lock_guard lock(mutex_);
  return std::exchange(fresh_, {});
}

std::vector<std::string> Evaluator::take_events() {
  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  return std::exchange(events_, {});
}

std::optional<Metrics> Evaluator::measure(uint64_t step, Manifest& manifest,
                                          const Poll& poll) const {
  const Path checkpoint = CheckpointFolder(setup_.run).finished(step);
  manifest = read_manifest(checkpoint);
  if (setup_.valid_data.empty() || setup_.job.is(WorkerKind::kScript)) return std::nullopt;
  const SavedModel model(checkpoint, poll);
  ThreadPool pool(threads_);
  std::optional<Dataset> candidates;
  if (!setup_.candidate_data.empty()) candidates.emplace(setup_.candidate_data);
  return evaluate({model.program,
                   ParameterReader(weights_of(model.checkpoint), model.program.specs()),
                   Dataset(setup_.valid_data), pool, poll, validation_device(setup_),
                   setup_.job.metrics, candidates ? &*candidates : nullptr});
}

void Evaluator::run() {
  const Poll poll = [this] {
    advanced_ = true;
    if (closing_) throw Error("it was cancelled");
  };
  const StorageWait wait(poll);
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return closing_ || !waiting_.empty(); });
    if (closing_) return;
    const uint64_t step = *waiting_.begin();
    lock.unlock();
    try {
      const std::optional<Metrics> metrics = record(step, poll);
      const History::Standing standing = history_.standing(standing_.first);
      lock.lock();
      standing_ = standing;
      std::erase_if(known_, [&](const auto& entry) { return entry.first != standing.best; });
      known_[step] = metrics;
      if (metrics) events_.push_back(summary(step, *metrics, setup_.job.metrics));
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
  // The best checkpoint is about to be the run's model, so it must be sound.
  if (now.best) Checkpoint(folder.finished(*now.best)).verify(poll);
  require_folder_();
  for (const uint64_t step : folder.steps()) {
    if (now.out_of_patience && step > *now.best) folder.remove(step);
  }
  folder.prune(setup_.job.checkpoint.keep, needed());
}

void Evaluator::conclude(Outcome& outcome, const Poll& poll) {
  const uint64_t newest = CheckpointFolder(setup_.run).steps().at(0);
  if (newest > history_.last_step() || history_.is_stale(newest))
    known_[newest] = record(newest, poll);
  if (const std::optional<Evaluation> start = history_.start()) outcome.start = start->valid;
  const History::Standing standing = history_.final_standing();
  if (standing.best) outcome.best = {*standing.best, setup_.job.evaluation.metric, standing.value};
  const uint64_t step = standing.best.value_or(newest);
  Manifest manifest;
  outcome.valid = known_.contains(step) ? known_[step] : measure(step, manifest, poll);
}

}  // namespace oarlock
