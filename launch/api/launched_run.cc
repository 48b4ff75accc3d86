#include "launch/api/launched_run.h"

#include "common/core/ids.h"
#include "common/formats/checkpoint_folder.h"
#include "launch/api/start.h"
#include "launch/run/script_notes.h"
#include "launch/runtime/note_client.h"
#include "launch/runtime/warm_start.h"

namespace oarlock {

LaunchedRun::LaunchedRun(const Setup& setup, const Program& program, bool is_first_worker)
    : setup_(setup),
      is_first_worker_(is_first_worker),
      start_(find_start(setup, program).value_or(Manifest())),
      resumption_(setup.run, calls_up_to(setup.run, start_)),
      trained_(start_.samples > 0) {
  for (const Call& call : resumption_.calls()) {
    if (!trained_ && call.kind == Call::Kind::kSave) saved_.insert(call.subject);
  }
}

void LaunchedRun::begin() {
  if (is_first_worker_) log_.emplace(setup_.run, resumption_.calls());
}

Rates LaunchedRun::first_rates() const {
  if (start_.parts.empty()) return {};
  const CheckpointFolder folder(setup_.run);
  return Checkpoint(folder.finished(folder.steps().at(0))).rates();
}

bool LaunchedRun::keeps_warm_start(const std::string& name) const {
  return has_untrained_warm_start() && !read_.contains(name) && !is_skipped(setup_.job, name);
}

void LaunchedRun::require_no_second_warm_start(const Path& path) const {
  if (!has_untrained_warm_start() || saved_.contains(subject_of(path))) return;
  refuse_launch(
      fmt::format("the script loads {} before its first step, which would undo "
                  "--init-from {}; keep one of them",
                  path.string(), setup_.job.init_from.string()));
}

void LaunchedRun::record(const Call& call) {
  trained_ |= call.kind == Call::Kind::kTrain;
  if (!trained_ && call.kind == Call::Kind::kSave) saved_.insert(call.subject);
  if (log_) log_->add(call);
}

void LaunchedRun::record(const CommitDecision& decision) {
  if (log_) log_->record_decision(decision);
}

void LaunchedRun::record_prior(const PriorSteps& prior) const {
  if (is_first_worker_)
    NoteClient(launched_as().value()).post(notes::kPriorSteps, prior_steps_note(prior));
}

uint64_t subject_of(const Path& path) { return hash_text(path.native()); }

}  // namespace oarlock
