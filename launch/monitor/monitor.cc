#include "launch/monitor/monitor.h"

#include <unistd.h>

#include "common/core/process.h"
#include "common/net/socket.h"
#include "launch/monitor/phase_timer.h"
#include "launch/monitor/prometheus.h"
#include "launch/run/monitor_files.h"

namespace oarlock {
namespace {

constexpr Millis kUpkeepEvery{250};
// A short job gets a point on every tick, and a long one files of a modest size.
constexpr size_t kEarlyPoints = 100;
constexpr Millis kPointEvery{1000};

}  // namespace

void require_metrics_address(const Job& job) {
  if (const std::optional<Address>& address = job.monitor.metrics) {
    const MetricsServer trial(*address, [] { return std::string(); });
  }
}

Monitor::Monitor(const Path& run, std::string host, Log& log)
    : run_(run), host_(std::move(host)), log_(log) {
  log_.copy_to(log_path(run, {}),
               fmt::format("coordinator 0 started on {}, pid {}", host_, getpid()));
}

void Monitor::begin(const Setup& setup, const std::optional<Evaluation>& earlier) {
  const MonitorOptions& options = setup.job.monitor;
  stats_.set_mode({setup.lockstep(), setup.job.async, setup.job.async && !setup.job.staleness});
  wants_events_ = options.tensorboard;
  first_generation_ = generation_ = setup.generation;
  plotted_step_ = setup.first_step;
  if (options.trace && !trace_) trace_.emplace(run_, host_);
  if (!options.metrics) return;
  {
    const std::lock_guard lock(mutex_);
    shown_ = {.step = setup.first_step, .steps = setup.steps, .samples = setup.first_samples};
    evaluation_ = earlier;
    tables_known_ = !setup.lockstep();
    if (tables_known_)
      tables_ = program_from_json(setup.program, setup_path(run_).string()).specs().tables;
  }
  if (address_ == options.metrics->text()) return;
  address_ = options.metrics->text();
  server_.emplace(*options.metrics, [this] {
    std::unique_lock lock(mutex_);
    const auto [status, tables, evaluation] = std::tuple(shown_, tables_, evaluation_);
    lock.unlock();
    return prometheus_text(status, tables, evaluation);
  });
  log_.info(fmt::format("metrics are at http://{}/metrics", address_));
}

void Monitor::tell(const std::string& event) {
  log_.info(event);
  if (trace_) trace_->mark(event);
}

void Monitor::observe(const Coordinator& coordinator, const Network* network, Millis now,
                      Status& status) {
  if (now >= upkeep_due_) {
    upkeep_due_ = now + kUpkeepEvery;
    own_.resident_bytes = memory_use().resident;
    gather_trace();
  }
  if (network != nullptr) {
    own_.sent_bytes = network->sent_bytes();
    own_.received_bytes = network->received_bytes();
  }
  stats_.update(coordinator, own_, now, status);

  if (const Plan& plan = coordinator.plan(); plan.generation != generation_) {
    generation_ = plan.generation;
    plotted_step_ = plan.first_step;
    write_events([&](EventFile& events) { events.start_from(plan.first_step); });
  }
  if (now >= point_due_) {
    plot(status);
    if (points_ >= kEarlyPoints) point_due_ = now + kPointEvery;
  }
  log_progress(status, now);
  if (!server_) return;
  find_tables();
  const std::lock_guard lock(mutex_);
  shown_ = status;
}

// In lockstep the scripts have written their program by the time that the job starts.
void Monitor::find_tables() {
  if (std::exchange(tables_known_, true)) return;
  const Program program = load_program(script_program_path(run_));
  const std::lock_guard lock(mutex_);
  tables_ = program.specs().tables;
}

void Monitor::write_events(const std::function<void(EventFile&)>& write) {
  if (!wants_events_) return;
  try {
    if (!events_) events_.emplace(events_path(run_, first_generation_)).start_from(plotted_step_);
    write(*events_);
  } catch (const Error& error) {
    // No reader gets past a record that is cut.
    wants_events_ = false;
    log_.warning(fmt::format("{}; going on without TensorBoard's events", error.what()));
  }
}

void Monitor::plot(const Status& status) {
  if (status.step <= plotted_step_ || status.nodes.empty()) return;
  write_events([&](EventFile& events) {
    events.add(status.step, {{"train/loss", status.loss},
                             {"train/samples_per_second", status.samples_per_second},
                             {"train/rows", status.rows()}});
  });
  plotted_step_ = status.step;
  ++points_;
}

void Monitor::show(const Evaluation& evaluation) {
  EventFile::Scalars scalars;
  if (evaluation.train_loss) scalars.emplace_back("train/mean_loss", *evaluation.train_loss);
  for (const auto& [name, value] : evaluation.valid) scalars.emplace_back("valid/" + name, value);
  for (const auto& [table, value] : evaluation.unseen_ids_by_table)
    scalars.emplace_back("unseen_ids_by_table/" + table, value);
  write_events([&](EventFile& events) { events.add(evaluation.step, scalars); });
  const std::lock_guard lock(mutex_);
  evaluation_ = evaluation;
}

void Monitor::log_progress(const Status& status, Millis now) {
  if (!logged_at_) {
    logged_at_ = now;
    const std::string& endpoint = status.nodes.at(0).endpoint;
    if (!endpoint.empty()) log_.note("listening at " + endpoint);
  }
  const bool urgent = status.straggler != logged_straggler_;
  if (now - *logged_at_ < std::chrono::seconds(urgent ? 1 : kLogEverySeconds)) return;
  logged_at_ = now;
  logged_straggler_ = status.straggler;
  log_.note(headline(status) + (status.straggler.empty() ? "" : "; " + straggler_line(status)));
}

void Monitor::gather_trace() {
  try {
    if (trace_ && trace_->gather() && !std::exchange(traced_, true)) {
      log_.info("the trace is in " + trace_path(run_).string());
    }
  } catch (const std::exception& error) {
    trace_.reset();
    log_.warning(fmt::format("{}; going on without the trace", error.what()));
  }
}

void Monitor::end(const Status& status) {
  plot(status);
  gather_trace();
  server_.reset();
  log_.note(headline(status) + (status.message.empty() ? "" : ": " + status.message));
}

}  // namespace oarlock
