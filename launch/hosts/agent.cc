#include "launch/hosts/agent.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "common/core/process.h"
#include "launch/hosts/children.h"
#include "launch/run/prepare.h"
#include "launch/runtime/coordinator_link.h"
#include "launch/runtime/memory_limit.h"
#include "launch/runtime/posix.h"
#include "launch/runtime/supervisor.h"

namespace oarlock {
namespace {

constexpr Millis kReportEvery{100};
// How often the agent reads the run folder while the coordinator is silent.
constexpr Millis kLookEvery{1000};

// The state of one call of run_agent, which owns it and runs it on the caller's thread.
class Agent {
 public:
  Agent(const AgentOptions& options, const Rendezvous& rendezvous, Log& log)
      : options_(options),
        rendezvous_(rendezvous),
        log_(log),
        network_({rendezvous.info.job_id, random_id() | kFirstJoined, options.home},
                 Key::read(rendezvous.info.key_file), rendezvous.info.encrypt),
        socket_(Socket::connect(network_, rendezvous.coordinator, Socket::Traffic::kControl)),
        children_(!rendezvous.info.command.empty()) {}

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
                       options_.threads, listening, place, sharers});
    }
  }

  // What has cut us off from the coordinator may have cut us off from the folder too.
  std::optional<CoordinatorInfo> latest_info() const {
    try {
      return read_coordinator_info(options_.run);
    } catch (const std::exception&) {
      return std::nullopt;
    }
  }

  // Returns false if there is a new coordinator.
  bool bear_silence() {
    const std::optional<CoordinatorInfo> info = latest_info();
    if (info && info->job_id != rendezvous_.info.job_id) return false;
    if (info && info->end) {
      plan_ = {.exit = info->end->status, .reason = info->end->reason};
      return true;
    }
    const bool lives = RunLock::is_held(options_.run);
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
  Network network_;
  Socket socket_;
  Children children_;
  AgentReport report_{
      .host = host_name(), .pid = static_cast<uint32_t>(getpid()), .memory = host_memory_limit()};
  AgentPlan plan_;
  std::set<uint64_t> started_;
  Millis silence_{0};
};

}  // namespace

std::optional<JobEnd> run_agent(const AgentOptions& options, const Rendezvous& rendezvous,
                                Log& log) {
  return Agent(options, rendezvous, log).run();
}

}  // namespace oarlock
