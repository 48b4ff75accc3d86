#include "launch/commands/hosts.h"

#include <algorithm>

#include "common/core/process.h"
#include "launch/hosts/process_cluster.h"
#include "launch/run/prepare.h"
#include "launch/runtime/posix.h"

namespace oarlock {

Hosts::Hosts(const RunArguments& arguments, const Job& job, const std::vector<std::string>& command,
             Supervisor& supervisor, Log& log)
    : arguments_(arguments),
      supervisor_(supervisor),
      log_(log),
      info_{.job_id = random_id(),
            .build = own_build(),
            .run = std::filesystem::absolute(arguments.run),
            .key_file = job.key_file,
            .encrypt = job.encrypt,
            .job = job.resolved,
            .command = command,
            .host_name = host_name(),
            .instructions = instruction_set()} {
  if (!job.key_file.empty()) Key::read(job.key_file);
  if (!arguments.spread) return;
  const auto& [network, home] = *arguments.spread;
  make_key();
  const Address address = place_coordinator(network, home ? 0 : network.port, info_);
  info_.workers = arguments.workers;
  info_.servers = arguments.servers * arguments.replicas;
  agents_.emplace(
      info_, address, job.deadlines,
      Placement(info_.workers, info_.servers, job.deadlines, arguments.replicas, home.has_value()));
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
  const AgentOptions options{info_.run, *home, arguments.threads, job.deadlines};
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

void Hosts::make_key() {
  if (!info_.key_file.empty()) return;
  info_.key_file = key_path(info_.run);
  Key::create(info_.key_file);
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
  if (agents_) {
    agents_->gather([this] { poll(); });
    return std::shared_ptr<AgentCluster>(&*agents_, std::mem_fn(&AgentCluster::release));
  }
  std::shared_ptr<Cluster> cluster = start_process_cluster(setup);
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
