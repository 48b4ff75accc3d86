#include "launch/monitor/monitor.h"

#include <unistd.h>

#include "common/core/process.h"
#include "common/net/socket.h"
#include "launch/http/exposition.h"
#include "launch/http/token.h"
#include "launch/monitor/phase_timer.h"
#include "launch/monitor/prometheus.h"
#include "launch/monitor/status_page.h"
#include "launch/run/monitor_files.h"

namespace oarlock {
namespace {

constexpr Millis kUpkeepEvery{250};
// A short job gets a point on every tick, and a long one files of a modest size.
constexpr size_t kEarlyPoints = 100;
constexpr Millis kPointEvery{1000};
constexpr Millis kTimelineEvery{2000};

void start_metrics_server(const MonitorOptions& monitor, HttpServer::Handler handler,
                          std::optional<HttpServer>& server) {
  HttpOptions options{.address = *monitor.metrics, .connections = 32, .body_bytes = 1024};
  if (!monitor.token_file.empty()) options.token = read_token(monitor.token_file);
  try {
    server.emplace(std::move(options), std::move(handler));
  } catch (const InputError& error) {
    throw InputError("cannot serve metrics at {}: {}", monitor.metrics->text(), error.what());
  }
}

}  // namespace

void require_metrics_address(const Job& job) {
  if (!job.monitor.metrics) return;
  std::optional<HttpServer> trial;
  start_metrics_server(
      job.monitor, [](HttpRequest&) { return HttpResponse::error(503, "the job is starting"); },
      trial);
}

Monitor::Monitor(const Path& run, std::string host, Log& log)
    : run_(run),
      host_(std::move(host)),
      log_(log),
      timeline_file_(timeline_path(run)),
      timeline_(read_timeline(run)) {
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
  tables_.clear();
  if (!setup.lockstep()) tables_ = program_of(setup).specs().tables;
  if (!options.metrics) return;
  {
    const std::lock_guard lock(mutex_);
    shown_ = {
        .step = setup.first_step, .steps = setup.planned_steps(), .samples = setup.first_samples};
    evaluation_ = earlier;
    for (const TableSpec& table : tables_) shown_.tables.push_back({table.name, table.dim});
  }
  if (address_ == options.metrics->text()) return;
  address_ = options.metrics->text();
  const bool shows_page = !options.token_file.empty() || is_private_address(*options.metrics);
  start_metrics_server(
      options, [this, shows_page](HttpRequest& request) { return answer(request, shows_page); },
      server_);
  log_.info(fmt::format("metrics are at http://{}/metrics", address_));
  log_.info(shows_page ? fmt::format("the status page is at http://{}/", address_)
                       : "at that address the status page needs a token; set cluster.token_file");
}

HttpResponse Monitor::answer(const HttpRequest& request, bool shows_page) {
  if (request.method != "GET") {
    HttpResponse response = HttpResponse::error(405, "use GET");
    response.headers["Allow"] = "GET, HEAD";
    return response;
  }
  const bool is_page = request.path == "/";
  if (!is_page && request.path != "/metrics")
    return HttpResponse::error(404, "the status page is at /, and the metrics are at /metrics");
  if (is_page && !shows_page)
    return HttpResponse::error(403, "off loopback the page needs a token; set cluster.token_file");
  std::unique_lock lock(mutex_);
  const auto [status, evaluation, timeline] =
      std::tuple(shown_, evaluation_, is_page ? timeline_ : Timeline());
  lock.unlock();
  if (is_page) return {200, status_page(run_, status, timeline, true), "text/html; charset=utf-8"};
  return {200, prometheus_text(status, evaluation), kExpositionType};
}

void Monitor::tell(const std::string& event, const std::string& cause) {
  cause.empty() ? log_.info(event) : log_.warning(event + ": " + cause);
  {
    const std::lock_guard lock(mutex_);
    timeline_.add_event(event);
  }
  timeline_changed_ = true;
  if (trace_) trace_->mark(event);
}

void Monitor::observe(const Coordinator& coordinator, const Network* network, Millis now,
                      Status& status) {
  if (now >= upkeep_due_) {
    upkeep_due_ = now + kUpkeepEvery;
    own_.resident_bytes = memory_use().resident;
    if (!is_url(run_)) gather_trace();  // This thread must not wait for an object store.
  }
  if (network != nullptr) {
    own_.sent_bytes = network->sent_bytes();
    own_.received_bytes = network->received_bytes();
  }
  stats_.update(coordinator, own_, now, status);
  count_tables(coordinator, status);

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
  if (now >= timeline_due_) {
    timeline_due_ = now + kTimelineEvery;
    save_timeline();
  }
  if (!server_) return;
  const std::lock_guard lock(mutex_);
  shown_ = status;
}

void Monitor::count_tables(const Coordinator& coordinator, Status& status) {
  std::vector<TableStatus> tables;
  for (const TableSpec& table : tables_) tables.push_back({table.name, table.dim});
  const std::vector<const ServerProgress*> shards = coordinator.shard_reports();
  if (shards.empty() && !status.tables.empty()) return;
  for (const ServerProgress* shard : shards) {
    for (size_t t = 0; t < std::min(tables.size(), shard->tables.size()); ++t) {
      tables[t].rows += shard->tables[t].rows;
      tables[t].bytes += shard->tables[t].bytes;
    }
  }
  status.tables = std::move(tables);
  if (!shards.empty() && !shards[0]->recent.empty()) status.recent = shards[0]->recent;
}

// Only this thread changes the timeline, so it may read it without the lock.
void Monitor::save_timeline() {
  try {
    if (std::exchange(timeline_changed_, false))
      timeline_file_.replace(timeline_to_json(timeline_));
  } catch (const Error&) {
    // It is only a report. If the disk stays full, the status and the next checkpoint say so.
  }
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
  EventFile::Scalars scalars = {{"train/loss", status.loss},
                                {"train/samples_per_second", status.samples_per_second},
                                {"train/rows", status.rows()}};
  Timeline::Point point{seconds_since_1970(), status.step, {{"speed", status.samples_per_second}}};
  if (status.loss != 0) point.values["loss"] = status.loss;
  if (!status.tables.empty()) point.values["rows"] = static_cast<double>(status.rows());
  if (status.published && status.published->freshness > 0)
    point.values["freshness"] = status.published->freshness;
  for (const auto& [name, value] : status.recent) {
    point.values["recent/" + name] = value;
    scalars.emplace_back("recent/" + name, value);
  }
  write_events([&](EventFile& events) { events.add(status.step, scalars); });
  {
    const std::lock_guard lock(mutex_);
    timeline_.training.add(std::move(point));
  }
  timeline_changed_ = true;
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
  // The names of the metrics by a column's values have those values in them.
  Timeline::Point point{seconds_since_1970(), evaluation.step, evaluation.valid};
  std::erase_if(point.values, [](const auto& entry) { return entry.first.starts_with("by/"); });
  if (!point.values.empty()) timeline_.validation.add(std::move(point));
  timeline_changed_ = true;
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
  save_timeline();
  gather_trace();
  server_.reset();
  log_.note(headline(status) + (status.message.empty() ? "" : ": " + status.message));
}

}  // namespace oarlock
