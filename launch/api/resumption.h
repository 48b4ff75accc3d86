#pragma once

#include <vector>

#include "launch/run/call_log.h"

namespace oarlock {

// Decides which calls of a script that has been started again are in the run's checkpoint already.
//
// The calls before the first step set the model up, and are passed over if the run has made them.
// A script that has asked for the step by then goes on from it. Any other repeats its calls from
// the top, and catches up: each must be the one on record, and is passed over too.
//
// Where neither gives the bits of a run without a break, a method throws, by `refuse_launch`.
class Resumption {
 public:
  // `calls` made the checkpoint. Without any, nothing is ever passed over.
  Resumption(Path run, std::vector<Call> calls);

  const std::vector<Call>& calls() const { return calls_; }

  // The script has read the step. If `is_explicit`, it has said that it goes on from there.
  void step_was_read(bool is_explicit);
  // For a step, a set, a load or a save: its record, or null if it is to be carried out.
  const Call* pass_over(Call::Kind kind, uint64_t subject);
  // The script wants the model's values, which are not those of its place while it catches up.
  void require_present_model() const;
  [[noreturn]] void refuse_read(uint64_t step) const;

 private:
  enum class Phase { kSettingUp, kCatchingUp, kOver };
  enum class StepRead { kNever, kInPassing, kExplicitly };

  const Call* set_up(Call::Kind kind, uint64_t subject);
  const Call* catch_up(Call::Kind kind, uint64_t subject);
  void require_no_restart(uint64_t batch) const;
  void end_if_caught_up();
  [[noreturn]] void refuse(const std::string& reason) const;

  Path run_;
  std::vector<Call> calls_;
  size_t next_ = 0;
  Phase phase_;
  StepRead step_read_ = StepRead::kNever;
  bool changed_ = false;  // By a call that is not on record.
};

}  // namespace oarlock
