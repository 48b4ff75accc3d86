#include "launch/monitor/prometheus.h"

#include <fmt/format.h>

#include "launch/http/exposition.h"

namespace oarlock {
namespace {

std::string labels_of(const NodeStatus& node) {
  return fmt::format("{},rank=\"{}\"", prometheus_label("role", node.role), node.rank);
}

void expose_job(const Status& status, Exposition& out) {
  out.metric("state", "1 for the state that the job is in.")
      .add(1, prometheus_label("state", status.state));
  out.metric("step", "Steps applied. It falls when the job goes back to a checkpoint.")
      .add(status.step);
  out.metric("planned_steps", "The step that the job ends at, or 0 if a script decides.")
      .add(status.steps);
  out.metric("samples", "Samples in the steps applied.").add(status.samples);
  out.metric("samples_per_second", "The recent rate.").add(status.samples_per_second);
  out.metric("train_loss", "A moving average of the training loss.").add(status.loss);
  out.metric("generation", "Rises each time the job starts from a checkpoint.")
      .add(status.generation);
  out.metric("rows", "Rows in all tables, not counting replicas.").add(status.rows());
}

void expose_nodes(const Status& status, Exposition& out) {
  const std::vector<NodeStatus>& nodes = status.nodes;
  out.metric("node_info", "1 for each process.");
  for (const NodeStatus& node : nodes) {
    out.add(1, fmt::format("{},{},pid=\"{}\"", labels_of(node), prometheus_label("host", node.host),
                           node.pid));
  }
  out.metric("node_straggler", "1 for a node that holds the others up.");
  for (const NodeStatus& node : nodes)
    out.add(to_string(node.id()) == status.straggler ? 1 : 0, labels_of(node));
  out.metric("node_phase_seconds_total", "Time that the working thread has spent in each phase.");
  for (const NodeStatus& node : nodes) {
    for (size_t i = 0; node.id().role != Role::kCoordinator && i < kPhaseNames.size(); ++i)
      out.add(node.seconds[i], labels_of(node) + "," + prometheus_label("phase", kPhaseNames[i]));
  }
  const auto add_each = [&](const char* name, const char* help, auto NodeStatus::*member) {
    out.metric(name, help);
    for (const NodeStatus& node : nodes) out.add(node.*member, labels_of(node));
  };
  add_each("node_samples_total", "Samples computed or applied, repeats included.",
           &NodeStatus::samples);
  add_each("node_memory_bytes", "Resident memory of the process.", &NodeStatus::memory_bytes);
  add_each("node_gpu_rows", "Table rows held on a GPU.", &NodeStatus::gpu_rows);
  add_each("node_parameter_bytes", "Parameters and optimizer state held.",
           &NodeStatus::parameter_bytes);
  add_each("node_rows", "Table rows held.", &NodeStatus::rows);
  add_each("node_spilled_rows", "Those of them that are on disk.", &NodeStatus::spilled_rows);
  add_each("node_disk_bytes", "Size of the spilled rows' files.", &NodeStatus::disk_bytes);
  add_each("node_miss_ratio", "The share of recent ids whose rows came from disk.",
           &NodeStatus::miss_rate);
  add_each("node_sent_bytes_total", "Size of the messages sent.", &NodeStatus::sent_bytes);
  add_each("node_received_bytes_total", "Size of the messages received.",
           &NodeStatus::received_bytes);
  add_each("node_dropped_messages_total", "Malformed or stray messages.",
           &NodeStatus::dropped_messages);
}

void expose_online(const Status& status, Exposition& out) {
  if (const std::optional<StreamStatus>& stream = status.stream) {
    out.metric("stream_files_total", "Files taken from the stream.").add(stream->files);
    out.metric("stream_rows_total", "Rows taken from the stream.").add(stream->rows);
    out.metric("stream_set_aside_total", "Bad files, since this start.").add(stream->set_aside);
    out.metric("stream_available_steps", "Steps that have their rows.").add(stream->available);
  }
  out.metric("recent", "Metrics of the latest rows, each scored before it was trained on.");
  for (const auto& [name, value] : status.recent) out.add(value, prometheus_label("metric", name));
  const std::optional<PublishStatus>& published = status.published;
  if (!published) return;
  out.metric("published_step", "The step of the published model.").add(published->step);
  out.metric("published_timestamp_seconds", "When it was published.").add(published->time);
  out.metric("published_freshness_seconds", "From the arrival of its oldest new rows until then.")
      .add(published->freshness);
  out.metric("published_held_back", "1 while a later step is not being published.")
      .add(published->held_back.empty() ? 0 : 1);
}

}  // namespace

std::string prometheus_text(const Status& status, const std::optional<Evaluation>& evaluation) {
  Exposition out;
  expose_job(status, out);
  expose_nodes(status, out);
  expose_online(status, out);
  const auto add_tables = [&](const char* name, const char* help, uint64_t TableStatus::*member) {
    out.metric(name, help);
    for (const TableStatus& table : status.tables)
      out.add(table.*member, prometheus_label("table", table.name));
  };
  add_tables("table_dim", "Values in each row of a table.", &TableStatus::dim);
  add_tables("table_rows", "Its rows, not counting replicas.", &TableStatus::rows);
  add_tables("table_bytes", "Its memory, with optimizer state and index.", &TableStatus::bytes);
  if (!evaluation || evaluation->valid.empty()) return out.text();

  out.metric("valid_step", "The step of the latest evaluation.").add(evaluation->step);
  out.metric("valid", "The results of the latest evaluation.");
  for (const auto& [name, value] : evaluation->valid)
    out.add(value, prometheus_label("metric", name));
  out.metric("valid_unseen_ids_ratio", "The share of its look-ups that found no row.");
  for (const auto& [table, value] : evaluation->unseen_ids_by_table)
    out.add(value, prometheus_label("table", table));
  return out.text();
}

}  // namespace oarlock
