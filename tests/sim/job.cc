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

void Job::resume(CoordinatorOptions options) {
  for (Process* process : living()) process->alive = false;
  by_incarnation_.clear();
  lasting_cuts_.clear();
  furthest_at_drop_.reset();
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
  return std::ranges::any_of(lasting_cuts_,
                             [&](const auto& cut) { return cut.first.first == worker; });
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
    const auto cut = lasting_cuts_.find({process.self.node, envelope.sender.node});
    if (cut != lasting_cuts_.end()) cut->second = world_.now();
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
