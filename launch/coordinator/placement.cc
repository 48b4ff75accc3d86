#include "launch/coordinator/placement.h"

#include <fmt/format.h>

#include <algorithm>

namespace oarlock {
namespace {

// An agent reports ten times a second.
constexpr Millis kLeastPatience{1000};
constexpr Millis kReportOnItsWay{300};
// When a network partition heals, the agents behind it come back within this time of each other.
constexpr Millis kGrace{5000};
constexpr int kRefused = 2;

}  // namespace

Placement::Placement(size_t workers, size_t servers, const Deadlines& deadlines, size_t replicas,
                     Homes homes)
    : deadlines_(deadlines), replicas_(replicas), may_exchange_(homes == Homes::kFromLauncher) {
  for (uint32_t rank = 0; rank < workers; ++rank) agents_[{Role::kWorker, rank}];
  for (uint32_t rank = 0; rank < servers; ++rank) {
    const NodeId server{Role::kServer, rank};
    if (homes != Homes::kOfWorkers) {
      agents_[server];
    } else {
      // A shard's replicas are far apart, since launchers put neighbouring ranks on one host.
      const size_t place = rank % replicas * (servers / replicas) + rank / replicas;
      homes_[server] = {Role::kWorker, static_cast<uint32_t>(place * workers / servers)};
    }
  }
  for (const auto& [node, agent] : agents_) homes_[node] = node;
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
  std::erase_if(unplaced_, [&](const ProcessAction& action) { return place(action); });
  recall_servers();
}

void Placement::change(Agent& agent) {
  agent.plan.version = ++version_;
  agent.changed = true;
}

void Placement::end_process(Agent& agent, ExitStatus exit_status) {
  const auto is_it = [&](const ProcessAssignment& each) {
    return each.incarnation == exit_status.incarnation;
  };
  if (std::erase_if(agent.plan.processes, is_it) == 0) return;
  exits_.push_back(std::move(exit_status));
  change(agent);
}

void Placement::end_processes(Agent& agent, const std::string& how) {
  for (const ProcessAssignment& each : std::vector(agent.plan.processes))
    end_process(agent, {each.node, each.incarnation, how});
}

// A worker holds nothing, so it is simply ended, and then started at home.
void Placement::bring_home(const NodeId& home, const std::string& host) {
  const auto is_its_worker = [&](const auto& entry) {
    return entry.first.role == Role::kWorker && entry.second == home;
  };
  const auto resident = std::ranges::find_if(homes_, is_its_worker);
  if (resident == homes_.end()) return;
  const NodeId worker = resident->first;
  for (auto& [other, agent] : agents_) {
    const auto found = std::ranges::find(agent.plan.processes, worker, &ProcessAssignment::node);
    if (other == home || found == agent.plan.processes.end()) continue;
    end_process(agent, {worker, found->incarnation, fmt::format("has gone back to {}", host)});
  }
}

// A server's move costs a checkpoint and a restore, so its home must first have stayed a while.
void Placement::recall_servers() {
  for (const auto& [key, agent] : agents_) {
    for (const ProcessAssignment& each : agent.plan.processes) {
      const Agent* home = home_of(each.node);
      if (each.node.role != Role::kServer || home == nullptr || !answers(*home) ||
          home->report.host == agent.report.host ||
          clock_ - home->steady_since < std::max(deadlines_.heartbeat, kGrace)) {
        continue;
      }
      const Company there = company(each.node, home->report.host);
      if (there.has_replica || !has_room(each.node, *home, there) ||
          !recalled_.insert(each.incarnation).second) {
        continue;
      }
      moves_.push_back(each.node);
      events_.push_back(fmt::format("{} will go back to {}, by way of a checkpoint",
                                    to_string(each.node), home->report.host));
    }
  }
}

// Makes the sender the agent of the node that it names. Returns the reason if the sender is
// refused. It may also have to wait for the present agent to fall silent, and then holds no home
// yet.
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

AgentPlan Placement::handle(const Identity& sender, const AgentReport& report) {
  if (std::optional<std::string> refusal = seat(sender, report)) {
    if (report.leaving) events_.push_back("turned a node away: " + *refusal);
    return {UINT64_MAX, {}, kRefused, std::move(*refusal)};
  }
  Agent& agent = agents_[sender.node];
  if (agent.incarnation != sender.incarnation) return {};
  if (!answers(agent)) {
    bring_home(sender.node, report.host);
    agent.steady_since = clock_;
    if (agent.heard >= Millis(0)) grace_until_ = clock_ + kGrace;  // The agent is not new.
  }
  agent.heard = clock_;
  agent.report = report;
  if (signal_ == 0) signal_ = static_cast<int>(report.signal);
  for (const ExitStatus& exit_status : report.exits) end_process(agent, exit_status);
  return dismissal_.value_or(agent.plan);
}

void Placement::weigh(const NodeId& server, uint64_t bytes) {
  if (bytes > 0) bytes_[server] = bytes;  // A server that is loading reports no bytes yet.
}

bool Placement::are_replicas(const NodeId& one, const NodeId& other) const {
  return one.role == Role::kServer && other.role == Role::kServer && one != other &&
         one.rank / replicas_ == other.rank / replicas_;
}

// Launchers assign tasks in blocks, which gives the replicas of a shard homes on one host.
void Placement::separate_replicas() {
  const auto host_of = [&](const NodeId& node) -> auto& { return home_of(node)->report.host; };
  const auto shares_host = [&](const NodeId& node, const std::string& host) {
    const auto first = static_cast<uint32_t>(node.rank / replicas_ * replicas_);
    for (NodeId replica{Role::kServer, first}; replica.rank < first + replicas_; ++replica.rank) {
      if (are_replicas(node, replica) && host_of(replica) == host) return true;
    }
    return false;
  };
  // From the last, so that the first server stays with the coordinator.
  for (auto entry = homes_.rbegin(); entry != homes_.rend(); ++entry) {
    const NodeId& node = entry->first;
    if (!shares_host(node, host_of(node))) continue;
    // Servers come before workers, and so are tried first.
    for (auto& [other, its_home] : homes_) {
      if (shares_host(node, host_of(other)) || shares_host(other, host_of(node))) continue;
      std::swap(entry->second, its_home);
      break;
    }
  }
}

// Null for a node that was added to the running job.
const Placement::Agent* Placement::home_of(const NodeId& node) const {
  const auto found = homes_.find(node);
  return found != homes_.end() ? &agents_.at(found->second) : nullptr;
}

Placement::Company Placement::company(const NodeId& node, const std::string& host) const {
  Company company;
  for (const auto& [key, agent] : agents_) {
    if (agent.report.host != host) continue;
    for (const ProcessAssignment& each : agent.plan.processes) {
      if (each.node.role == node.role && each.node != node) ++company.count;
      company.has_replica |= are_replicas(node, each.node);
    }
  }
  return company;
}

// Shards are of about one size, and the servers of a host get equal shares of its memory.
bool Placement::has_room(const NodeId& node, const Agent& agent, const Company& company) const {
  const auto bytes = bytes_.find(node);
  return bytes == bytes_.end() || agent.report.memory == 0 ||
         bytes->second <= agent.report.memory / (company.count + 1);
}

// Null if the node has to wait.
Placement::Agent* Placement::choose(const NodeId& node) {
  const Agent* home = home_of(node);
  const bool home_answers = home != nullptr && answers(*home);
  if (home != nullptr && !home_answers && clock_ < grace_until_) return nullptr;
  std::map<std::string, Company> companies;
  // Prefer the host with the fewest nodes of this role: they compete for the same memory, or the
  // same cores.
  const auto load = [&](const Agent& agent) {
    const std::string& host = agent.report.host;
    if (!companies.contains(host)) companies[host] = company(node, host);
    const Company& there = companies[host];
    return std::tuple(!has_room(node, agent, there) && &agent != home, there.has_replica,
                      &agent != home, there.count, agent.plan.processes.size());
  };
  if (home_answers && !std::get<1>(load(*home))) return &agents_.at(homes_.at(node));
  Agent* chosen = nullptr;
  for (auto& [key, agent] : agents_) {
    if (answers(agent) && (chosen == nullptr || load(agent) < load(*chosen))) chosen = &agent;
  }
  return chosen;
}

bool Placement::place(const ProcessAction& action) {
  const NodeId& node = action.node;
  Agent* const chosen = choose(node);
  if (chosen == nullptr) return false;
  Agent& agent = *chosen;
  const std::string& host = agent.report.host;
  const Company there = company(node, host);
  if (chosen != home_of(node)) {
    if (!has_room(node, agent, there)) {
      if (without_room_.insert(action.incarnation).second) {
        events_.push_back(
            fmt::format("{} waits, as no host that answers has memory for its {:.1f} MB",
                        to_string(node), static_cast<double>(bytes_.at(node)) / 1e6));
      }
      return false;
    }
    events_.push_back(fmt::format("{} will run on {}", to_string(node), host));
  }
  if (there.has_replica) {
    events_.push_back(fmt::format("{} shares {} with its replica, for want of another host",
                                  to_string(node), host));
  }
  // Count by homes, since the nodes that are at home on that host may be yet to start.
  ProcessAssignment assignment{node, action.incarnation};
  for (const auto& [other, home] : homes_) {
    if (other == node || other.role != node.role || agents_.at(home).report.host != host) continue;
    ++assignment.sharers;
    if (other < node) ++assignment.place;
  }
  if (node.role == Role::kServer) {
    assignment.sharers = std::max(assignment.sharers, static_cast<uint32_t>(there.count + 1));
  }
  agent.plan.processes.push_back(assignment);
  change(agent);
  return true;
}

void Placement::carry_out(const ProcessAction& action) {
  if (action.kind == ProcessAction::Kind::kStart) {
    if (std::exchange(may_exchange_, false)) separate_replicas();
    if (!place(action)) unplaced_.push_back(action);
    return;
  }
  const auto is_it = [&](const auto& each) { return each.incarnation == action.incarnation; };
  std::erase_if(unplaced_, is_it);
  for (auto& [home, agent] : agents_) {
    if (std::erase_if(agent.plan.processes, is_it) > 0) change(agent);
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

std::map<uint64_t, AgentPlan> Placement::take_changes() {
  std::map<uint64_t, AgentPlan> changes;
  for (auto& [home, agent] : agents_) {
    if (std::exchange(agent.changed, false) && agent.incarnation != 0)
      changes[agent.incarnation] = dismissal_.value_or(agent.plan);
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
    return answers(entry.second) && !entry.second.plan.processes.empty();
  });
}

bool Placement::has_agents() const {
  return std::ranges::any_of(agents_, [&](const auto& entry) { return answers(entry.second); });
}

}  // namespace oarlock
