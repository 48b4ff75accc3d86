#include "launch/control/placement.h"

#include <fmt/format.h>

#include <algorithm>

namespace oarlock {
namespace {

// An agent reports ten times a second.
constexpr Millis kLeastPatience{1000};
constexpr Millis kReportOnItsWay{300};
constexpr int kRefused = 2;

}  // namespace

Placement::Placement(size_t workers, size_t servers, const Deadlines& deadlines)
    : deadlines_(deadlines) {
  for (uint32_t rank = 0; rank < workers; ++rank) agents_[{Role::kWorker, rank}];
  for (uint32_t rank = 0; rank < servers; ++rank) agents_[{Role::kServer, rank}];
}

bool Placement::answers(const Agent& agent) const {
  return agent.incarnation != 0 && !agent.report.leaving &&
         clock_ - agent.heard <= std::max(deadlines_.suspect, kLeastPatience);
}

void Placement::tick(Millis now) {
  const Millis before = clock_;
  clock_ += std::min(now - last_tick_.value_or(now), kLongestTick);
  last_tick_ = now;
  if (before / kReportOnItsWay == clock_ / kReportOnItsWay) return;
  for (auto& [home, agent] : agents_) {
    if (deadlines_.heartbeat.count() > 0 && clock_ - agent.heard > deadlines_.heartbeat) {
      end_processes(agent, fmt::format("was lost with its host {}", agent.report.host));
    }
  }
  std::erase_if(unplaced_, [&](const ProcessOrder& order) { return place(order); });
}

void Placement::change(Agent& agent) {
  agent.orders.version = ++version_;
  agent.changed = true;
}

void Placement::end_process(Agent& agent, Ending ending) {
  const auto is_it = [&](const Assignment& each) { return each.incarnation == ending.incarnation; };
  if (std::erase_if(agent.orders.processes, is_it) == 0) return;
  endings_.push_back(std::move(ending));
  change(agent);
}

void Placement::end_processes(Agent& agent, const std::string& how) {
  for (const Assignment& each : std::vector(agent.orders.processes))
    end_process(agent, {each.node, each.incarnation, how});
}

// A server stays where it is, since moving it would cost the steps since the last checkpoint.
void Placement::bring_home(const NodeId& worker, const std::string& host) {
  for (auto& [home, agent] : agents_) {
    const auto found = std::ranges::find(agent.orders.processes, worker, &Assignment::node);
    if (home == worker || found == agent.orders.processes.end()) continue;
    end_process(agent, {worker, found->incarnation, fmt::format("has gone back to {}", host)});
  }
}

// Returns why not, if the sender is refused. It may also have to wait, and then holds no home yet.
std::optional<std::string> Placement::seat(const Identity& sender, const AgentReport& report) {
  const auto found = agents_.find(sender.node);
  if (found == agents_.end()) return fmt::format("the job has no {}", to_string(sender.node));
  Agent& holder = found->second;
  if (holder.incarnation == sender.incarnation) return std::nullopt;
  if (answers(holder)) {
    // The holder may have died just now, with this as its successor.
    const Millis since = rivals_.try_emplace(sender.incarnation, clock_).first->second;
    if (holder.heard <= since + kReportOnItsWay) return std::nullopt;
    return fmt::format("{} was started twice: on {} (pid {}), and then on {} (pid {})",
                       to_string(sender.node), holder.report.host, holder.report.pid, report.host,
                       report.pid);
  }
  rivals_.erase(sender.incarnation);
  end_processes(holder, "was lost with its `oarlock node`");
  holder = {.incarnation = sender.incarnation, .heard = Millis::min() / 2};
  change(holder);
  return std::nullopt;
}

AgentOrders Placement::handle(const Identity& sender, const AgentReport& report) {
  if (std::optional<std::string> refusal = seat(sender, report)) {
    if (report.leaving) news_.push_back("turned a node away: " + *refusal);
    return {UINT64_MAX, {}, kRefused, std::move(*refusal)};
  }
  Agent& agent = agents_[sender.node];
  if (agent.incarnation != sender.incarnation) return {};
  if (!answers(agent) && sender.node.role == Role::kWorker) bring_home(sender.node, report.host);
  agent.heard = clock_;
  agent.report = report;
  if (signal_ == 0) signal_ = static_cast<int>(report.signal);
  for (const Ending& ending : report.endings) end_process(agent, ending);
  return dismissal_.value_or(agent.orders);
}

bool Placement::place(const ProcessOrder& order) {
  const NodeId& node = order.node;
  auto chosen = agents_.find(node);
  if (chosen == agents_.end() || !answers(chosen->second)) {
    // Fewest of its own kind first: those compete for the same memory, or the same cores.
    const auto load = [&](const auto& entry) {
      const std::vector<Assignment>& held = entry.second.orders.processes;
      const auto alike = std::ranges::count_if(
          held, [&](const Assignment& a) { return a.node.role == node.role; });
      return std::tuple(!answers(entry.second), alike, held.size());
    };
    chosen = std::ranges::min_element(agents_, {}, load);
    if (!answers(chosen->second)) return false;
    news_.push_back(fmt::format("{} will run on {}, beside {}", to_string(node),
                                chosen->second.report.host, to_string(chosen->first)));
  }
  Agent& agent = chosen->second;
  Assignment assignment{node, order.incarnation};
  for (const auto& [home, other] : agents_) {
    if (home == node || home.role != node.role || other.report.host != agent.report.host) continue;
    ++assignment.sharers;
    if (home < node) ++assignment.place;
  }
  agent.orders.processes.push_back(assignment);
  change(agent);
  return true;
}

void Placement::carry_out(const ProcessOrder& order) {
  if (order.kind == ProcessOrder::Kind::kStart) {
    if (!place(order)) unplaced_.push_back(order);
    return;
  }
  const auto is_it = [&](const auto& each) { return each.incarnation == order.incarnation; };
  std::erase_if(unplaced_, is_it);
  for (auto& [home, agent] : agents_) {
    if (std::erase_if(agent.orders.processes, is_it) > 0) change(agent);
  }
}

void Placement::kill_all() {
  unplaced_.clear();
  for (auto& [home, agent] : agents_) end_processes(agent, "was ended");
}

void Placement::dismiss(int status, std::string reason) {
  dismissal_ = {UINT64_MAX, {}, status, std::move(reason)};
  for (auto& [home, agent] : agents_) agent.changed = true;
}

std::map<uint64_t, AgentOrders> Placement::take_changes() {
  std::map<uint64_t, AgentOrders> changes;
  for (auto& [home, agent] : agents_) {
    if (std::exchange(agent.changed, false) && agent.incarnation != 0)
      changes[agent.incarnation] = dismissal_.value_or(agent.orders);
  }
  return changes;
}

std::vector<NodeId> Placement::absent() const {
  std::vector<NodeId> homes;
  for (const auto& [home, agent] : agents_) {
    if (agent.incarnation == 0) homes.push_back(home);
  }
  return homes;
}

bool Placement::has_processes() const {
  return std::ranges::any_of(agents_, [&](const auto& entry) {
    return answers(entry.second) && !entry.second.orders.processes.empty();
  });
}

bool Placement::has_agents() const {
  return std::ranges::any_of(agents_, [&](const auto& entry) { return answers(entry.second); });
}

}  // namespace oarlock
