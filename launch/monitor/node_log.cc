#include "launch/monitor/node_log.h"

#include <fmt/core.h>
#include <unistd.h>

#include <ctime>

#include "common/core/process.h"
#include "common/core/text.h"
#include "launch/monitor/phase_timer.h"
#include "launch/run/monitor_files.h"
#include "launch/run/status.h"

namespace oarlock {
namespace {

bool is_worth_a_line(const Progress& progress) {
  const Activity activity = progress.activity;
  return (activity == Activity::kRestoring && progress.step > 0) ||
         activity == Activity::kResyncing || activity == Activity::kDiverged ||
         activity == Activity::kLeft || activity == Activity::kNotFinite;
}

}  // namespace

NodeLog::NodeLog(const Path& run, const NodeId& node, const std::string& host)
    : file_(log_path(run, node)), node_(node), progress_due_(time(nullptr) + kLogEverySeconds) {
  file_.write(fmt::format("{} started on {}, pid {}", to_string(node), host, getpid()));
}

void NodeLog::listen(const std::string& endpoint) {
  if (endpoint.starts_with("tcp://")) file_.write("listening at " + endpoint);
}

std::string NodeLog::describe_work(const Plan& plan) const {
  if (node_.role == Role::kWorker) {
    if (plan.task > 0) return "computes slices as they are assigned";
    if (plan.slices.size() == 0) return "has no slices";
    return fmt::format("computes slices {} to {}", plan.slices.first, plan.slices.end - 1);
  }
  if (node_.rank >= plan.servers.size() ||
      plan.servers[node_.rank].state == Replica::State::kAbsent)
    return "holds no shard";
  return fmt::format("{} shard {} of {}",
                     plan.servers[node_.rank].resyncs() ? "catches up with" : "holds",
                     node_.rank / plan.replicas, plan.shards());
}

void NodeLog::follow(const Plan& plan) {
  // In asynchronous mode each slice has a plan, and so may each pause between two.
  const bool by_tasks = plan_ && plan_->task > 0 && plan_->generation == plan.generation;
  if (!plan.started || (by_tasks && plan.stops() == plan_->stops())) return;
  const bool anew = !plan_ || plan_->generation != plan.generation;
  if (anew) {
    saved_ = 0;
    file_.write(fmt::format("generation {}, from step {}, with {}", plan.generation,
                            plan.first_step, counted(plan.servers.size(), "server")));
  }
  for (size_t rank = 0; !anew && rank < plan.servers.size(); ++rank) {
    const Replica& replica = plan.servers[rank];
    if (rank >= plan_->servers.size() || replica.serves() == plan_->servers[rank].serves())
      continue;
    file_.write(replica.serves()
                    ? fmt::format("pserver {} serves again, at {}", rank, replica.endpoint)
                    : fmt::format("pserver {} has been dropped", rank));
  }
  const std::string work = describe_work(plan);
  if (anew || (!by_tasks && work != describe_work(*plan_))) file_.write(work);
  if (plan.stops() && (anew || !plan_->stops())) file_.write("asked to checkpoint and stop");
  plan_ = plan;
}

std::string NodeLog::describe_progress() const {
  std::string text =
      fmt::format("{}; {} of memory", describe(progress_), bytes_text(memory_use().resident));
  if (node_.role == Role::kServer) text += ", " + counted(progress_.server.rows, "row");
  if (progress_.server.dropped_messages > 0)
    text += "; dropped " + counted(progress_.server.dropped_messages, "message");
  return text;
}

void NodeLog::report(const Heartbeat& report) {
  if (report.progress.activity != progress_.activity && is_worth_a_line(report.progress)) {
    file_.write(report.progress.activity == Activity::kNotFinite
                    ? fmt::format("error: step {} is not finite", report.progress.step + 1)
                    : describe(report.progress));
  }
  progress_ = report.progress;
  for (const SavedPart& part : report.saved) {
    if (part.step <= saved_) continue;
    saved_ = part.step;
    file_.write(part.error.empty()
                    ? fmt::format("saved step {}, {}", part.model_step, bytes_text(part.bytes))
                    : fmt::format("error: cannot save step {}: {}", part.model_step, part.error));
  }
  if (report.failure) fail(*report.failure);
  // Reports come several times in a step, and time() is the cheapest clock.
  if (const time_t now = time(nullptr); now >= progress_due_) {
    progress_due_ = now + kLogEverySeconds;
    file_.write(describe_progress());
  }
}

void NodeLog::fail(const Failure& failure) {
  if (failure_ != failure) file_.write("error: " + failure.message);
  failure_ = failure;
}

void NodeLog::end(const std::string& reason) {
  file_.write(reason.empty() ? "ended: " + describe_progress() : "leaving: " + reason);
}

}  // namespace oarlock
