// The part of Job that stands in for the coordinator's process: its loop, the run folder and the
// publisher.

#include "common/core/error.h"
#include "tests/sim/job.h"

namespace oarlock::sim {

uint64_t Job::newest_sound_step(bool verify) {
  auto& checkpoints = world_.checkpoints;
  while (verify && !checkpoints.empty() && checkpoints.rbegin()->second.torn) {
    checkpoints.erase(checkpoints.rbegin()->first);
    ++tally_["torn checkpoints passed over"];
  }
  world_.parts.clear();
  return checkpoints.empty() ? 0 : checkpoints.rbegin()->first;
}

void Job::coordinate() {
  if (world_.now() < coordinator_paused_until_) return;
  Outbox outbox;
  coordinator_->supply(available, available == model_.steps);
  if (world_.now() < folder_task_waits_until_) coordinator_->folder_task_advanced();
  coordinator_->tick(world_.now(), outbox);
  if (publishes) publish();
  for (Outgoing& out : outbox) send({id_}, out.incarnation, {}, std::move(out.message));
  for (const auto& [kind, node, incarnation] : coordinator_->take_actions()) {
    kind == ProcessAction::Kind::kStart ? void(start(node, incarnation))
                                        : kill(*by_incarnation_.at(incarnation));
  }
  for (const std::string& event : coordinator_->take_events()) {
    note(event);
    if (event.find("cannot be reached") != std::string::npos) {
      expect_a_worker_to_reach_the_rest();
      furthest_at_drop_ = reached_.rbegin()->first;
    }
    for (const char* kind :
         {"resynced", "differs", "with its replica", "sent no heartbeat", "stuck", "joined",
          "all scripts again", "cannot be reached", "holds steps up"}) {
      if (event.find(kind) != std::string::npos) ++tally_[fmt::format("event: {}", kind)];
    }
  }
  if (std::optional<Coordinator::FolderTask> folder_task = coordinator_->take_folder_task()) {
    folder_task_waits_until_ = world_.now() + world_.store_wait();
    world_.after(world_.store_wait() + world_.time_between(0, conditions.disk_time),
                 [this, id = id_, folder_task = std::move(*folder_task)] {
                   if (id == id_) do_folder_task(folder_task);
                 });
  }
}

// Dropping a server that the workers cannot reach must let one of them go on, as far as anyone can
// know by now.
void Job::expect_a_worker_to_reach_the_rest() {
  constexpr Millis kTimeToNotice{2500};
  const std::vector<Replica>& servers = coordinator_->plan().servers;
  const auto is_still_cut = [&](const Process* worker) {
    return std::ranges::any_of(lasting_cuts_, [&](const auto& cut) {
      const auto& [from, server] = cut.first;
      return from == worker->self.node && world_.now() - cut.second > kTimeToNotice &&
             servers.at(server.rank).state == Replica::State::kInSync;
    });
  };
  // The coordinator may not yet know that the last worker has died.
  const std::vector<Process*> workers = living(Role::kWorker);
  if (!workers.empty() && std::ranges::all_of(workers, is_still_cut))
    throw Error("a server was dropped, but no worker reaches all the others");
}

uint64_t Job::furthest_in_sync() const {
  uint64_t step = 0;
  for (const Replica& replica : coordinator_->plan().servers) {
    if (replica.state == Replica::State::kInSync)
      step = std::max(step, by_incarnation_.at(replica.incarnation)->heartbeat.progress.step);
  }
  return step;
}

void Job::begin_publishing(uint64_t step) {
  if (!publishes) return;
  published_ = expected_.at(published_step_ = step).weights();
  unpublished_.clear();
}

// As the Publisher does: it goes on from a checkpoint once a delta does not follow the last.
void Job::publish() {
  for (Coordinator::Publication& each : coordinator_->take_publications()) {
    if (each.generation == coordinator_->plan().generation) unpublished_.push_back(std::move(each));
  }
  uint64_t wanted = 0;
  for (; !unpublished_.empty(); unpublished_.pop_front()) {
    const Coordinator::Publication& next = unpublished_.front();
    if (published_step_ < next.from()) {
      const auto newest = world_.checkpoints.rbegin();
      if (newest == world_.checkpoints.rend() || newest->first < next.from()) {
        wanted = next.from();
        break;
      }
      published_ = newest->second.state.weights();
      published_step_ = newest->first;
      ++tally_["lost deltas made up for"];
    }
    if (published_step_ >= next.step) continue;
    std::vector<Delta> shards;
    for (const DeltaPart& part : next.parts)
      shards.push_back(std::move(world_.deltas.at({next.generation, part.step, part.writer})));
    const Delta delta = joined(std::move(shards), model_.specs());
    published_.apply(delta);
    published_step_ = next.step;
    if (published_ != expected_.at(next.step).weights())
      throw Error("the deltas up to step {} differ from the serial run", next.step);
    note(fmt::format("published step {}", next.step));
    ++tally_[delta.tables[0].removed.empty() ? "deltas" : "deltas that remove rows"];
  }
  coordinator_->request_checkpoint(wanted);
  coordinator_->pause_publishing(wanted > 0);
}

void Job::do_folder_task(const Coordinator::FolderTask& folder_task) {
  const auto* checkpoint = std::get_if<Coordinator::CommitCheckpoint>(&folder_task);
  if (checkpoint == nullptr) {
    const uint64_t step = newest_sound_step(std::get<Coordinator::Restore>(folder_task).verify);
    ++tally_["new generations"];
    begin_publishing(step);
    return coordinator_->begin(generations_++, step, step * model_.slices);
  }
  const SavedPart& first = checkpoint->parts[0];
  State whole;
  for (const SavedPart& part : checkpoint->parts) {
    whole.merge(world_.parts.at({checkpoint->generation, first.step, part.writer}));
  }
  const State& expected = expected_.at(first.model_step);
  if (whole != expected || first.samples != first.model_step * model_.slices) {
    // In asynchronous mode each slice has a row of its own.
    const auto is_there = [&](const auto& row) { return whole.rows.contains(row.first); };
    saved_part_of_a_step_ = model_.async && coordinator_->plan().halts() &&
                            std::ranges::all_of(expected.rows, is_there);
    if (!saved_part_of_a_step_)
      throw Error("the checkpoint of step {} differs from the serial run", first.step);
  }
  const uint64_t before = world_.checkpoints.empty() ? 0 : world_.checkpoints.rbegin()->first;
  if (eval_period > 0 && (first.step - 1) / eval_period > before / eval_period) {
    throw Error("a checkpoint to be evaluated is missing between steps {} and {}", before,
                first.step);
  }
  note(fmt::format("committed step {}", first.model_step));
  ++tally_["checkpoints"];
  world_.checkpoints[first.model_step] = {std::move(whole)};
  if (world_.checkpoints.size() > 3) world_.checkpoints.erase(world_.checkpoints.begin());
  coordinator_->folder_task_done();
}

}  // namespace oarlock::sim
