#include "tests/sim/job.h"

#include "common/core/error.h"

namespace oarlock::sim {
namespace {

constexpr Millis kBeat{100};
constexpr size_t kSpillMemory = 1;  // So every row leaves after every step.
constexpr std::array kNames = {
    "Pull",        "Params",    "Push",      "GradientBucket", "Prepared",      "SliceAck",
    "StaleStep",   "Probe",     "Command",   "CommandAck",     "ResyncRequest", "ResyncSnapshot",
    "Replay",      "CaughtUp",  "Heartbeat", "HeartbeatAck",   "Plan",          "Dismissal",
    "AgentReport", "AgentPlan", "Prefetch",  "NoteRequest",    "NoteReply"};
static_assert(kNames.size() == std::variant_size_v<Message>);

std::string summary(const Message& message) {
  const auto details = [](const auto& m) {
    std::string text;
    if constexpr (requires { m.step + 1; }) text = fmt::format(" for step {}", m.step);
    if constexpr (requires { m.part; }) text = fmt::format(" of step {}", m.part.step);
    if constexpr (std::is_same_v<decltype(m), const ResyncRequest&>)
      text = m.step ? fmt::format(" for step {}", *m.step) : " for a snapshot";
    if constexpr (requires { m.slice_range; })
      text += fmt::format(", slices [{}, {})", m.slice_range.first, m.slice_range.end);
    if constexpr (std::is_same_v<decltype(m), const Pull&>) {
      if (m.previous && m.step > 0) text += fmt::format(", deciding step {}", m.step - 1);
    }
    return text;
  };
  return kNames.at(message.index()) + std::visit(details, message);
}

std::string summary(const Plan& plan) {
  constexpr std::array kStates = {"absent", "catching up", "joining", "in sync"};
  std::string text = fmt::format("plan {} of generation {}", plan.version, plan.generation);
  for (size_t rank = 0; rank < plan.servers.size(); ++rank)
    text += fmt::format(", pserver {} {}", rank, kStates.at(size_t(plan.servers[rank].state)));
  if (plan.slices.size() > 0)
    text += fmt::format(", slices [{}, {})", plan.slices.first, plan.slices.end);
  return text;
}

}  // namespace

Job::Job(World& world, const Model& model, Tally& tally, bool trace)
    : world_(world), model_(model), tally_(tally), trace_(trace), expected_(model.serial_run()) {}

void Job::note(const std::string& what) {
  if (trace_) fmt::print("{:>7} {}\n", world_.now().count(), what);
}

uint64_t Job::newest_sound_step(bool verify) {
  auto& checkpoints = world_.checkpoints;
  while (verify && !checkpoints.empty() && checkpoints.rbegin()->second.torn) {
    checkpoints.erase(checkpoints.rbegin()->first);
    ++tally_["torn checkpoints passed over"];
  }
  world_.parts.clear();
  return checkpoints.empty() ? 0 : checkpoints.rbegin()->first;
}

void Job::resume(CoordinatorOptions options) {
  for (Process* process : living()) process->alive = false;
  by_incarnation_.clear();
  lasting_cuts_.clear();
  const uint64_t id = ++id_;
  options.generation = generations_++;
  options.first_step =
      newest_sound_step(!options.servers_verify || world_.checkpoints.contains(model_.steps));
  reached_ = {{options.first_step, world_.now()}};
  options.first_samples = options.first_step * model_.slices;
  options.available = available;
  begin_publishing(options.first_step);
  coordinator_ = std::make_unique<Coordinator>(options);
  const auto tick = [this, id](const auto& self) -> void {
    if (id != id_) return;
    coordinate();
    world_.after(Millis(50), [self] { self(self); });
  };
  tick(tick);
}

std::vector<Process*> Job::living(std::optional<Role> role) {
  std::vector<Process*> found;
  for (const auto& [incarnation, process] : by_incarnation_) {
    if (process->alive && process->self.node.role == role.value_or(process->self.node.role)) {
      found.push_back(process);
    }
  }
  return found;
}

Process& Job::join(const NodeId& node) { return start(node, ++joined_); }

Process& Job::start(const NodeId& node, uint64_t incarnation) {
  Process& process = processes_.emplace_back();
  by_incarnation_[incarnation] = &process;
  process.self = {id_, incarnation, node};
  process.paused_until = world_.now() + world_.time_between(0, 100);
  const bool lockstep = workers_are(WorkerKind::kLockstep);
  if (node.role == Role::kServer) {
    process.heartbeat.endpoint = "somewhere";
    StoreOptions store = model_.store();
    if (conditions.spills) store.spill = {std::filesystem::temp_directory_path(), kSpillMemory};
    process.server.emplace(
        ServerOptions{.self = process.self,
                      .store = std::move(store),
                      .shard = {.slices = model_.slices,
                                .clip_norm = model_.clip_norm,
                                .steps = lockstep ? UINT64_MAX : model_.steps,
                                .save_periods = save_periods,
                                .lockstep_workers = lockstep_scripts.size(),
                                .scripts_save = lockstep && lockstep_scripts[0].saves_by_itself,
                                .publishes = publishes},
                      .async = model_.async,
                      .retry = conditions.retry,
                      .resync_bytes = conditions.resync_bytes},
        process.disk.emplace(world_, conditions.disk_time), pool_);
  } else {
    ClientOptions options{.specs = model_.specs(), .clip_norm = model_.clip_norm};
    options.retry = conditions.retry;
    options.lockstep = lockstep;
    if (!lockstep) options.slices = model_.slices;
    options.async = model_.async;
    options.rank = node.rank;
    process.worker.emplace(std::move(options));
    if (model_.delays) process.delayed.emplace();
    if (lockstep) process.script.emplace(model_, lockstep_scripts.at(node.rank));
  }
  beat(process, true);
  return process;
}

void Job::kill(Process& process) {
  process.alive = false;
  if (process.self.incarnation >= kFirstJoined) return;
  world_.after(world_.time_between(0, 50), [this, &process] {
    if (process.self.job == id_) coordinator_->on_exit(process.self, "was killed");
  });
}

void Job::cut(uint64_t one, uint64_t other, Millis time) {
  cut_until_[{one, other}] = world_.now() + time;
}

bool Job::has_lasting_cut(const NodeId& worker) const {
  return std::ranges::count(lasting_cuts_, worker, &std::pair<NodeId, NodeId>::first) > 0;
}

bool Job::is_cut(const Identity& from, uint64_t to) const {
  const auto cut = cut_until_.find({from.incarnation, to});
  if (cut != cut_until_.end() && world_.now() < cut->second) return true;
  if (lasting_cuts_.empty() || to == 0) return false;
  const NodeId& other = by_incarnation_.at(to)->self.node;
  return lasting_cuts_.contains({from.node, other}) || lasting_cuts_.contains({other, from.node});
}

void Job::send(const Identity& from, uint64_t to, FencingToken token, Message message) {
  ++sent_.at(message.index());
  if (is_cut(from, to) || world_.chance(conditions.loss)) return;
  const auto post = [&](Envelope envelope) {
    const Millis usual = conditions.in_order ? Millis(1) : world_.time_between(0, 3);
    world_.after(
        world_.chance(conditions.long_delays) ? world_.time_between(0, 2000) : usual,
        [this, to, envelope = std::move(envelope)]() mutable { arrive(to, std::move(envelope)); });
  };
  if (world_.chance(conditions.doubling)) post({from, token, message});
  post({from, token, std::move(message)});
}

void Job::arrive(uint64_t to, Envelope envelope) {
  if (envelope.sender.job != id_) return;
  if (to == 0) {
    if (world_.now() < coordinator_paused_until_) return;
    Outbox outbox;
    coordinator_->handle(envelope, outbox);
    for (Outgoing& out : outbox) send({id_}, out.incarnation, {}, std::move(out.message));
    return coordinate();
  }
  Process& process = *by_incarnation_.at(to);
  if (!process.alive) return;
  if (const auto* ack = std::get_if<HeartbeatAck>(&envelope.message)) {
    process.beat = ack->next;
    return;
  }
  if (std::holds_alternative<Dismissal>(envelope.message)) {
    process.dismissed = true;
  } else if (auto* plan = std::get_if<Plan>(&envelope.message)) {
    if (plan->version <= process.heartbeat.plan) return;
    process.heartbeat.plan = plan->version;
    process.new_plan = std::move(*plan);
  } else {
    process.inbox.push_back(std::move(envelope));
  }
  schedule_turn(process);
}

void Job::deliver(Process& process, Outbox& outbox) {
  for (Outgoing& out : outbox) {
    const bool by_link = process.worker || std::holds_alternative<ResyncRequest>(out.message);
    const uint64_t to =
        by_link ? process.plan.servers.at(out.to.rank).incarnation : process.heard_from[out.to];
    if (trace_)
      note(fmt::format("{} sends {} {}", to_string(process.self.node), to_string(out.to),
                       summary(out.message)));
    if (to != 0) send(process.self, to, out.token, std::move(out.message));
  }
  outbox.clear();
}

void Job::beat(Process& process, bool again) {
  if (!process.alive) return;
  if (world_.now() >= process.paused_until) {
    ++process.heartbeat.number;
    // A wait for the store counts as work, since it has a deadline of its own.
    if (process.disk && (process.loading || process.disk->is_saving()) &&
        world_.store_wait() > Millis(0))
      ++process.heartbeat.work;
    send(process.self, 0, {}, process.heartbeat);
  }
  if (!again) return;
  schedule_turn(process);
  world_.after(std::max(kBeat, process.beat), [this, &process] { beat(process, true); });
}

void Job::report(Process& process, Heartbeat report) {
  const bool urgent = is_urgent(process.heartbeat, report);
  if (report.progress.activity == Activity::kHeld && urgent) ++tally_["holds for a resync"];
  ++process.heartbeat.turns;
  process.heartbeat.progress = report.progress;
  process.heartbeat.saved = std::move(report.saved);
  process.heartbeat.deltas = std::move(report.deltas);
  process.heartbeat.failure = report.failure;
  if (urgent) beat(process, false);
}

void Job::schedule_turn(Process& process) {
  if (std::exchange(process.due, true)) return;
  const Millis free = std::max({process.busy_until, process.paused_until, world_.now()});
  world_.after(free - world_.now(), [this, &process] {
    process.due = false;
    if (!process.alive || process.hung) return;
    if (world_.now() < process.paused_until) return schedule_turn(process);
    // A native worker hears of nothing while it computes. A script does, between its slices.
    const bool listens =
        !process.loading && (!workers_are(WorkerKind::kNative) || !process.computing_for);
    if (listens && process.dismissed) return kill(process);
    if (listens && process.new_plan) {
      process.plan = *std::exchange(process.new_plan, std::nullopt);
      if (trace_)
        note(fmt::format("{} follows {}", to_string(process.self.node), summary(process.plan)));
      process.server ? process.server->follow(process.plan) : process.worker->follow(process.plan);
    }
    if (process.server) return serve(process);
    process.script ? run_lockstep_script(process) : work(process);
  });
}

void Job::serve(Process& process) {
  Server& server = *process.server;
  Outbox outbox;
  if (std::exchange(process.loading, false)) server.load();
  if (!process.inbox.empty()) {
    server.tick(world_.now(), outbox);
    Envelope envelope = std::move(process.inbox.front());
    process.inbox.pop_front();
    process.heard_from[envelope.sender.node] = envelope.sender.incarnation;
    server.handle(std::move(envelope), outbox);
  }
  process.loading = server.must_load();
  if (process.loading) {
    process.busy_until =
        world_.now() + world_.store_wait() + world_.time_between(0, conditions.disk_time);
  } else {
    server.tick(world_.now(), outbox);
    if (Shard* shard = server.shard_with_command()) obey(process, *shard, outbox);
  }
  deliver(process, outbox);
  report(process, server.report());
  if (process.heartbeat.progress.server.spill.miss_rate > 0) ++tally_["turns with spilled rows"];
  reached_.try_emplace(process.heartbeat.progress.step, world_.now());
  if (process.loading || process.new_plan || !process.inbox.empty()) schedule_turn(process);
}

// A command is a barrier, so the shard must hold the step that the scripts had made when they gave
// it.
void Job::obey(Process& process, Shard& shard, Outbox& outbox) {
  const Command command = shard.due_command().value();
  if (command.number != ++process.commands_obeyed)
    throw Error("{} skipped or repeated a command", to_string(process.self.node));
  const State& expected = expected_.at(std::stoull(command.path));
  Snapshot snapshot(*process.server->store());
  State whole = State::of(snapshot);
  whole.merge(expected);
  if (whole != expected) throw Error("a command after step {} saved other values", command.path);
  if (command.kind == Command::Kind::kSetRates) {
    process.server->store()->set_script_rates(command.rates);
    ++tally_["changes of rates"];
  }
  if (command.kind == Command::Kind::kSave) saved_by_scripts.insert(std::stoull(command.path));
  const size_t first = outbox.size();
  shard.acknowledge_command({}, outbox);
  process.server->add_token(outbox, first);
  ++tally_["commands obeyed"];
}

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

void Job::tally_messages() {
  for (size_t kind = 0; kind < sent_.size(); ++kind) {
    if (sent_[kind] > 0) tally_[fmt::format("sent: {}", kNames.at(kind))] += sent_[kind];
  }
}

void Job::expect_servers_at(uint64_t step) {
  State whole;
  for (const Replica& replica : coordinator_->plan().servers) {
    if (replica.state != Replica::State::kInSync) continue;
    Process& process = *by_incarnation_.at(replica.incarnation);
    if (process.server->store() == nullptr) continue;
    Snapshot snapshot(*process.server->store());
    whole.merge(State::of(snapshot));
  }
  if (whole != expected_.at(step)) throw Error("the servers do not hold step {}", step);
}

}  // namespace oarlock::sim
