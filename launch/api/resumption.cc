#include "launch/api/resumption.h"

#include <algorithm>
#include <span>
#include <utility>

#include "launch/runtime/note_client.h"

namespace oarlock {
namespace {

using CallKind = Call::Kind;

bool is_step(const Call& call) {
  return call.kind == CallKind::kTrain || call.kind == CallKind::kNotFinite;
}

bool leaves_model_alone(const Call& call) {
  return call.kind == CallKind::kSave || call.kind == CallKind::kEnd;
}

bool is_record_of(const Call& call, CallKind kind, uint64_t subject) {
  return (is_step(call) ? CallKind::kTrain : call.kind) == kind && call.subject == subject;
}

// Whether the batches are two or more passes over the same ones.
bool are_whole_passes(std::span<const uint64_t> batches) {
  for (size_t length = 1; 2 * length <= batches.size(); ++length) {
    if (batches.size() % length == 0 &&
        std::ranges::equal(batches.subspan(length), batches.first(batches.size() - length)))
      return true;
  }
  return false;
}

}  // namespace

Resumption::Resumption(Path run, std::vector<Call> calls)
    : run_(std::move(run)),
      calls_(std::move(calls)),
      phase_(calls_.empty() ? Phase::kOver : Phase::kSettingUp) {}

void Resumption::step_was_read(bool is_explicit) {
  if (is_explicit && phase_ == Phase::kCatchingUp) refuse("it calls resume() after its first step");
  step_read_ = std::max(step_read_, is_explicit ? StepRead::kExplicitly : StepRead::kInPassing);
}

bool Resumption::is_behind() const {
  return phase_ == Phase::kCatchingUp ||
         (phase_ == Phase::kSettingUp && step_read_ == StepRead::kNever);
}

const Call* Resumption::pass_over(CallKind kind, uint64_t subject) {
  if (phase_ == Phase::kOver) return nullptr;
  // A script that knows its step means the rates for that step, even if they are those of its
  // first.
  if (kind == CallKind::kRates && !is_behind()) return nullptr;
  if (phase_ == Phase::kSettingUp && kind != CallKind::kTrain) return set_up(kind, subject);
  if (phase_ == Phase::kSettingUp && step_read_ != StepRead::kNever) {
    if (step_read_ == StepRead::kInPassing) require_no_restart(subject);
    phase_ = Phase::kOver;
    return nullptr;
  }
  if (changed_) refuse("it sets a parameter or a rate that it did not set before");
  end_if_caught_up();
  return phase_ == Phase::kOver ? nullptr : catch_up(kind, subject);
}

const Call* Resumption::set_up(CallKind kind, uint64_t subject) {
  // A script may leave some calls out this time, as when it sets initial values only at step 0.
  for (size_t i = next_; i < calls_.size() && !is_step(calls_[i]); ++i) {
    if (calls_[i].kind == CallKind::kGap) return kind == CallKind::kSave ? nullptr : &calls_[i];
    if (!is_record_of(calls_[i], kind, subject)) continue;
    next_ = i + 1;
    return &calls_[i];
  }
  changed_ |= kind == CallKind::kSet || kind == CallKind::kRates;
  // The script keeps its own checkpoints, and has put one in the place of the run's.
  if (kind == CallKind::kLoad) phase_ = Phase::kOver;
  return nullptr;
}

const Call* Resumption::catch_up(CallKind kind, uint64_t subject) {
  while (leaves_model_alone(calls_[next_]) && !is_record_of(calls_[next_], kind, subject)) ++next_;
  const Call& call = calls_[next_];
  if (call.kind == CallKind::kGap) refuse("the run has no record of its earlier steps");
  if (!is_record_of(call, kind, subject)) {
    refuse(is_step(call) && kind == CallKind::kTrain
               ? fmt::format("it feeds step {} another batch than before", call.step)
               : fmt::format("it trains, sets, saves or loads otherwise than before near step {}",
                             call.step));
  }
  ++next_;
  phase_ = Phase::kCatchingUp;
  end_if_caught_up();
  return &call;
}

void Resumption::end_if_caught_up() {
  if (std::ranges::all_of(std::span(calls_).subspan(next_), leaves_model_alone))
    phase_ = Phase::kOver;
}

// The step may have been read only to be printed. The run's first batch is then what comes next.
void Resumption::require_no_restart(uint64_t batch) const {
  std::vector<uint64_t> batches;
  for (const Call& call : calls_) {
    if (is_step(call)) batches.push_back(call.subject);
  }
  if (batches.empty() || batches[0] != batch || calls_.back().kind == CallKind::kEnd ||
      are_whole_passes(batches))
    return;
  refuse("it reads the step, but then feeds the run's first batch again");
}

void Resumption::require_present_model() const {
  if (phase_ == Phase::kCatchingUp) refuse_read(calls_[next_ - 1].step);
}

void Resumption::refuse_read(uint64_t step) const {
  refuse(fmt::format("it asks for more than the loss at step {}, whose model is gone", step));
}

void Resumption::refuse(const std::string& reason) const {
  refuse_launch(
      fmt::format("the script cannot go on from step {} of {}: {}; begin its loop "
                  "at the step that executor.resume() returns",
                  calls_.back().step, run_.string(), reason));
}

}  // namespace oarlock
