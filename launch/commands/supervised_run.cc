#include "launch/commands/supervised_run.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "launch/cluster/mailbox.h"
#include "launch/run/checkpoint_folder.h"

namespace oarlock {

size_t threads_for(const RunArguments& arguments, size_t sharers) {
  return arguments.threads > 0 ? arguments.threads
                               : std::max<size_t>(1, available_cores() / sharers);
}

SupervisedRun::SupervisedRun(const RunArguments& arguments, const Setup& setup,
                             std::function<Manifest()> manifest, Log& log)
    : arguments_(arguments),
      setup_(setup),
      manifest_(std::move(manifest)),
      log_(log),
      status_{.step = setup.first_step, .steps = setup.steps, .samples = setup.first_samples} {}

int SupervisedRun::run(Supervisor& supervisor, bool local) {
  const Job& job = setup_.job;
  const bool scripts = !setup_.command.empty();
  // Nodes in this process cannot be lost, nor ended if they are slow.
  Coordinator coordinator({setup_.workers, setup_.servers,
                           scripts ? setup_.workers : job.trainer.slices, setup_.first_step,
                           job.checkpoint.every, job.checkpoint.keep,
                           local ? Deadlines() : job.deadlines, scripts});
  try {
    const auto cluster = local ? start_local_cluster(setup_) : start_process_cluster(setup_);
    supervisor.run(coordinator, *cluster,
                   {.commit = [&](const auto& parts) { commit(parts); },
                    .report = [&] { report(coordinator, *cluster); }});
  } catch (const Interrupted&) {
    end("killed");
    throw;
  } catch (const std::exception&) {
    coordinator.fail(current_failure());
  }
  if (const std::optional<Failure> failure = coordinator.failure()) give_up(*failure);
  if (!scripts) log_.info(fmt::format("recent training loss {:.5g}", status_.loss));
  uint64_t dropped = 0;
  for (const NodeStatus& node : status_.nodes) dropped += node.dropped_messages;
  if (dropped > 0) log_.warning("dropped " + counted(dropped, "malformed or stray message"));
  return coordinator.stop_signal();
}

void SupervisedRun::commit(const std::vector<SavedPart>& parts) const {
  Manifest manifest = manifest_();
  manifest.step = parts[0].model_step;
  manifest.samples = parts[0].samples;
  for (const SavedPart& part : parts) manifest.parts.push_back({part.bytes, part.checksum});
  CheckpointFolder(setup_.run).commit(parts[0].step, manifest, setup_.job.checkpoint.keep);
}

void SupervisedRun::observe(const Coordinator& coordinator, const Cluster& cluster) {
  if (!coordinator.started()) return;
  const Progress& progress = coordinator.progress();
  status_.state = coordinator.stop_signal() == 0 ? "running" : "stopping";
  status_.step = progress.step;
  status_.samples = progress.samples;
  status_.loss = progress.loss;
  rate_ = 1000 * static_cast<double>(progress.samples - setup_.first_samples) /
          static_cast<double>(std::max<int64_t>(1, coordinator.training_time().count()));
  status_.nodes = {{.role = to_string(Role::kCoordinator),
                    .host = host_name(),
                    .pid = static_cast<uint32_t>(getpid()),
                    .endpoint = cluster.endpoint(),
                    .activity = "coordinating",
                    .dropped_messages = cluster.dropped_messages()}};
  for (const auto& [node, member] : coordinator.members()) {
    status_.nodes.push_back(node_status(node, member.heartbeat));
  }
}

void SupervisedRun::report(const Coordinator& coordinator, const Cluster& cluster) {
  observe(coordinator, cluster);
  write_status(setup_.run, status_);
  // Scripts have the terminal for their own output.
  if (status_.step == setup_.first_step || !setup_.command.empty()) return;
  const auto per_epoch = static_cast<double>(setup_.steps_per_epoch);
  log_.progress(fmt::format("step {}/{}  epoch {:.1f}  loss {:.5g}  {:.0f} samples/s", status_.step,
                            setup_.steps, static_cast<double>(status_.step) / per_epoch,
                            status_.loss, rate_));
}

void SupervisedRun::end(const std::string& state) {
  status_.state = state;
  for (NodeStatus& node : status_.nodes) node.activity = "ended";
  write_status(setup_.run, status_);
}

void SupervisedRun::give_up(const Failure& failure) {
  const CheckpointFolder folder(arguments_.run);
  const std::vector<uint64_t> steps = folder.steps();
  status_.message = failure.message;
  if (!steps.empty()) {
    status_.message += "; the last good checkpoint is " + folder.finished(steps[0]).string();
  }
  try {
    folder.remove_pending();
    end("failed");
  } catch (const std::exception& error) {
    log_.warning(error.what());  // A full disk, say. The first failure is the one to report.
  }
  if (failure.bad_input) throw InputError("{}", status_.message);
  throw Error("{}", status_.message);
}

}  // namespace oarlock
