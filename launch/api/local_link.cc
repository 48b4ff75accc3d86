#include <future>

#include "launch/api/link.h"
#include "launch/run/prepare.h"
#include "launch/runtime/local_cluster.h"
#include "launch/runtime/supervised_run.h"

namespace oarlock {
namespace {

class LocalLink final : public ScriptLink {
 public:
  LocalLink(const Path& run, const Job& job, const ScriptModel& model, const Poll& poll)
      : pool_(job.script_threads) {
    require_metrics_address(job);
    const PreparedRun prepared = prepare(run, job, &model, available_cores(), log_, poll);
    setup_ = prepared.setup;
    begin_run(setup_, prepared.write_start);
    run_.emplace(run, setup_, prepared.manifest, 1, log_);
    if (!run_->has_work()) {
      run_->conclude(0, poll);
      log_.info(run.string() + " is finished");
      return;
    }
    log_.info(fmt::format("{}, into {}", describe_start(setup_), run.string()));
    coordinator_ = std::async(std::launch::async, [this] { coordinate(); });
    try {
      server_ = cluster_->make_server(setup_, pool_, nullptr);
    } catch (const std::exception&) {
      cluster_->server_box().set_failure(current_failure());
      throw;
    }
  }

  ~LocalLink() override {
    cluster_->server_box().set_failure({"the script gave up its job"});
    if (coordinator_.valid()) coordinator_.wait();
  }

  const Setup& setup() const override { return setup_; }
  Mailbox& mailbox() override { return cluster_->worker_box(); }
  void wait(Millis most) override { cluster_->wait(most); }

  std::optional<Plan> exchange(Worker& worker, Outbox& outbox) override {
    if (!server_) return Plan{.exit = true, .finish = true};
    try {
      return cluster_->exchange(*server_, worker, outbox);
    } catch (const std::exception&) {
      cluster_->server_box().set_failure(current_failure());
      return Plan{.exit = true};
    }
  }

  void close() override {
    if (!server_) return;
    coordinator_.wait();
    server_.reset();
    run_->gather_trace();
    coordinator_.get();
  }

 private:
  void coordinate() {
    try {
      Supervisor supervisor(false);
      run_->conclude(run_->run(supervisor, [this] { return cluster_; }), [] {});
    } catch (...) {
      cluster_->dismiss();
      throw;
    }
  }

  Log log_;
  ThreadPool pool_;
  Setup setup_;
  std::optional<SupervisedRun> run_;
  std::shared_ptr<LocalCluster> cluster_ = std::make_shared<LocalCluster>();
  std::unique_ptr<ServerNode> server_;
  std::future<void> coordinator_;
};

}  // namespace

std::unique_ptr<ScriptLink> link_in_process(const Path& run, const Job& job,
                                            const ScriptModel& model, const Poll& poll) {
  return std::make_unique<LocalLink>(run, job, model, poll);
}

}  // namespace oarlock
