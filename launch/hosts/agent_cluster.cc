#include "launch/hosts/agent_cluster.h"

#include "common/core/text.h"
#include "launch/runtime/note_client.h"

namespace oarlock {

AgentCluster::AgentCluster(const CoordinatorInfo& info, const Address& address,
                           const Deadlines& deadlines, Placement placement, NoteBoard& notes)
    : notes_(notes),
      deadlines_(deadlines),
      network_({.job = info.job_id}, Key::read(info.key_file), info.encrypt),
      socket_(Socket::listen(network_, address)),
      endpoint_(Address{info.hosts.at(0), Address::parse(socket_.endpoint()).port}.endpoint()),
      placement_(std::move(placement)) {
  raise_descriptor_limit();
  answer_in_background();
}

void AgentCluster::answer_in_background() {
  thread_ = std::jthread([this](const std::stop_token& stop) {
    answer_while([&] { return !stop.stop_requested(); });
  });
}

void AgentCluster::answer_while(const std::function<bool()>& busy) {
  while (receive(), busy()) Socket::wait(std::array{&socket_}, -1, Millis(20));
}

std::vector<Envelope> AgentCluster::receive() {
  placement_.tick(steady_now());
  std::vector<Envelope> others;
  while (std::optional<Envelope> envelope = receive_past_notes(socket_, notes_)) {
    const Identity& sender = envelope->sender;
    if (const auto* report = std::get_if<AgentReport>(&envelope->message)) {
      socket_.send(
          {.message = placement_.handle(sender, *report), .incarnation = sender.incarnation});
    } else {
      if (const auto* heartbeat = std::get_if<Heartbeat>(&envelope->message))
        placement_.weigh(sender.node, heartbeat->progress.server.bytes);
      others.push_back(std::move(*envelope));
    }
  }
  signal_ = placement_.signal();
  send_changes();
  return others;
}

void AgentCluster::send_changes() {
  for (auto& [agent, plan] : placement_.take_changes())
    socket_.send({.message = std::move(plan), .incarnation = agent});
}

void AgentCluster::carry_out(const ProcessAction& action) { placement_.carry_out(action); }

void AgentCluster::gather(const Poll& poll) {
  thread_ = {};
  const Millis limit = deadlines_.start;
  answer_while([&] {
    poll();
    return !placement_.absent().empty() && (limit.count() == 0 || placement_.age() < limit);
  });
  dropped_early_ = socket_.dropped();
  std::vector<std::string> names;
  for (const NodeId& node : placement_.absent()) names.push_back(to_string(node));
  if (names.empty()) return;
  throw Error(
      "{} did not come within {} s (cluster.start_seconds); each needs an `oarlock node` that "
      "has the same --out and can reach {}, and one that has another job says so in its own output",
      first_few(names, ", "), static_cast<double>(limit.count()) / 1000, endpoint_);
}

void AgentCluster::await_exit(Millis most) {
  const Millis deadline = steady_now() + most;
  answer_while([&] { return placement_.has_processes() && steady_now() < deadline; });
}

void AgentCluster::release() {
  placement_.kill_all();
  answer_in_background();
}

void AgentCluster::dismiss(const JobEnd& end) {
  // Nodes that start late should not have to find out by a deadline, least of all if all went well.
  const Millis patience =
      end.status == 0 ? deadlines_.start : std::min(deadlines_.start, Millis(3000));
  thread_ = {};
  placement_.dismiss(end.status, end.reason);
  answer_while([&] {
    return placement_.has_agents() || (!placement_.absent().empty() && placement_.age() < patience);
  });
}

}  // namespace oarlock
