#include "launch/hosts/agent.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "common/core/process.h"
#include "common/core/storage/lookout.h"
#include "common/core/transient_folder.h"
#include "launch/hosts/children.h"
#include "launch/run/prepare.h"
#include "launch/run/work_folder.h"
#include "launch/runtime/coordinator_link.h"
#include "launch/runtime/memory_limit.h"
#include "launch/runtime/posix.h"
#include "launch/runtime/supervisor.h"

namespace oarlock {
namespace {

constexpr Millis kReportEvery{100};
// How often the agent reads the run folder while the coordinator is silent.
constexpr Millis kLookEvery{1000};

// What the run folder says of its coordinator.
struct CoordinatorSigns {
  std::optional<CoordinatorInfo> info;
  bool lives = true;
};

CoordinatorSigns coordinator_signs(const Path& run) {
  CoordinatorSigns signs;
  try {
    signs.lives = RunLock::is_held(run);
    signs.info = read_coordinator_info(run);
  } catch (const std::exception&) {
    // What has cut us off from the coordinator may have cut us off from the folder too.
  }
  return signs;
}

// A host's processes must be able to start while an object store is down.
Path local_key_file(const CoordinatorInfo& info) {
  if (!is_url(info.key_file)) return info.key_file;
  Path copy = work_folder(info.run) / fmt::format("key-{:016x}", info.job_id);
  Key::read(info.key_file).write(copy);
  return copy;
}

// The state of one call of run_agent, which owns it and runs it on the caller's thread.
class Agent {
 public:
  Agent(const AgentOptions& options, const Rendezvous& rendezvous, Log& log)
      : options_(options),
        rendezvous_(rendezvous),
        log_(log),
        key_file_(local_key_file(rendezvous.info)),
        folder_(options.run, [run = options.run] { return coordinator_signs(run); }),
        network_({rendezvous.info.job_id, random_id() | kFirstJoined, options.home},
                 Key::read(key_file_), rendezvous.info.encrypt),
        socket_(Socket::connect(network_, rendezvous.coordinator, Socket::Traffic::kControl)),
        children_(!rendezvous.info.command.empty()) {
    work_folder(options.run);  // Its caches are to outlast each of the children.
  }

  std::optional<JobEnd> run() {
    for (Millis due{0}; !plan_.exit;) {
      const std::vector<ExitStatus> exits = children_.reap();
      report_.exits.insert(report_.exits.end(), exits.begin(), exits.end());
      report_.signal = pending_stop_signal();
      const bool is_due = steady_now() >= due;
      if (is_due || !exits.empty()) socket_.send({{}, report_});
      if (is_due) {
        due = steady_now() + kReportEvery;
        silence_ += kReportEvery;  // Counted in reports, so a pause of this process adds nothing.
        if (silence_ % kLookEvery == Millis(0) && !bear_silence()) return std::nullopt;
      }
      Socket::wait(std::array{&socket_}, -1, std::max(due - steady_now(), Millis(0)));
      take_plan();
      obey();
    }
    report_.leaving = true;
    socket_.send({{}, report_});
    Socket::wait(std::array{&socket_}, -1, kReportEvery);  // Closing would discard the report.
    return JobEnd{*plan_.exit, plan_.reason};
  }

 private:
  void take_plan() {
    while (std::optional<Envelope> envelope = socket_.receive()) {
      auto* plan = std::get_if<AgentPlan>(&envelope->message);
      if (plan == nullptr) continue;
      lifeless_looks_ = 0;
      if (std::exchange(silence_, Millis(0)) >= 2 * kLookEvery)
        log_.info("the coordinator answers again");
      if (plan->version > plan_.version) plan_ = std::move(*plan);
    }
  }

  bool is_wanted(uint64_t incarnation) const {
    return std::ranges::count(plan_.processes, incarnation, &ProcessAssignment::incarnation) > 0;
  }

  void obey() {
    std::erase_if(report_.exits, [&](const ExitStatus& exit_status) {
      return !is_wanted(exit_status.incarnation);
    });
    bool clear = true;
    for (const uint64_t incarnation : children_.incarnations()) {
      if (is_wanted(incarnation)) continue;
      children_.kill(incarnation);
      clear = false;  // Its successor may need its port, or its memory.
    }
    for (const auto& [node, incarnation, place, sharers] : plan_.processes) {
      if (!clear || !started_.insert(incarnation).second) continue;
      Listening listening = rendezvous_.listening;
      if (node != options_.home) listening.address.port = 0;
      children_.start({rendezvous_.info.run, node, rendezvous_.coordinator, 0, incarnation,
                       options_.threads, listening, place, sharers, rendezvous_.info.job_id,
                       key_file_, rendezvous_.info.encrypt});
    }
  }

  // Returns false if there is a new coordinator.
  bool bear_silence() {
    const std::optional<CoordinatorSigns> signs = folder_.take();
    const std::optional<CoordinatorInfo> info = signs ? signs->info : std::nullopt;
    if (signs) lifeless_looks_ = signs->lives ? 0 : lifeless_looks_ + 1;
    // After an outage of an object store, a live coordinator takes a moment to renew its lease.
    const bool lives = lifeless_looks_ < (is_url(options_.run) ? 4 : 1);
    if (info && info->job_id != rendezvous_.info.job_id) return false;
    if (info && info->end) {
      plan_ = {.exit = info->end->status, .reason = info->end->reason};
      return true;
    }
    if (report_.signal != 0 && (!lives || silence_ > options_.deadlines.heartbeat))
      throw Interrupted{static_cast<int>(report_.signal)};
    const Millis limit = lives ? options_.deadlines.stall : options_.deadlines.heartbeat;
    if (limit.count() > 0 && silence_ > limit) {
      throw Error("the coordinator at {} {}", rendezvous_.coordinator,
                  lives ? "has not answered for cluster.stall_seconds" : "has gone");
    }
    if (silence_ == 2 * kLookEvery)
      log_.warning(fmt::format("the coordinator at {} does not answer", rendezvous_.coordinator));
    if (silence_ % kReconnectAfter == Millis(0))
      socket_ = Socket::connect(network_, rendezvous_.coordinator, Socket::Traffic::kControl);
    return true;
  }

  const AgentOptions& options_;
  const Rendezvous& rendezvous_;
  Log& log_;
  Path key_file_;
  Lookout<CoordinatorSigns> folder_;
  Network network_;
  Socket socket_;
  Children children_;
  AgentReport report_{
      .host = host_name(), .pid = static_cast<uint32_t>(getpid()), .memory = host_memory_limit()};
  AgentPlan plan_;
  std::set<uint64_t> started_;
  Millis silence_{0};
  int lifeless_looks_ = 0;  // In a row, since the coordinator last answered.
};

}  // namespace

std::optional<JobEnd> run_agent(const AgentOptions& options, const Rendezvous& rendezvous,
                                Log& log) {
  std::optional<JobEnd> end = Agent(options, rendezvous, log).run();
  TransientFolder::sweep(options.spill);  // A server that was killed has left its files.
  return end;
}

}  // namespace oarlock
