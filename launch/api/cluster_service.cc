#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <utility>

#include "common/core/limits.h"
#include "launch/api/save_folder.h"
#include "launch/api/service.h"
#include "launch/api/start.h"
#include "launch/runtime/links.h"
#include "worker/node/worker.h"

namespace oarlock {
namespace {

constexpr Millis kPollEvery{100};
constexpr Millis kRepeatCommand{1000};

// A worker in lockstep with the others. Each call returns when the shards have done their part, so
// a script may stop between any two.
class ClusterService final : public ParameterService {
 public:
  ClusterService(const Program& program, const Setup& setup, const ChildOptions& self,
                 ThreadPool& pool, std::function<void()> poll)
      : self_(self),
        pool_(pool),
        workers_(setup.workers),
        tables_(program.specs().tables.size()),
        poll_(std::move(poll)),
        network_(network_for(setup, {setup.job_id, self.incarnation, self.node})),
        servers_(*network_, self.coordinator),
        worker_({.specs = program.specs(),
                 .clip_norm = optimizers_of(program.optimizer()).clip_norm,
                 .lockstep = true}),
        acks_(setup.servers),
        heartbeats_(*network_, self.coordinator, mailbox_) {
    mailbox_.start_monitoring(setup, self.node, network_.get());
    const Path path = script_program_path(self.run);
    if (first()) {
      prepare_start(setup, program, [this] { ++mailbox_.progress_counter(); });
      save_program(program, path);
    }
    pump_until([&] { return worker_.pending_client() != nullptr; });
    if (read_file(path, limits::kHeaderBytes) != program_to_json(program)) {
      throw InputError(
          "{} built another program than worker 0; seed any random initial values alike",
          to_string(self.node));
    }
    pool_.set_progress_counter(&mailbox_.progress_counter());
  }
  ~ClusterService() override { pool_.set_progress_counter(nullptr); }

  Range share(size_t slices) const override { return even_part(slices, workers_, self_.node.rank); }

  const ParameterView& read(std::vector<Array<Id>> ids, Purpose purpose) override {
    require_running();
    worker_.client().pull_again();
    mailbox_.timer().enter(Usage::kPull, worker_.client().step());
    pull(std::move(ids), purpose);
    if (!is_scoring(purpose)) mailbox_.timer().enter(Usage::kCompute);
    require_running();
    return worker_.client().parameters();
  }

  const float* dense() override {
    return read(std::vector<Array<Id>>(tables_), Purpose::kScoring).dense;
  }

  CommitDecision train(std::vector<Push> pushes, uint64_t /*step*/, size_t slices,
                       uint64_t batch) override {
    if (pushes.empty()) pushes.emplace_back();
    for (Push& push : pushes) {
      push.step = worker_.client().step();
      push.slices = slices;
      push.batch = batch;
    }
    worker_.client().give_gradient(pushes, outbox_);
    mailbox_.timer().push(outbox_);
    pull(std::vector<Array<Id>>(tables_), Purpose::kTrainingRows);
    return *worker_.client().previous();
  }

  void require_running() override {
    if (waiting_) throw Error("an earlier call was interrupted, so this worker is out of step");
    if (worker_.client().previous()->stop && worker_.client().previous()->apply)
      throw JobStopped("the job has been stopped");
  }

  void assign(const std::string& name, std::span<const float> values) override {
    // Named by its content, so that workers who disagree give different orders.
    const Id hash = hash_text(name) ^
                    hash_text({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
    const Path path = script_folder(self_.run) / fmt::format("{:016x}.safetensors", hash);
    if (first()) {
      SafetensorsWriter writer(path,
                               std::vector<TensorInfo>{{"values", DType::kF32, {values.size()}}},
                               {{"values", name}});
      writer.append(0, values);
      writer.commit();
    }
    command(Command::Kind::kAssign, path);
    if (first()) std::filesystem::remove(path);
  }

  void save(const Path& folder, Manifest manifest) override {
    command(Command::Kind::kWait, folder);  // Others may still be reading what is there.
    std::optional<SaveFolder> held;
    if (first()) held.emplace(folder);
    command(Command::Kind::kSave, SaveFolder::pending(folder));
    for (const CommandAck& ack : acks_) manifest.parts.push_back({ack.bytes, ack.checksum});
    if (held) held->commit(manifest);
    held.reset();
    command(Command::Kind::kWait, folder);
  }

  void load(const Checkpoint& checkpoint, bool with_state) override {
    command(with_state ? Command::Kind::kRestore : Command::Kind::kRestoreWeights,
            checkpoint.folder());
  }

 private:
  bool first() const { return self_.node.rank == 0; }

  void pull(std::vector<Array<Id>> ids, Purpose purpose) {
    worker_.client().give_ids(std::move(ids), outbox_, purpose);
    pump_until([&] {
      // The need is for ids again if the shards have finished without us.
      return worker_.client().need() != Client::Need::kNothing ||
             worker_.client().progress().activity == Activity::kStopped;
    });
  }

  void command(Command::Kind kind, const Path& path) {
    require_running();
    const Command command{++commands_, kind, std::filesystem::absolute(path).string()};
    Millis due{0};
    pump_until([&] {
      const bool send = steady_now() >= due;
      if (send) due = steady_now() + kRepeatCommand;
      bool all = true;
      for (uint32_t i = 0; i < acks_.size(); ++i) {
        if (acks_[i].number == command.number) continue;
        all = false;
        if (send) outbox_.push_back({{Role::kServer, i}, command});
      }
      return all;
    });
  }

  // The coordinator's deadlines bound this, as long as there is a coordinator.
  void pump_until(const std::function<bool()>& finished) {
    waiting_ = true;
    Millis next_poll = steady_now() + kPollEvery;
    while (true) {
      if (const std::optional<Plan> plan = mailbox_.take_plan()) {
        if (plan->exit) throw JobStopped("the job has been stopped");
        servers_.follow(*plan);
        worker_.follow(*plan);
      }
      while (std::optional<Envelope> reply = servers_.receive()) take(std::move(*reply));
      worker_.tick(steady_now(), outbox_);
      const bool over = finished();
      worker_.add_token(outbox_);
      servers_.send(outbox_);
      mailbox_.report({.progress = worker_.progress()});
      if (over) break;
      if (steady_now() >= next_poll) {
        if (kill(self_.parent, 0) != 0 && errno == ESRCH) throw Error("the launcher has gone");
        if (poll_) poll_();
        next_poll = steady_now() + kPollEvery;
      }
      mailbox_.timer().await(worker_.progress());
      servers_.wait(mailbox_, kPollEvery);
    }
    mailbox_.timer().enter(Usage::kData);  // The script has its turn.
    waiting_ = false;
  }

  void take(Envelope reply) {
    mailbox_.timer().handle(reply.message);
    const NodeId& sender = reply.sender.node;
    const auto* ack = std::get_if<CommandAck>(&reply.message);
    if (ack == nullptr) return worker_.handle(std::move(reply), outbox_);
    if (sender.rank < acks_.size() && ack->number == commands_) acks_[sender.rank] = *ack;
  }

  ChildOptions self_;
  ThreadPool& pool_;
  size_t workers_;
  size_t tables_;
  std::function<void()> poll_;
  std::unique_ptr<Network> network_;
  Mailbox mailbox_;
  ServerLinks servers_;
  Worker worker_;
  Outbox outbox_;
  uint64_t commands_ = 0;
  std::vector<CommandAck> acks_;
  bool waiting_ = false;
  HeartbeatThread heartbeats_;
};

}  // namespace

std::unique_ptr<ParameterService> make_cluster_service(const Program& program, const Setup& setup,
                                                       const ChildOptions& self, ThreadPool& pool,
                                                       std::function<void()> poll) {
  return std::make_unique<ClusterService>(program, setup, self, pool, std::move(poll));
}

}  // namespace oarlock
