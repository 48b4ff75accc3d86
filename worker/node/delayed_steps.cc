#include "worker/node/delayed_steps.h"

#include <utility>

#include "common/core/check.h"

namespace oarlock {

DelayedSteps::Wanted DelayedSteps::wanted(const Client& client) {
  if (work_ == work_of(client)) return {client.step() + 1, Purpose::kTraining};
  work_.reset();
  pushes_.clear();
  return {client.step(), Purpose::kEarlier};
}

void DelayedSteps::advance(Client& client, bool had_ids, Outbox& outbox) {
  OARLOCK_CHECK(!is_due() && (!work_ || work_ == work_of(client)));
  Work next = work_of(client);
  if (had_ids) client.keep_parameters(parameters_);
  if (work_) {
    client.give_gradient(std::exchange(pushes_, {}), outbox);
    ++next.step;
  } else {
    client.pull_again();
  }
  work_ = had_ids ? std::optional(next) : std::nullopt;
}

void DelayedSteps::give_gradient(std::vector<Push> pushes) {
  OARLOCK_CHECK(is_due() && !pushes.empty());
  pushes_ = std::move(pushes);
  parameters_.replies.clear();  // Their senders may use the memory again.
}

}  // namespace oarlock
