#include "launch/coordinator/coordinator.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/core/check.h"

namespace oarlock {
namespace {

constexpr Millis kCheckEvery{100};
// A large job's nodes send heartbeats less often, so that together they keep to this rate.
constexpr size_t kBeatsPerMilli = 5;
// However large the job, at least this many heartbeats should fit into a deadline on silence.
constexpr int kBeatsPerDeadline = 8;
// A review looks at every node, so reviews are spaced by a millisecond for each this many nodes.
constexpr size_t kNodesPerMilli = 64;

}  // namespace

Failure Coordinator::not_finite(uint64_t step, const std::string& where) {
  return {fmt::format(
      "the loss or its gradient is not finite in step {}, {}which was not applied; try a lower "
      "optimizer.lr, optimizer.clip_norm or a data.transform",
      step + 1, where)};
}

Coordinator::Coordinator(CoordinatorOptions options)
    : options_(std::move(options)),
      plan_{.replicas = options_.replicas},
      wanted_shards_(options_.shards),
      furthest_step_(options_.first_step) {
  membership_.resize(Role::kWorker, options_.workers, clock_);
  begin(options_.generation, options_.first_step, options_.first_samples);
}

void Coordinator::begin(uint64_t generation, uint64_t step, uint64_t samples) {
  if ((started() && !lockstep()) || (start_ == Start::kInDoubt && step < progress_.step)) {
    events_.push_back(fmt::format("going {} step {} with {} {}",
                                  step < progress_.step ? "back to" : "on from", step,
                                  wanted_shards_, wanted_shards_ == 1 ? "shard" : "shards"));
  }
  folder_task_taken_ = false;
  start_ = must_verify() || step == 0 ? Start::kVerified : Start::kUnverified;
  if (restarting()) phase_ = Phase::kTraining;
  next_review_ = {};
  if (leave_at_ && step < *leave_at_) {
    fail(
        {fmt::format("a server was lost after a script had left its loop at step {}", *leave_at_)});
  }
  if (wanted_shards_ < plan_.shards() && !shards_before_) shards_before_ = plan_.shards();
  if (shards_before_ && wanted_shards_ >= *shards_before_) shards_before_.reset();
  plan_ = {.version = plan_.version,
           .generation = generation,
           .first_step = step,
           .first_samples = samples,
           .replicas = plan_.replicas,
           .acknowledged = step,
           .directive = stop_signal_ != 0 ? Directive::kStop : Directive::kTrain,
           .available = options_.available,
           .published = step,
           .publish_period = options_.publish_period};
  renew_servers();
  replica_set_.emplace(plan_, membership_, wanted_shards_);
  scheduler_.emplace(options_, step);
  progress_ = {.step = step, .server = {.samples = samples, .loss = progress_.server.loss}};
  final_step_.reset();
  wanted_save_ = 0;
  hung_at_.reset();
  deserted_at_.reset();
  last_advance_ = clock_;
}

Outgoing Coordinator::plan_for(const NodeId& node) const {
  const uint64_t incarnation = membership_.at(node).incarnation;
  if (dismissal_) return {.to = node, .message = *dismissal_, .incarnation = incarnation};
  Plan plan = announced_;
  if (node.role == Role::kWorker && plan.generation == plan_.generation) {
    const SliceAssignment assignment =
        lockstep() ? SliceAssignment{even_part(options_.slices, options_.workers, node.rank)}
                   : scheduler_->assignment(node);
    plan.slices = assignment.slices;
    plan.task = assignment.task;
  }
  return {.to = node, .message = std::move(plan), .incarnation = incarnation};
}

Millis Coordinator::beat() const {
  Millis beat(membership_.members().size() / kBeatsPerMilli);
  for (const Millis limit : {options_.deadlines.suspect, options_.deadlines.heartbeat}) {
    if (limit.count() > 0) beat = std::min(beat, limit / kBeatsPerDeadline);
  }
  return std::clamp(beat, kShortestBeat, kLongestBeat);
}

void Coordinator::tell(const NodeId& node, Outbox& outbox) {
  Member& member = membership_.at(node);
  member.plan = announced_.version;
  if (member.heard) outbox.push_back(plan_for(node));
}

void Coordinator::announce(Outbox& outbox) {
  ++plan_.version;
  announced_ = plan_;
  for (const auto& [node, member] : membership_.members()) tell(node, outbox);
}

// Sends what has changed to the nodes that it concerns, which include those given.
void Coordinator::publish(std::vector<NodeId> concerned, Outbox& outbox) {
  // Until a generation starts, a server's entry matters to that server alone.
  const bool gathering =
      !plan_.started && !announced_.started && plan_.servers.size() == announced_.servers.size();
  for (uint32_t rank = 0; gathering && rank < plan_.servers.size(); ++rank) {
    if (announced_.servers[rank] == plan_.servers[rank]) continue;
    announced_.servers[rank] = plan_.servers[rank];
    concerned.push_back({Role::kServer, rank});
  }
  if (plan_ != announced_) return announce(outbox);
  if (!concerned.empty()) announced_.version = ++plan_.version;
  for (const NodeId& node : concerned) tell(node, outbox);
}

void Coordinator::handle(const Envelope& envelope, Outbox& outbox) {
  const Identity& sender = envelope.sender;
  const auto* heartbeat = std::get_if<Heartbeat>(&envelope.message);
  if (heartbeat == nullptr) return;
  if (membership_.find(sender) == nullptr) {
    const std::optional<std::string> refusal = !options_.is(WorkerKind::kNative)
                                                   ? "a job of scripts takes no new nodes"
                                                   : membership_.admit(sender, clock_);
    if (refusal) {
      return outbox.push_back({.to = sender.node,
                               .message = Dismissal{.reason = *refusal},
                               .incarnation = sender.incarnation});
    }
    events_.push_back(fmt::format("{} has joined", to_string(sender.node)));
  }

  Member& member = membership_.at(sender.node);
  if (member.heard && heartbeat->number < member.heartbeat.number) return;
  const NodeId& node = sender.node;
  const Progress& now = heartbeat->progress;
  note_progress(node, member, *heartbeat);
  // A server's urgent report is reviewed at once. Workers' reports come in floods, as when all take
  // up a new plan, so they wait for the next review.
  if (node.role == Role::kServer && is_urgent(member.heartbeat, *heartbeat)) next_review_ = {};
  member.heartbeat = *heartbeat;
  member.heard = clock_;
  member.helped |= node.role == Role::kWorker
                       ? now.worker.pace > 0 || (lockstep() && now.step > 0)
                       : now.step > plan_.first_step && node.rank < plan_.servers.size() &&
                             plan_.servers[node.rank].state == Replica::State::kInSync;
  const bool up_to_date = !dismissal_ && heartbeat->plan > 0 && heartbeat->plan >= member.plan;
  outbox.push_back(up_to_date ? Outgoing{node, HeartbeatAck{beat()}, {}, sender.incarnation}
                              : plan_for(node));

  if (heartbeat->failure && now.activity == Activity::kLeft) {
    // The servers are sound, so they checkpoint first.
    if (!parting_) parting_ = {to_string(node) + ": " + heartbeat->failure->message};
  } else if (heartbeat->failure && !heartbeat->failure->of_replica) {
    on_failure(node, *heartbeat->failure);
  } else if (heartbeat->signal != 0 && member.joined()) {
    let_go(node);
  } else if (heartbeat->signal != 0 && stop_signal_ == 0) {
    events_.push_back(
        fmt::format("{} got signal {}, which stops the job", to_string(node), heartbeat->signal));
    request_stop(static_cast<int>(heartbeat->signal));
  }
}

// Workers may go round in circles, as when slices pass to and fro while a link is cut. So only a
// server's progress resets the job's deadline, which merely stands still while a worker computes.
void Coordinator::note_progress(const NodeId& node, Member& member, const Heartbeat& heartbeat) {
  const Progress& before = member.progress();
  const Progress& now = heartbeat.progress;
  const bool changed = !member.heard || now.step != before.step ||
                       now.activity != before.activity ||
                       now.worker.finished != before.worker.finished;
  const bool worked = heartbeat.work != member.heartbeat.work;
  const bool turned = heartbeat.turns != member.heartbeat.turns;
  const bool computed = worked || ((turned || changed) && before.activity == Activity::kComputing);
  if (node.role == Role::kServer || lockstep() || !plan_.started ||
      now.worker.finished != before.worker.finished) {
    if (changed || worked) last_advance_ = clock_;
  } else if (computed && member.heard && !silence(member)) {
    last_advance_ += clock_ - std::max({member.worked, computed_until_, last_advance_});
    computed_until_ = clock_;
  }
  if (changed) member.changed = clock_;
  if (changed || worked || turned) member.worked = clock_;
  member.cut =
      now.worker.unreached.empty() ? std::nullopt : std::optional(member.cut.value_or(clock_));
}

void Coordinator::tick(Millis now, Outbox& outbox) {
  clock_ += std::min(now - last_tick_.value_or(now), kLongestTick);
  last_tick_ = now;
  if (clock_ - last_check_ >= kCheckEvery) {
    last_check_ = clock_;
    if ((running() || restarting() || salvaging()) && !all_stopped()) {
      if (lockstep()) watch_scripts();
      check_deadlines();
    }
    if (dismissed() && awaits_scripts()) check_deadlines();
    if (running() && plan_.started && !plan_.halts()) {
      check_links();
      watch_stop();
    }
    if (!over()) check_stall();
  }
  if (lockstep() && finish_at_ && clock_ >= *finish_at_) direct(Directive::kFinish);
  if (clock_ < next_review_ && running()) return;
  next_review_ = clock_ + Millis(membership_.members().size() / kNodesPerMilli);
  review(outbox);
}

void Coordinator::review(Outbox& outbox) {
  if (plan_.started && running() && options_.publishes()) gather_deltas();
  // Even after a failure: a checkpoint that is whole on disk is worth finishing.
  if (plan_.started && !ended() && !stalled()) gather_checkpoints();
  if (!ended() && !restarting() && (!failure_ || plan_.started)) read_reports();
  if (plan_.halts() && (running() || salvaging())) save_last_step();
  if (plan_.directive == Directive::kFinish && plan_.started && !plan_.save_at) name_last_step();
  if (running()) {
    watch_trial();
    take_in_servers();
    for (const size_t rank : replica_set_->advance(clock_, options_.deadlines.suspect)) {
      events_.push_back(fmt::format("pserver {} has been resynced", rank));
    }
    start_if_all_came();
  }
  std::vector<NodeId> reassigned;
  if (running() && options_.is(WorkerKind::kScript) && !plan_.halts()) watch_leavers();
  if (running() && plan_.started && !plan_.halts() && !(leave_at_ && options_.async)) {
    if (!leave_at_) ask_for_checkpoints();
    const bool hold = held_ || (options_.eval_period > 0 && complete_.size() > 1);
    if (!plan_.stops()) plan_.directive = hold ? Directive::kHold : Directive::kTrain;
    if (options_.async) steer_async();
    if (!lockstep())
      reassigned = scheduler_->assign(membership_, plan_.generation, progress_.step, clock_);
    for (std::string& event : scheduler_->take_events()) events_.push_back(std::move(event));
    if (options_.async) steer_async();
    follow_stream();
  }
  publish(std::move(reassigned), outbox);
}

void Coordinator::start_if_all_came() {
  const auto came = [](const auto& entry) {
    return entry.first.role != Role::kWorker || entry.second.joined() ||
           entry.second.progress().activity != Activity::kStarting;
  };
  const Membership::Members& members = membership_.members();
  if (plan_.started || !replica_set_->all_ready() ||
      !(started() || std::all_of(members.begin(), members.end(), came))) {
    return;
  }
  plan_.started = true;
  last_save_ = stop_asked_ = clock_;
  if (!started()) started_at_ = last_step_ = clock_;
}

void Coordinator::read_reports() {
  for (size_t rank = 0; rank < plan_.servers.size(); ++rank) {
    const Heartbeat* report = replica_set_->report(rank);
    if (report == nullptr) continue;
    if (report->progress.server.table_place == TablePlace::kOutgrewGpu &&
        outgrown_.insert(rank).second) {
      events_.push_back(fmt::format(
          "pserver {}: the tables do not fit on the GPU (cluster.gpu_table_memory), and stay on "
          "the host",
          rank));
    }
    if (report->progress.server.full && shards_before_) {
      refuse_shards(*shards_before_);
      continue;
    }
    if (report->failure && report->failure->of_replica) {
      if (start_ == Start::kUnverified && !plan_.started && !report->progress.server.full) {
        start_ = Start::kInDoubt;
        return roll_back();
      }
      on_failure({Role::kServer, static_cast<uint32_t>(rank)}, Failure(*report->failure));
      continue;
    }
    if (report->progress.server.full && !parting_) {
      const ServerProgress& server = report->progress.server;
      parting_ = {fmt::format("pserver {}: {}", rank, describe_full(server.bytes, server.spill))};
      direct(Directive::kStop);
    }
    for (const SavedPart& part : report->saved) {
      if (part.error.empty() || part.step <= plan_.acknowledged) continue;
      fail({fmt::format("pserver {}: cannot save step {}: {}", rank, part.model_step, part.error)});
    }
  }

  const std::vector<const Heartbeat*> reports = replica_set_->in_sync_reports();
  if (plan_.started && !reports.empty()) {
    const Progress& least = (*std::ranges::min_element(reports, {}, [](const Heartbeat* report) {
                              return report->progress.step;
                            }))->progress;
    if (least.step != progress_.step) last_step_ = clock_;
    progress_ = least;
    furthest_step_ = std::max(furthest_step_, least.step);
    if (all_stopped() && least.activity == Activity::kNotFinite) {
      fail(not_finite(least.step));
    }
  }

  for (const auto& [node, member] : membership_.members()) {
    const Progress& progress = member.progress();
    if (node.role != Role::kWorker || progress.token.generation != plan_.generation) continue;
    if (progress.activity == Activity::kNotFinite) {
      fail(not_finite(progress.step,
                      fmt::format("in slice {} on {}, ", progress.subject, to_string(node))));
    } else if (progress.activity == Activity::kDiverged &&
               progress.subject < plan_.servers.size()) {
      return diverged(progress.subject, progress.step);
    }
  }
}

void Coordinator::gather_checkpoints() {
  while (const std::optional<ReplicaSet::Gathered> gathered = replica_set_->gather()) {
    const std::vector<SavedPart>& parts = gathered->parts;
    const SavedPart& first = parts[0];
    if (gathered->diverged) return diverged(*gathered->diverged, first.step);
    const auto of_that_step = [&](const SavedPart& part) {
      return part.step == first.step && part.model_step == first.model_step;
    };
    OARLOCK_CHECK(parts.size() == plan_.shards() && std::ranges::all_of(parts, of_that_step));
    OARLOCK_CHECK(first.step > plan_.acknowledged);
    // A checkpoint that is to be evaluated has been lost with the only replica that had written it.
    const uint64_t period = options_.eval_period;
    if (period > 0 && (first.step - 1) / period > plan_.acknowledged / period) return roll_back();
    // If commits fall behind, checkpoints that would be pruned at once are passed over.
    if (complete_.size() >= options_.keep && !is_evaluated(complete_[0][0].step))
      complete_.pop_front();
    complete_.push_back(parts);
    plan_.acknowledged = first.step;
    plan_.save_after.reset();
    last_advance_ = last_save_ = clock_;
    if (leave_at_ || plan_.halts()) continue;
    if (first.step != final_step_ && std::ranges::none_of(parts, &SavedPart::last)) continue;

    read_reports();
    if (first.model_step != progress_.step) last_step_ = clock_;
    progress_.step = first.model_step;
    progress_.server.samples = first.samples;
    return end_generation();
  }
}

// Call it once the step that the shards have stopped at is saved.
void Coordinator::end_generation() {
  if (lockstep() || stop_signal_ != 0 || plan_.acknowledged >= options_.steps) {
    phase_ = Phase::kEnded;
  } else {
    roll_back();  // To this very checkpoint, with other servers.
  }
}

void Coordinator::ask_for_checkpoints() {
  bool writing = false;
  uint64_t latest = plan_.acknowledged;
  for (const Heartbeat* report : replica_set_->in_sync_reports()) {
    const Progress& progress = report->progress;
    writing |= progress.server.writing;
    latest = std::max(latest, progress.server.snapshot);
    // Workers may have decided a step with and without a replica that was then dropped, so that
    // only some shards were told to stop there.
    if (progress.activity == Activity::kStopped && !lockstep()) plan_.save_at = progress.step;
  }
  if (options_.save_every.count() == 0 || writing || clock_ - last_save_ < options_.save_every) {
    return;
  }
  // The request is repeated each period, since a lost replica may have taken the last answer with
  // it.
  last_save_ = clock_;
  options_.async ? scheduler_->pause_soon() : void(plan_.save_after = latest);
}

void Coordinator::steer_async() {
  if (plan_.stops()) scheduler_->pause_soon();
  const std::optional<uint64_t> step = scheduler_->paused_at();
  if (!step) return;
  if (plan_.save_at != step && (plan_.stops() || *step >= options_.steps)) final_step_ = step;
  plan_.save_at = step;
  const std::vector<const Heartbeat*> reports = replica_set_->in_sync_reports();
  const auto has_snapshot = [&](const Heartbeat* r) {
    return r->progress.server.snapshot == *step;
  };
  if (!final_step_ && plan_.directive != Directive::kHold &&
      std::all_of(reports.begin(), reports.end(), has_snapshot))
    scheduler_->resume();
}

void Coordinator::request_stop(int signal) {
  if (stop_signal_ != 0) return;
  stop_signal_ = signal;
  stop_asked_ = clock_;
  direct(Directive::kStop);
  // Scripts that save by themselves need the servers for it, and then end.
  if (lockstep() && !(options_.scripts_save && started())) finish_within(kTimeToStep);
}

void Coordinator::abandon() {
  if (!stalled()) phase_ = Phase::kEnded;
  complete_.clear();
}

void Coordinator::fail(Failure failure) {
  if (!failure_) failure_ = std::move(failure);
  if (!ended() && !stalled()) phase_ = Phase::kFailed;
}

std::vector<ProcessAction> Coordinator::take_actions() {
  return (ended() && !awaits_scripts()) || failure_ ? std::vector<ProcessAction>()
                                                    : membership_.take_actions(clock_);
}

std::optional<Coordinator::FolderTask> Coordinator::take_folder_task() {
  if (folder_task_taken_ || (complete_.empty() && !restarting())) return std::nullopt;
  folder_task_taken_ = true;
  if (complete_.empty()) return Restore{plan_.generation + 1, must_verify()};
  CommitCheckpoint commit{plan_.generation, std::move(complete_.front())};
  complete_.pop_front();
  return commit;
}

void Coordinator::folder_task_done() {
  folder_task_taken_ = false;
  last_advance_ = clock_;
}

bool Coordinator::all_stopped() const {
  const std::vector<const Heartbeat*> reports = replica_set_->in_sync_reports();
  return plan_.started && std::all_of(reports.begin(), reports.end(), [&](const Heartbeat* report) {
           const Activity activity = report->progress.activity;
           return activity == Activity::kNotFinite ||
                  (activity == Activity::kStopped && lockstep());
         });
}

bool Coordinator::over() const {
  const bool never_trained = lockstep() && !started() && plan_.stops();
  // Scripts may leave the shards at different steps, and so without a last checkpoint.
  const bool scripts_ended = lockstep() && (never_trained || all_stopped());
  return !folder_task_taken_ && complete_.empty() &&
         (phase_ == Phase::kFailed || stalled() || ended() || scripts_ended);
}

std::optional<Millis> Coordinator::silence(const Member& member) const {
  if (!member.heard || member.ended || !late(*member.heard, options_.deadlines.suspect))
    return std::nullopt;
  return clock_ - *member.heard;
}

std::vector<const ServerProgress*> Coordinator::shard_reports() const {
  std::vector<const ServerProgress*> shards;
  for (size_t rank = 0; plan_.started && rank < plan_.servers.size(); ++rank) {
    const Heartbeat* report = replica_set_->report(rank);
    if (report != nullptr && plan_.servers[rank].state == Replica::State::kInSync &&
        shards.size() == rank / plan_.replicas) {
      shards.push_back(&report->progress.server);
    }
  }
  if (shards.size() < plan_.shards()) shards.clear();
  return shards;
}

bool Coordinator::settled() const {
  const Membership::Members& members = membership_.members();
  return plan_.started && !plan_.stops() && !shards_before_ && wanted_shards_ == plan_.shards() &&
         replica_set_->in_sync_reports().size() == plan_.servers.size() &&
         std::none_of(members.begin(), members.end(), [&](const auto& entry) {
           return entry.second.progress().activity == Activity::kStarting || silence(entry.second);
         });
}

void Coordinator::dismiss(Outbox& outbox) {
  dismissal_ = {.finished = !failure_ && stop_signal_ == 0};
  announce(outbox);
}

}  // namespace oarlock
