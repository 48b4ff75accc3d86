#include "launch/api/declaration.h"

#include <thread>

#include "launch/runtime/supervised_run.h"

namespace oarlock {
namespace {

void declare_job(CoordinatorLink& link, const Job& job, const ScriptModel& model,
                 const Poll& poll) {
  const Path& run = link.self().run;
  const Poll count_progress = [&] {
    ++link.mailbox().progress_counter();
    poll();
  };
  Log log;
  const PreparedRun prepared = prepare(run, job, &model, available_cores(), log, count_progress);
  if (prepared.write_start) prepared.write_start();
  const Setup launched = read_setup(run);
  Setup setup{prepared.spec, static_cast<const Deployment&>(launched)};
  setup.overrides = launched.overrides;  // The script gives its own again at each start.
  require_replicas_fit(setup.job, setup.replicas);
  log.info(setup.first_step < setup.steps ? describe_start(setup) : "the run is finished");
  write_setup(setup, declaration_path(run));
}

}  // namespace

Setup join_declared_job(CoordinatorLink& link, const Job& job, const ScriptModel& model,
                        const Poll& poll) {
  const ChildOptions& self = link.self();
  if (self.node.rank == 0 && !path_exists(declaration_path(self.run)))
    declare_job(link, job, model, poll);
  // The coordinator's deadlines bound this wait.
  while (!path_exists(script_program_path(self.run))) {
    link.require_coordinator();
    poll();
    std::this_thread::sleep_for(Millis(10));
  }
  Setup setup = read_setup(self.run);
  link.mailbox().start_monitoring(setup, self.node, &link.network());
  if (setup.program != program_to_json(model.program) ||
      setup.data.empty() != model.rows.has_value() ||
      setup.rows != model.rows.value_or(setup.rows)) {
    throw InputError(
        "{} has other parameters, tables or rows than worker 0; every worker must build the same "
        "model, and give the same count",
        to_string(self.node));
  }
  return setup;
}

}  // namespace oarlock
