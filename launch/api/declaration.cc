#include "launch/api/declaration.h"

#include "common/core/storage/storage.h"
#include "launch/run/work_folder.h"
#include "launch/runtime/note_client.h"
#include "launch/runtime/supervised_run.h"

namespace oarlock {
namespace {

Setup declared_job(const ChildOptions& self, const Job& job, const ScriptModel& model,
                   const Poll& poll) {
  Log log;
  const PreparedRun prepared = prepare(self.run, job, &model, available_cores(), log, poll);
  if (prepared.write_start) prepared.write_start();
  const Setup launched = setup_for(self);
  Setup setup{prepared.spec, static_cast<const Deployment&>(launched)};
  setup.overrides = launched.overrides;  // The script gives its own again at each start.
  require_replicas_fit(setup.job, setup.replicas);
  if (self.sharers > 0) share_caches(setup);  // An agent has started it.
  log.info(setup.first_step < setup.steps ? describe_start(setup) : "the run is finished");
  return setup;
}

}  // namespace

Setup join_declared_job(CoordinatorLink& link, const Job& job, const ScriptModel& model,
                        const Poll& poll) {
  const ChildOptions& self = link.self();
  const Poll count_progress = [&] {
    ++link.mailbox().progress_counter();
    poll();
  };
  const StorageWait wait(count_progress);
  NoteClient client(self);
  if (self.node.rank == 0 && !client.read(notes::kDeclaration))
    client.post(notes::kDeclaration, setup_to_json(declared_job(self, job, model, count_progress)));
  // The coordinator's deadlines bound this wait.
  client.await(notes::kProgram, [&] {
    link.require_coordinator();
    poll();
    return true;
  });
  Setup setup = setup_for(self);
  for (Path* cache : {&setup.data, &setup.valid_data, &setup.candidate_data})
    fetch_cache(setup.run, *cache, count_progress);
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
