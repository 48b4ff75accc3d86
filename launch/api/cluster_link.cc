#include <cerrno>
#include <csignal>
#include <thread>

#include "launch/api/link.h"
#include "launch/runtime/links.h"
#include "launch/runtime/supervised_run.h"

namespace oarlock {
namespace {

class ClusterLink final : public ScriptLink {
 public:
  ClusterLink(const ChildOptions& self, const Job& job, const ScriptModel& model, const Poll& poll)
      : self_(self),
        setup_(read_setup(self.run)),
        network_(network_for(setup_, {setup_.job_id, self.incarnation, self.node})),
        servers_(*network_, self.coordinator),
        heartbeats_(*network_, self.coordinator, mailbox_) {
    mailbox_.start_monitoring(setup_, self.node, network_.get());
    if (self.node.rank == 0 && !path_exists(declaration_path(self.run))) declare(job, model, poll);
    // The coordinator's deadlines bound this wait.
    while (!path_exists(script_program_path(self.run))) {
      require_launcher();
      poll();
      std::this_thread::sleep_for(Millis(10));
    }
    setup_ = read_setup(self.run);
    mailbox_.start_monitoring(setup_, self.node, network_.get());
    if (setup_.program != program_to_json(model.program) ||
        setup_.data.empty() != model.rows.has_value() ||
        setup_.rows != model.rows.value_or(setup_.rows)) {
      throw InputError(
          "{} has other parameters, tables or rows than worker 0; every worker must build the same "
          "model, and give the same count",
          to_string(self.node));
    }
  }

  const Setup& setup() const override { return setup_; }
  Mailbox& mailbox() override { return mailbox_; }

  std::optional<Plan> exchange(Worker& worker, Outbox& outbox) override {
    worker.add_token(outbox);
    servers_.send(outbox);
    if (std::optional<Plan> plan = mailbox_.take_plan()) {
      if (plan->exit) return plan;
      servers_.follow(*plan);
      worker.follow(*plan);
    }
    while (std::optional<Envelope> reply = servers_.receive()) {
      mailbox_.timer().handle(reply->message);
      worker.handle(std::move(*reply), outbox);
    }
    return std::nullopt;
  }

  void wait(Millis most) override {
    if (heartbeats_.unanswered() > Millis(1000)) require_launcher();
    servers_.wait(mailbox_, most);
  }

 private:
  // A script that a shell has started does not die with it.
  void require_launcher() const {
    if (kill(self_.parent, 0) != 0 && errno == ESRCH) throw Error("the launcher has gone");
  }

  void declare(const Job& job, const ScriptModel& model, const Poll& poll) {
    const Poll count_progress = [&] {
      ++mailbox_.progress_counter();
      poll();
    };
    Log log;
    PreparedRun prepared = prepare(self_.run, job, &model, available_cores(), log, count_progress);
    if (prepared.write_start) prepared.write_start();
    Setup& setup = prepared.setup;
    setup.job_id = setup_.job_id;
    setup.key_file = setup_.key_file;
    setup.encrypt = setup_.encrypt;
    setup.build = setup_.build;
    setup.command = setup_.command;
    setup.overrides = setup_.overrides;
    setup.workers = setup_.workers;
    setup.servers = setup_.servers;
    setup.replicas = setup_.replicas;
    setup.server_threads = setup_.server_threads;
    require_replicas_fit(setup.job, setup.replicas);
    log.info(setup.first_step < setup.steps ? describe_start(setup) : "the run is finished");
    write_setup(setup, declaration_path(self_.run));
  }

  ChildOptions self_;
  Setup setup_;
  std::unique_ptr<Network> network_;
  Mailbox mailbox_;
  ServerLinks servers_;
  HeartbeatThread heartbeats_;
};

}  // namespace

std::unique_ptr<ScriptLink> link_to_launcher(const ChildOptions& self, const Job& job,
                                             const ScriptModel& model, const Poll& poll) {
  return std::make_unique<ClusterLink>(self, job, model, poll);
}

}  // namespace oarlock
