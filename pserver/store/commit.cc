#include "pserver/store/commit.h"

#include "common/core/check.h"

namespace oarlock {

Prepared prepare_step(Store& store, StepSum& sum, uint64_t step, const StepRule& rule) {
  OARLOCK_CHECK(!sum.first_missing_slice());
  if (store.has_resident_model())
    sum.add_measures(store.measure_resident(step, sum.only_push().totals.count, rule));
  Prepared prepared = sum.finish(rule.clip_norm > 0);
  prepared.surpluses = store.surpluses(sum.gradient(), step);
  return prepared;
}

void commit_step(Store& store, const StepSum& sum, const CommitDecision& decision, StepCount when,
                 double divisor) {
  OARLOCK_CHECK(sum.is_finished());  // The commit rule: only a whole gradient is ever applied.
  const double count = sum.totals().count;
  if (!decision.apply) return;
  if (count == 0) return store.set_earlier({});
  store.apply(sum.gradient(), when, decision.clip / (divisor > 0 ? divisor : count),
              decision.oldest_kept);
}

}  // namespace oarlock
