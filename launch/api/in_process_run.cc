#include "launch/api/in_process_run.h"

#include "common/core/process.h"
#include "common/core/storage/storage.h"
#include "launch/run/prepare.h"

namespace oarlock {

InProcessRun::InProcessRun(const Path& run, const Job& job, const ScriptModel& model,
                           const Poll& poll)
    : pool_(job.script_threads) {
  require_metrics_address(job);
  StorageWait::set_default_patience(job.deadlines.stall);
  const PreparedRun prepared = prepare(run, job, &model, available_cores(), log_, poll);
  setup_ = {prepared.spec, Deployment{.job_id = random_id(), .build = own_build()}};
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
    transport_.emplace(*cluster_, setup_, pool_, nullptr);
  } catch (const std::exception&) {
    cluster_->server_box().set_failure(current_failure());
    throw;
  }
}

InProcessRun::~InProcessRun() {
  cluster_->server_box().set_failure({"the script gave up its job"});
  if (coordinator_.valid()) coordinator_.wait();
}

void InProcessRun::close() {
  coordinator_.wait();
  transport_.reset();
  run_->gather_trace();
  coordinator_.get();
}

void InProcessRun::coordinate() {
  try {
    Supervisor supervisor(false);
    run_->conclude(run_->run(supervisor, [this] { return cluster_; }), [] {});
  } catch (...) {
    cluster_->dismiss();
    throw;
  }
}

}  // namespace oarlock
