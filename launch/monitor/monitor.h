#pragma once

#include <mutex>

#include "common/core/storage/late_writer.h"
#include "common/formats/history.h"
#include "launch/http/http_server.h"
#include "launch/monitor/job_stats.h"
#include "launch/monitor/tensorboard.h"
#include "launch/monitor/timeline.h"
#include "launch/monitor/trace.h"
#include "launch/run/setup.h"

namespace oarlock {

class Network;

// Throws InputError if the job asks for metrics at an address that cannot be had. Call it before
// the data is read, and before the run folder changes.
void require_metrics_address(const Job& job);

// Publishes a job's progress: the coordinator's log, the status's statistics, TensorBoard events,
// the trace, Prometheus metrics and the status page. A file that cannot be written costs one
// warning.
//
// SupervisedRun owns it, and calls it on one thread at a time: the coordinator's, while the job
// runs. The HttpServer's thread reads only what `mutex_` guards.
class Monitor {
 public:
  // From here on the run folder gets a copy of `log`, which must outlive the monitor.
  Monitor(const Path& run, std::string host, Log& log);

  // Call it at the start, and again if scripts declare a job. `earlier` is the run's last
  // evaluation so far. Throws InputError if the address for metrics cannot be had.
  void begin(const Setup& setup, const std::optional<Evaluation>& earlier);
  // For scripts in lockstep, before the job starts.
  void set_tables(std::vector<TableSpec> tables) { tables_ = std::move(tables); }
  // Plots a new evaluation, and serves it to Prometheus.
  void show(const Evaluation& evaluation);
  // Logs the event, and marks it in the trace and on the page. With a `cause` it is a warning, and
  // only the log gets that.
  void tell(const std::string& event, const std::string& cause = "");
  // Call it on each tick, with the nodes of `status` listed. It adds their statistics. `network`
  // may be null.
  void observe(const Coordinator& coordinator, const Network* network, Millis now, Status& status);
  void end(const Status& status);
  // Adds the trace parts that nodes have written to the trace. `observe` and `end` do so too, so
  // call it only for a node that outlives `end`.
  void gather_trace();

 private:
  HttpResponse answer(const HttpRequest& request, bool shows_page);
  void count_tables(const Coordinator& coordinator, Status& status);
  void save_timeline();
  void plot(const Status& status);
  void write_events(const std::function<void(EventFile&)>& write);
  void log_progress(const Status& status, Millis now);

  Path run_;
  std::string host_;
  Log& log_;
  JobStats stats_;
  Usage own_;

  bool wants_events_ = false;
  std::optional<EventFile> events_;
  uint64_t first_generation_ = 0;  // It names the TensorBoard event file.
  uint64_t generation_ = 0;
  uint64_t plotted_step_ = 0;
  size_t points_ = 0;

  std::optional<TraceJoiner> trace_;
  bool traced_ = false;

  Millis upkeep_due_{0};
  Millis point_due_{0};
  Millis timeline_due_{0};
  bool timeline_changed_ = false;
  ReportFile timeline_file_;
  std::vector<TableSpec> tables_;
  std::optional<Millis> logged_at_;
  std::string logged_straggler_;

  // Guards `shown_`, `timeline_` and `evaluation_`, which the HttpServer's thread reads.
  std::mutex mutex_;
  Status shown_;
  Timeline timeline_;
  std::optional<Evaluation> evaluation_;
  std::string address_;
  std::optional<HttpServer> server_;
};

}  // namespace oarlock
