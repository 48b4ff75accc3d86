// The part of Job that stands in for the workers' drivers: native ones, and both kinds of script.

#include "common/core/error.h"
#include "tests/sim/job.h"

namespace oarlock::sim {

void Job::run_lockstep_script(Process& process) {
  Worker& worker = *process.worker;
  Outbox outbox;
  for (; !process.inbox.empty(); process.inbox.pop_front())
    worker.handle(std::move(process.inbox.front()), outbox);
  const bool advanced = process.script->advance(worker, outbox);
  worker.tick(world_.now(), outbox);
  worker.add_token(outbox);
  deliver(process, outbox);
  report(process, {.progress = worker.progress()});
  if (process.script->has_ended()) {
    process.alive = false;
    note(fmt::format("{} has ended", to_string(process.self.node)));
    coordinator_->on_script_success(process.self);
  } else if (advanced) {
    process.busy_until = world_.now() + world_.time_between(0, conditions.slice_time);
    schedule_turn(process);
  }
}

void Job::compute(Process& process, Outbox& outbox) {
  Client& client = process.worker->client();
  const std::vector<Push> pushes =
      model_.gradient(client.step(), client.slices(), process.ids, client.parameters());
  const Push& last = pushes.back();
  for (size_t end = last.dense.size(); conditions.buckets && end > 1 && world_.chance(25);) {
    const size_t first = world_.between(1, end - 1);
    client.give_bucket({last.step, last.slice_range, first, last.dense.slice(first, end - first)},
                       outbox);
    end = first;
  }
  client.give_gradient(pushes, outbox);
  const Millis time = *std::exchange(process.computing_for, std::nullopt);
  process.worker->served(Client::Need::kGradient, static_cast<double>(time.count()));
  ++process.heartbeat.work;
}

Millis Job::time_for(const Process& process, uint64_t step, const Range& slices) {
  Millis time =
      world_.time_between(1, conditions.slice_time) * slices.size() * (process.slow ? 15 : 1);
  for (const SlowSlice& slow : slow_slices) {
    if (slow.step == step && slices.contains(slow.slice)) time += slow.time;
  }
  return time;
}

// As NativeWorker does: while a gradient is computed, messages pass until the client has a need.
void Job::work_delayed(Process& process, Outbox& outbox) {
  DelayedSteps& delayed = *process.delayed;
  Client* client = process.worker->pending_client();
  if (process.due_at && world_.now() < *process.due_at) {
    if (client != nullptr) process.busy_until = *process.due_at;
    return;
  }
  if (std::exchange(process.due_at, std::nullopt)) {
    delayed.give_gradient(
        model_.gradient(delayed.step(), delayed.slices(), process.due_ids, delayed.parameters()));
    ++process.heartbeat.work;
  }
  if (client == nullptr) return;
  if (client->need() == Client::Need::kGradient) {
    process.due_ids = process.ids;
    return delayed.advance(*client, process.pulled_ids, outbox);
  }
  const auto [step, purpose] = delayed.wanted(*client);
  if (purpose == Purpose::kEarlier && step > 0) ++tally_["pulls of earlier parameters"];
  process.pulled_ids = client->has_rows(step);
  process.ids = process.pulled_ids ? model_.ids(step, client->slices()) : Array<Id>();
  client->give_ids({process.ids}, outbox, purpose);
  if (!delayed.is_due()) return;
  const Millis time = time_for(process, delayed.step(), delayed.slices());
  process.due_at = world_.now() + time;
  process.worker->served(Client::Need::kGradient, static_cast<double>(time.count()));
  world_.after(time, [this, &process] { schedule_turn(process); });
}

void Job::work(Process& process) {
  Worker& worker = *process.worker;
  Outbox outbox;
  if (process.computing_for && worker.client().need() != Client::Need::kGradient) {
    ++tally_["work dropped for a plan"];
    process.computing_for.reset();
  }
  if (process.computing_for) {
    compute(process, outbox);
  } else {
    for (; !process.inbox.empty(); process.inbox.pop_front()) {
      worker.handle(std::move(process.inbox.front()), outbox);
    }
    worker.tick(world_.now(), outbox);
    Client* client = worker.pending_client();
    if (process.left_in) {
      // It only goes on answering, as ScriptJob::finish does.
    } else if (process.delayed) {
      work_delayed(process, outbox);
    } else if (client != nullptr && client->need() == Client::Need::kIds) {
      if (client->step() >= available) throw Error("step {} has no rows yet", client->step());
      process.ids = model_.ids(client->step(), client->slices());
      client->give_ids({process.ids}, outbox);
      if (const uint64_t next = client->step() + 1; conditions.spills && !model_.async)
        client->give_prefetch(next, {model_.ids(next, client->slices())}, outbox);
    } else if (client != nullptr && client->step() >= leave_step.value_or(UINT64_MAX)) {
      note(fmt::format("{} leaves its loop", to_string(process.self.node)));
      ++tally_["scripts that left their loop"];
      process.left_in = process.plan.generation;
    } else if (client != nullptr) {
      process.computing_for = time_for(process, client->step(), client->slices());
      process.busy_until = world_.now() + *process.computing_for;
    }
  }
  worker.add_token(outbox);
  deliver(process, outbox);
  Progress progress = worker.progress();
  if (process.left_in) {
    const bool holds_step = process.left_in == process.plan.generation &&
                            worker.client().need() == Client::Need::kGradient;
    progress.activity = Activity::kLeft;
    if (!holds_step) progress.step = 0;
  }
  report(process, {.progress = progress});
  if ((worker.pending_client() != nullptr && !process.left_in) || process.new_plan ||
      !process.inbox.empty())
    schedule_turn(process);
}

}  // namespace oarlock::sim
