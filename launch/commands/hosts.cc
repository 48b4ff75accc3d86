#include "launch/commands/hosts.h"

#include <algorithm>

#include "common/core/process.h"
#include "common/core/storage/storage.h"
#include "common/core/transient_folder.h"
#include "launch/hosts/process_cluster.h"
#include "launch/run/prepare.h"
#include "launch/run/work_folder.h"
#include "launch/runtime/posix.h"

namespace oarlock {

Hosts::Hosts(const RunArguments& arguments, const Job& job, const std::vector<std::string>& command,
             Supervisor& supervisor, Log& log)
    : arguments_(arguments),
      supervisor_(supervisor),
      log_(log),
      info_{.job_id = random_id(),
            .build = own_build(),
            .run = absolute_path(arguments.run),
            .key_file = job.key_file,
            .encrypt = job.encrypt,
            .job = job.resolved,
            .command = command,
            .host_name = host_name(),
            .instructions = instruction_set()},
      spill_(job.spill) {
  StorageWait::set_default_patience(job.deadlines.stall);
  if (!job.key_file.empty()) Key::read(job.key_file);
  if (!arguments.spread) return;
  const auto& [network, home, colocate] = *arguments.spread;
  make_key();
  const Address address = place_coordinator(network, home ? 0 : network.port, info_);
  info_.colocate = colocate;
  info_.workers = arguments.workers;
  info_.servers = arguments.servers * arguments.replicas;
  using enum Placement::Homes;
  const Placement::Homes homes = colocate ? kOfWorkers : (home ? kFromLauncher : kFromUser);
  agents_.emplace(info_, address, job.deadlines,
                  Placement(info_.workers, info_.servers, job.deadlines, arguments.replicas, homes),
                  notes_);
  info_.port = Address::parse(agents_->endpoint()).port;
  write_coordinator_info(info_);
  log.info(fmt::format("coordinating at {}, {}", agents_->endpoint(),
                       info_.encrypt ? "encrypted" : "not encrypted"));
  if (!home) return;

  // This host's agent finds the coordinator by the run folder, since the name that others use may
  // not be known here yet.
  NetworkOptions own = network;
  own.coordinator.reset();
  const std::optional<Rendezvous> rendezvous = await_rendezvous(
      info_.run, own, job.deadlines.start, [this] { poll(); }, log);
  if (!rendezvous) throw Error("the coordinator cannot be reached from its own host");
  const AgentOptions options{info_.run, *home, arguments.threads, job.deadlines, job.spill};
  own_agent_ = std::async(std::launch::async, [options, rendezvous] {
    const sigset_t held = stop_signals();
    pthread_sigmask(SIG_BLOCK, &held, nullptr);
    Log own_log;
    try {
      run_agent(options, *rendezvous, own_log);
    } catch (const std::exception& error) {
      // The coordinator goes on, and finds only that this host's node is gone.
      own_log.warning(
          fmt::format("the agent of {} has failed: {}", to_string(options.home), error.what()));
    }
  });
}

// A server that was killed has left its files.
Hosts::~Hosts() { TransientFolder::sweep(spill_); }

void Hosts::make_key() {
  if (!info_.key_file.empty()) return;
  const Path file = key_path(arguments_.spread ? info_.run : work_folder(info_.run));
  if (is_url(file) && storage_of(file).is_public(RunLock::path(info_.run))) {
    throw InputError(
        "anyone can read {}, so the job's key cannot be kept there; make the bucket private, or "
        "give every node --key-file",
        info_.run.string());
  }
  Key::random().write(file);
  info_.key_file = file;
}

void Hosts::poll() {
  supervisor_.poll();
  if (agents_ && agents_->signal() != 0) throw Interrupted{agents_->signal()};
}

Deployment Hosts::deployment() {
  make_key();
  return {.job_id = info_.job_id,
          .build = info_.build,
          .key_file = info_.key_file,
          .encrypt = info_.encrypt,
          .command = info_.command,
          .workers = std::max<size_t>(1, arguments_.workers),
          .servers = std::max<size_t>(1, arguments_.servers),
          .replicas = arguments_.replicas};
}

std::shared_ptr<Cluster> Hosts::start(const Setup& setup) {
  notes_.post(notes::kSetup, setup_to_json(setup));
  if (agents_) {
    share_caches(setup);
    agents_->gather([this] { poll(); });
    return std::shared_ptr<AgentCluster>(&*agents_, std::mem_fn(&AgentCluster::release));
  }
  std::shared_ptr<Cluster> cluster = start_process_cluster(setup, notes_);
  const Address address = Address::parse(cluster->endpoint());
  info_.hosts = {address.host};
  info_.port = address.port;
  write_coordinator_info(info_);
  return cluster;
}

void Hosts::dismiss(const JobEnd& end) {
  if (!agents_) return;
  info_.end = end;
  try {
    const StorageWait brief(StorageWait::kBrief);
    // The end is written down for agents that cannot be reached. The folder may be another
    // coordinator's by now.
    if (read_coordinator_info(info_.run).value_or(CoordinatorInfo()).job_id == info_.job_id)
      write_coordinator_info(info_);
  } catch (const Error& error) {
    log_.warning(error.what());
  }
  agents_->dismiss(end);
  if (own_agent_.valid()) own_agent_.wait();
}

void Hosts::run_and_notify(const std::function<void()>& work) {
  try {
    work();
  } catch (const Interrupted& interrupted) {
    dismiss({128 + interrupted.signal});
    throw;
  } catch (const std::exception&) {
    const Failure failure = current_failure();
    dismiss({failure.bad_input ? kBadInput : kFailed, "the job has failed: " + failure.message});
    throw;
  }
  dismiss({});
}

}  // namespace oarlock
