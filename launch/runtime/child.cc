// A worker or a server as a process of its own, driven over ZeroMQ.

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <sstream>
#include <thread>

#include "common/core/control_group.h"
#include "common/core/storage/storage.h"
#include "launch/run/work_folder.h"
#include "launch/runtime/cluster.h"
#include "launch/runtime/native_worker.h"
#include "launch/runtime/note_client.h"
#include "launch/runtime/posix.h"
#include "launch/runtime/slurm_gpus.h"

namespace oarlock {
namespace {

constexpr Millis kIdleWait{200};

Dismissal serve(Setup setup, CoordinatorLink& link) {
  const ChildOptions& options = link.self();
  Network& network = link.network();
  Mailbox& mailbox = link.mailbox();
  if (setup.lockstep()) {
    // The coordinator's deadlines bound this wait.
    const std::optional<std::string> program =
        NoteClient(options).await(notes::kProgram, [&] { return !mailbox.has_dismissal(); });
    if (!program) return *mailbox.take_mail().dismissal;
    setup = setup_for(options);  // A script may have declared a job meanwhile.
    if (setup.lockstep()) setup.program = *program;
  }
  mailbox.start_monitoring(setup, options.node, &network);
  PhaseTimer& timer = mailbox.timer();
  ThreadPool pool(setup.server_threads);
  ServerNode node(setup, link.identity(), pool, mailbox);
  Socket socket = Socket::listen(network, options.listening.address);
  ServerLinks source(network, options.coordinator);
  mailbox.set_endpoint(
      Address{options.listening.advertised, Address::parse(socket.endpoint()).port}.endpoint());
  Outbox outbox;
  const auto deliver = [&] {
    for (const Outgoing& out : outbox) {
      std::holds_alternative<ResyncRequest>(out.message) ? source.send(out) : socket.send(out);
    }
    outbox.clear();
  };
  while (true) {
    const auto [plan, dismissal] = mailbox.take_mail();
    if (dismissal) return *dismissal;
    if (plan) {
      source.follow(*plan);
      node.server().follow(*plan);
    }
    std::optional<Envelope> envelope = source.receive();
    if (!envelope) envelope = socket.receive();
    if (envelope) timer.handle(envelope->message);
    if (envelope) node.server().handle(std::move(*envelope), outbox);
    deliver();
    node.process_pending(outbox, socket.dropped());
    deliver();
    link.require_coordinator();
    if (envelope) continue;
    timer.enter(Usage::kWaiting);
    source.wait(mailbox, kIdleWait, &socket);
    node.server().tick(steady_now(), outbox);  // The wait counts for the slice that was awaited.
  }
}

Dismissal work(Setup setup, CoordinatorLink& link) {
  fetch_cache(setup.run, setup.data, [&] { ++link.mailbox().progress_counter(); });
  ThreadPool pool(setup.worker_threads);
  NativeWorker worker(setup, link.self().node.rank, pool, false);
  RemoteTransport transport(link);
  WorkerDriver driver(worker.client_options(), transport);
  worker.run(driver, [&] { transport.send(driver.worker(), driver.outbox()); });
  return *driver.dismissal();
}

Dismissal run_node(const Setup& setup, CoordinatorLink& link) {
  // A wait for an object store has a deadline of its own, and a message that names the store.
  const StorageWait wait([&] { ++link.mailbox().progress_counter(); });
  return link.self().node.role == Role::kServer ? serve(setup, link) : work(setup, link);
}

// Returns only if the command cannot be run.
InputError become_script(const Setup& setup, const ChildOptions& options) {
  setenv("OARLOCK_RUN", options.run.c_str(), 1);
  setenv("OARLOCK_RANK", std::to_string(options.node.rank).c_str(), 1);
  setenv("OARLOCK_WORKERS", std::to_string(setup.workers).c_str(), 1);
  setenv("OARLOCK_COORDINATOR", options.coordinator.c_str(), 1);
  setenv("OARLOCK_INCARNATION", std::to_string(options.incarnation).c_str(), 1);
  setenv("OARLOCK_LAUNCHER", std::to_string(options.parent).c_str(), 1);
  setenv("OARLOCK_SHARE",
         fmt::format("{} {} {}", options.threads, options.place, options.sharers).c_str(), 1);
  setenv("OARLOCK_JOB", fmt::format("{} {:d}", options.job_id, options.encrypt).c_str(), 1);
  setenv("OARLOCK_KEY_PATH", options.key_file.c_str(), 1);
  // Ctrl-C does not reach a script in a process group of its own, so the script can have the usual
  // signals back. Such a group cannot read the terminal.
  setpgid(0, 0);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  std::signal(SIGPIPE, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);

  execvp(setup.command[0].c_str(), argument_vector(setup.command).data());
  return InputError("cannot run {}: {}", setup.command[0], system_reason());
}

}  // namespace

Setup setup_for(const ChildOptions& options) {
  Setup setup = setup_from_json(options.run, NoteClient(options).read(notes::kSetup).value());
  StorageWait::set_default_patience(setup.job.deadlines.stall);
  setup.key_file = options.key_file;
  setup.own_process = true;
  setup.place = options.place;
  setup.sharers = options.sharers;
  if (options.sharers > 0) setup.task_gpus = slurm_gpus_per_task(options.parent);  // Its agent.
  if (options.parent == 0) setup.task_gpus = slurm_gpus_per_task(getpid());        // It has joined.
  size_t threads = options.threads;
  if (threads == 0 && options.sharers > 0) {
    // The host's nodes share its quota. A launcher may have given this one cores of its own
    // already.
    const size_t cores = std::min<size_t>(std::thread::hardware_concurrency(), group_cores());
    threads = std::clamp<size_t>(cores / options.sharers, 1, available_cores());
  }
  if (threads > 0) setup.worker_threads = setup.server_threads = threads;
  return setup;
}

std::unique_ptr<Network> network_for(const Setup& setup, const Identity& self) {
  // One of ZeroMQ's threads moves a few GB a second, and far less if it encrypts them.
  const size_t threads =
      self.node.role == Role::kServer ? setup.server_threads : setup.worker_threads;
  const Transport transport{setup.job.shared_memory, std::min<size_t>(divide_up(threads, 4), 8)};
  raise_descriptor_limit();
  return std::make_unique<Network>(self, Key::read(setup.key_file), setup.encrypt, transport);
}

std::optional<ChildOptions> launched_as() {
  const char* run = std::getenv("OARLOCK_RUN");
  const char* rank = std::getenv("OARLOCK_RANK");
  const char* coordinator = std::getenv("OARLOCK_COORDINATOR");
  const char* launcher = std::getenv("OARLOCK_LAUNCHER");
  const char* incarnation = std::getenv("OARLOCK_INCARNATION");
  if (incarnation == nullptr || run == nullptr || rank == nullptr || coordinator == nullptr ||
      launcher == nullptr)
    return std::nullopt;
  ChildOptions options{run,
                       {Role::kWorker, static_cast<uint32_t>(std::stoul(rank))},
                       coordinator,
                       std::stoi(launcher),
                       std::stoull(incarnation)};
  if (const char* share = std::getenv("OARLOCK_SHARE"))
    std::istringstream(share) >> options.threads >> options.place >> options.sharers;
  if (const char* job = std::getenv("OARLOCK_JOB"))
    std::istringstream(job) >> options.job_id >> options.encrypt;
  if (const char* key = std::getenv("OARLOCK_KEY_PATH")) options.key_file = key;
  return options;
}

bool claim_rank(const ChildOptions& self) {
  const Path folder = script_folder(work_folder(self.run));
  std::filesystem::create_directory(folder);
  return std::filesystem::create_directory(
      folder / fmt::format("process-{:016x}-{}", self.job_id, self.incarnation));
}

int run_child(const ChildOptions& options) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != options.parent) return 1;  // The parent died before prctl took hold.
  prctl(PR_SET_NAME, "oarlock");              // Not "exe", in process listings.

  keep_freed_frames();
  const Setup setup = setup_for(options);
  std::optional<InputError> not_run;
  if (options.node.role == Role::kWorker && !setup.command.empty())
    not_run = become_script(setup, options);
  CoordinatorLink link(setup, options);
  try {
    if (not_run) throw InputError(*not_run);
    run_node(setup, link);
    return 0;
  } catch (const std::exception&) {
    // The coordinator reports the failure, once, and then ends this process.
    link.mailbox().set_failure(current_failure());
    std::this_thread::sleep_for(std::chrono::seconds(10));
    return 1;
  }
}

LeaveReason run_joined_node(const ChildOptions& options) {
  keep_freed_frames();
  const Setup setup = setup_for(options);
  CoordinatorLink link(setup, options);
  try {
    const Dismissal dismissal = run_node(setup, link);
    return {link.admitted(), dismissal.reason};
  } catch (const std::exception&) {
    link.mailbox().set_failure(current_failure());
    std::this_thread::sleep_for(kIdleWait);  // Lets a heartbeat report the failure.
    throw;
  }
}

}  // namespace oarlock
