// A status as people read it.

#include <fmt/format.h>

#include <algorithm>

#include "common/core/text.h"
#include "launch/run/status.h"

namespace oarlock {
namespace {

using TableRow = std::vector<std::string>;

// Formats `value` to three digits, in the unit that suits it. Each unit is a thousand times the one
// before.
std::string in_units(double value, std::initializer_list<const char*> units) {
  const char* const* unit = units.begin();
  for (; value >= 999.5 && unit + 1 != units.end(); ++unit) value /= 1000;
  return value < 999.5 ? fmt::format("{:.3g}{}", value, *unit)
                       : fmt::format("{:.0f}{}", value, *unit);
}

TableRow row_of_node(const NodeStatus& node) {
  const auto unless_zero = [](auto value, const std::string& text) {
    return value > 0 ? text : "-";
  };
  const auto traffic = [&](double rate) {
    return unless_zero(rate, bytes_text(static_cast<uint64_t>(std::clamp(rate, 0.0, 0x1p63))));
  };
  const Role role = node.id().role;
  TableRow row = {
      to_string(node.id()),
      node.host,
      std::to_string(node.pid),
      role == Role::kCoordinator ? "-" : rate_text(node.samples_per_second),
      unless_zero(node.memory_bytes, bytes_text(node.memory_bytes)),
      role == Role::kServer ? std::to_string(node.rows) : "-",
      traffic(node.received_bytes_per_second),
      traffic(node.sent_bytes_per_second),
      unless_zero(node.step_seconds, in_units(1e6 * node.step_seconds, {" us", " ms", " s"}))};
  const double most = *std::ranges::max_element(node.time);
  for (const double share : node.time)
    row.push_back(unless_zero(most, fmt::format("{:.0f}%", 100 * share)));
  row.push_back(node.activity);
  if (node.dropped_messages > 0)
    row.back() += fmt::format("; dropped {} messages", node.dropped_messages);
  return row;
}

// The first two columns and the last are words, aligned left. The rest are numbers, aligned right.
std::string aligned_rows(const std::vector<TableRow>& rows) {
  std::vector<size_t> widths(rows[0].size() - 1);
  for (const TableRow& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const TableRow& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) {
      text += i < 2 ? fmt::format("{:<{}}  ", row[i], widths[i])
                    : fmt::format("{:>{}}  ", row[i], widths[i]);
    }
    text += row.back() + "\n";
  }
  return text;
}

// Nothing unless a server has spilled. Replicas count, since each has files of its own.
std::optional<std::string> spill_line(const Status& status) {
  NodeStatus sum;
  size_t servers = 0;
  for (const NodeStatus& node : status.nodes) {
    if (node.id().role != Role::kServer) continue;
    ++servers;
    sum.rows += node.rows;
    sum.parameter_bytes += node.parameter_bytes;
    sum.spilled_rows += node.spilled_rows;
    sum.disk_bytes += node.disk_bytes;
    sum.miss_rate += node.miss_rate;
  }
  if (sum.disk_bytes == 0) return std::nullopt;
  return fmt::format("spill: {} in memory ({}), {} on disk ({}); miss rate {:.1f}%",
                     counted(sum.rows - std::min(sum.rows, sum.spilled_rows), "row"),
                     bytes_text(sum.parameter_bytes), sum.spilled_rows, bytes_text(sum.disk_bytes),
                     100 * sum.miss_rate / static_cast<double>(servers));
}

}  // namespace

std::string bytes_text(uint64_t bytes) {
  return in_units(static_cast<double>(bytes), {" B", " kB", " MB", " GB", " TB"});
}

std::string rate_text(double rate) { return in_units(rate, {"", "k", "M", "G"}); }

std::string headline(const Status& status) {
  std::string text = fmt::format("{}, at step {}", status.state, status.step);
  if (status.steps > 0) text += fmt::format(" of {}", status.steps);
  if (status.nodes.empty()) return text;
  // A script with an optimizer of its own does not tell its loss.
  text += status.loss == 0 ? "; " : fmt::format("; loss {:.5g}, ", status.loss);
  return text + rate_text(status.samples_per_second) + " samples/s";
}

std::string straggler_line(const Status& status) {
  if (status.straggler.empty()) return "straggler: none";
  return fmt::format("straggler: {}, {}", status.straggler, status.straggler_reason);
}

std::vector<std::string> detail_lines(const Status& status) {
  std::vector<std::string> lines;
  if (const std::optional<std::string> line = spill_line(status)) lines.push_back(*line);
  if (const std::optional<StreamStatus>& stream = status.stream) {
    std::string& line = lines.emplace_back(fmt::format(
        "stream: {} from {}", counted(stream->rows, "row"), counted(stream->files, "file")));
    if (status.state == "running" && status.step >= stream->available) line += "; waiting for more";
    if (stream->unsettled > 0) line += fmt::format("; {} being written", stream->unsettled);
    if (stream->set_aside > 0) {
      line +=
          fmt::format("; {} set aside, last {}", stream->set_aside, quote(stream->last_set_aside));
    }
  }
  if (status.recent.contains("rows")) {
    std::vector<std::string> values;
    for (const auto& [name, value] : status.recent) {
      if (name != "rows") values.push_back(fmt::format("{} {:.4f}", name, value));
    }
    lines.push_back(fmt::format("last {:.0f} rows, before training on them: {}",
                                status.recent.at("rows"), fmt::join(values, ", ")));
  }
  const std::optional<PublishStatus>& published = status.published;
  if (!published) return lines;
  std::string& line = lines.emplace_back("published: nothing yet");
  if (published->step > 0) {
    line = fmt::format("published: step {}, as a base and {}", published->step,
                       counted(published->deltas, "delta"));
  }
  if (published->freshness > 0)
    line += fmt::format(", {:.2f} s after its rows came", published->freshness);
  if (!published->held_back.empty()) lines.push_back("held back: " + published->held_back);
  return lines;
}

std::string status_to_text(const Status& status) {
  std::string text = headline(status) + "\n";
  if (!status.message.empty()) text += status.message + "\n";
  for (const std::string& line : detail_lines(status)) text += line + "\n";
  if (status.nodes.empty()) return text;
  std::vector<TableRow> rows = {
      {"node", "host", "pid", "samples/s", "memory", "rows", "in/s", "out/s", "step"}};
  rows[0].insert(rows[0].end(), kPhaseNames.begin(), kPhaseNames.end());
  rows[0].emplace_back("activity");
  for (const NodeStatus& node : status.nodes) rows.push_back(row_of_node(node));
  return text + straggler_line(status) + "\n\n" + aligned_rows(rows);
}

}  // namespace oarlock
