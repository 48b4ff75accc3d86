#include "launch/hosts/agent.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "common/core/process.h"
#include "launch/hosts/children.h"
#include "launch/run/prepare.h"
#include "launch/runtime/links.h"
#include "launch/runtime/memory_limit.h"
#include "launch/runtime/posix.h"
#include "launch/runtime/supervisor.h"

namespace oarlock {
namespace {

constexpr Millis kReportEvery{100};
constexpr Millis kLookEvery{1000};  // At the run folder, while the coordinator is silent.

class Agent {
 public:
  Agent(const AgentOptions& options, const Meeting& meeting, Log& log)
      : options_(options),
        meeting_(meeting),
        log_(log),
        network_({meeting.contact.job_id, random_id() | kFirstGuest, options.home},
                 Key::read(meeting.contact.key_file), meeting.contact.encrypt),
        socket_(Socket::connect(network_, meeting.coordinator, Socket::Traffic::kControl)),
        children_(!meeting.contact.command.empty()) {}

  std::optional<JobEnd> run() {
    for (Millis due{0}; !orders_.exit;) {
      const std::vector<Ending> endings = children_.reap();
      report_.endings.insert(report_.endings.end(), endings.begin(), endings.end());
      report_.signal = pending_stop_signal();
      const bool is_due = steady_now() >= due;
      if (is_due || !endings.empty()) socket_.send({{}, report_});
      if (is_due) {
        due = steady_now() + kReportEvery;
        silence_ += kReportEvery;  // So a pause of this process adds nothing to it.
        if (silence_ % kLookEvery == Millis(0) && !bear_silence()) return std::nullopt;
      }
      Socket::wait(std::array{&socket_}, -1, std::max(due - steady_now(), Millis(0)));
      take_orders();
      obey();
    }
    report_.leaving = true;
    socket_.send({{}, report_});
    Socket::wait(std::array{&socket_}, -1, kReportEvery);  // Closing would discard it.
    return JobEnd{*orders_.exit, orders_.reason};
  }

 private:
  void take_orders() {
    while (std::optional<Envelope> envelope = socket_.receive()) {
      auto* orders = std::get_if<AgentOrders>(&envelope->message);
      if (orders == nullptr) continue;
      if (std::exchange(silence_, Millis(0)) >= 2 * kLookEvery)
        log_.info("the coordinator answers again");
      if (orders->version > orders_.version) orders_ = std::move(*orders);
    }
  }

  bool is_wanted(uint64_t incarnation) const {
    return std::ranges::count(orders_.processes, incarnation, &Assignment::incarnation) > 0;
  }

  void obey() {
    std::erase_if(report_.endings,
                  [&](const Ending& ending) { return !is_wanted(ending.incarnation); });
    bool clear = true;
    for (const uint64_t incarnation : children_.incarnations()) {
      if (is_wanted(incarnation)) continue;
      children_.kill(incarnation);
      clear = false;  // Its successor may need its port, or its memory.
    }
    for (const auto& [node, incarnation, place, sharers] : orders_.processes) {
      if (!clear || !started_.insert(incarnation).second) continue;
      Listening listening = meeting_.listening;
      if (node != options_.home) listening.address.port = 0;
      children_.start({meeting_.contact.run, node, meeting_.coordinator, 0, incarnation,
                       options_.threads, listening, place, sharers});
    }
  }

  // What has cut us off from the coordinator may have cut us off from the folder too.
  std::optional<Contact> latest_contact() const {
    try {
      return read_contact(options_.run);
    } catch (const std::exception&) {
      return std::nullopt;
    }
  }

  // Returns false if there is a new coordinator.
  bool bear_silence() {
    const std::optional<Contact> contact = latest_contact();
    if (contact && contact->job_id != meeting_.contact.job_id) return false;
    if (contact && contact->end) {
      orders_ = {.exit = contact->end->status, .reason = contact->end->reason};
      return true;
    }
    const bool lives = RunLock::is_held(options_.run);
    if (report_.signal != 0 && (!lives || silence_ > options_.deadlines.heartbeat))
      throw Interrupted{static_cast<int>(report_.signal)};
    const Millis limit = lives ? options_.deadlines.stall : options_.deadlines.heartbeat;
    if (limit.count() > 0 && silence_ > limit) {
      throw Error("the coordinator at {} {}", meeting_.coordinator,
                  lives ? "has not answered for cluster.stall_seconds" : "has gone");
    }
    if (silence_ == 2 * kLookEvery)
      log_.warning(fmt::format("the coordinator at {} does not answer", meeting_.coordinator));
    if (silence_ % kReconnectAfter == Millis(0))
      socket_ = Socket::connect(network_, meeting_.coordinator, Socket::Traffic::kControl);
    return true;
  }

  const AgentOptions& options_;
  const Meeting& meeting_;
  Log& log_;
  Network network_;
  Socket socket_;
  Children children_;
  AgentReport report_{
      .host = host_name(), .pid = static_cast<uint32_t>(getpid()), .memory = host_memory_limit()};
  AgentOrders orders_;
  std::set<uint64_t> started_;
  Millis silence_{0};
};

}  // namespace

std::optional<JobEnd> run_agent(const AgentOptions& options, const Meeting& meeting, Log& log) {
  return Agent(options, meeting, log).run();
}

}  // namespace oarlock
