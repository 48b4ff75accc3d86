#include "launch/monitor/status_page.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "launch/monitor/chart.h"

namespace oarlock {
namespace {

constexpr std::string_view kPageStyle = R"(
:root{color-scheme:light dark;--ink:#1c2430;--dim:#5f6b7a;--rule:#dde2e8;--card:#fff;--page:#f4f6f8}
@media(prefers-color-scheme:dark){
:root{--ink:#e4e8ee;--dim:#9aa6b5;--rule:#333c48;--card:#1b222b;--page:#12171e}}
body{font:14px/1.45 system-ui,sans-serif;color:var(--ink);background:var(--page);max-width:1200px;
margin:0 auto;padding:20px;overflow-wrap:anywhere}
h1{font-size:22px;margin:0}h2{font-size:15px;margin:22px 0 8px}p{margin:3px 0}
.alert{color:#d1422f;font-weight:600}
.charts{display:grid;grid-template-columns:repeat(auto-fill,minmax(320px,1fr));gap:12px;margin-top:16px}
figure,.card{background:var(--card);border:1px solid var(--rule);border-radius:8px;margin:0;padding:10px 12px}
.card{overflow-x:auto}figcaption{font-weight:600}
svg{width:100%}svg text{font-size:11px;fill:var(--dim)}.rule{stroke:var(--rule)}
.line{fill:none;stroke:currentColor;stroke-width:1.6;stroke-linejoin:round;stroke-linecap:round}
.dot{stroke-width:6}
.legend span{margin-right:14px;color:var(--dim)}.legend b{color:var(--ink)}
.legend i{display:inline-block;width:9px;height:9px;border-radius:2px;margin-right:5px;background:currentColor}
.c0{color:#2f74d0}.c1{color:#e08a1e}.c2{color:#2a9d6f}.c3{color:#a259c4}.c4{color:#aab3bf}
table{border-collapse:collapse;width:100%}th{color:var(--dim);font-weight:500}
td,th{text-align:left;padding:4px 14px 4px 0;overflow-wrap:normal}td{border-top:1px solid var(--rule)}
.bar{display:flex;width:220px;height:12px}.bar i{background:currentColor}
)";

using PageRow = std::vector<std::string>;  // Its cells, as HTML.

std::string table_html(const char* title, const PageRow& heads, const std::vector<PageRow>& rows,
                       const std::string& note = "") {
  if (rows.empty()) return "";
  std::string html = fmt::format(R"(<h2>{}</h2><div class="card"><table><tr><th>{}</th></tr>)",
                                 title, fmt::join(heads, "</th><th>"));
  for (const PageRow& row : rows)
    html += fmt::format("<tr><td>{}</td></tr>", fmt::join(row, "</td><td>"));
  return html + "</table>" + note + "</div>\n";
}

double start_of(const Timeline& timeline) {
  double start = seconds_since_1970();
  for (const Timeline::Series* series : {&timeline.training, &timeline.validation}) {
    if (!series->points.empty()) start = std::min(start, series->points[0].time);
  }
  return timeline.events.empty() ? start : std::min(start, timeline.events[0].time);
}

std::string charts_html(const Timeline& timeline) {
  constexpr std::string_view kRecent = "recent/";
  const double start = start_of(timeline);
  double duration = 0;
  std::set<std::string> metrics;
  for (const Timeline::Point& point : timeline.training.points) {
    duration = std::max(duration, point.time - start);
    for (const auto& [name, value] : point.values) {
      if (name.starts_with(kRecent)) metrics.insert(name.substr(kRecent.size()));
    }
  }
  for (const Timeline::Point& point : timeline.validation.points) {
    duration = std::max(duration, point.time - start);
    for (const auto& [name, value] : point.values) metrics.insert(name);
  }
  const auto line = [&](std::string name, const Timeline::Series& series, const std::string& key) {
    ChartLine own{std::move(name)};
    for (const Timeline::Point& point : series.points) {
      if (point.values.contains(key))
        own.points.emplace_back(point.time - start, point.values.at(key));
    }
    return own;
  };
  const auto metric_chart = [&](const std::string& name) {
    return chart_html(
        name,
        {line("training", timeline.training, name), line("validation", timeline.validation, name),
         line("before training", timeline.training, std::string(kRecent) + name)},
        duration, false);
  };
  metrics.erase("loss");
  metrics.erase("rows");
  std::string html = metric_chart("loss");
  for (const std::string& name : metrics) html += metric_chart(name);
  for (const auto& [title, unit, key] :
       {std::tuple("speed", "samples a second", "speed"), std::tuple("table rows", "rows", "rows"),
        std::tuple("freshness", "seconds from arrival to publishing", "freshness")}) {
    html += chart_html(title, {line(unit, timeline.training, key)}, duration, true);
  }
  return R"(<div class="charts">)" + html + "</div>\n";
}

std::string nodes_html(const Status& status) {
  std::vector<PageRow> rows;
  for (const NodeStatus& node : status.nodes) {
    std::string bar;
    for (size_t i = 0; i < kPhaseNames.size(); ++i) {
      bar += fmt::format(R"(<i class="c{0}" style="width:{1:.1f}%" title="{2} {1:.0f}%"></i>)", i,
                         100 * node.time[i], kPhaseNames[i]);
    }
    const bool coordinates = node.id().role == Role::kCoordinator;
    rows.push_back({to_string(node.id()), escape_html(node.host),
                    coordinates ? "" : rate_text(node.samples_per_second),
                    bytes_text(node.memory_bytes), R"(<div class="bar">)" + bar + "</div>",
                    escape_html(node.activity)});
  }
  std::string legend;
  for (size_t i = 0; i < kPhaseNames.size(); ++i)
    legend += fmt::format(R"(<span><i class="c{}"></i>{}</span>)", i, kPhaseNames[i]);
  return table_html("Nodes", {"node", "host", "samples/s", "memory", "time by phase", "activity"},
                    rows, R"(<p class="legend">)" + legend + "</p>");
}

std::string tables_html(const Status& status) {
  std::vector<PageRow> rows;
  rows.reserve(status.tables.size());
  for (const auto& [name, dim, count, bytes] : status.tables)
    rows.push_back(
        {escape_html(name), std::to_string(dim), std::to_string(count), bytes_text(bytes)});
  return table_html("Tables", {"table", "width", "rows", "memory"}, rows);
}

std::string events_html(const Timeline& timeline) {
  std::vector<PageRow> rows;
  const double start = start_of(timeline);
  for (auto event = timeline.events.rbegin(); event != timeline.events.rend(); ++event)
    rows.push_back({duration_text(event->time - start), escape_html(event->text)});
  return table_html("Failures and other events", {"at", "event"}, rows);
}

}  // namespace

std::string status_page(const Path& run, const Status& status, const Timeline& timeline,
                        bool live) {
  const auto paragraph = [](const std::string& text, bool alerts = false) {
    return fmt::format("<p{}>{}</p>\n", alerts ? R"( class="alert")" : "", escape_html(text));
  };
  std::string summary =
      paragraph(headline(status), status.state == "failed" || status.state == "killed");
  // A failure's own message may quote a row.
  if (!status.message.empty())
    summary += paragraph(
        status.state == "failed" ? "`oarlock status` gives the cause" : status.message, true);
  for (const std::string& line : detail_lines(status))
    summary += paragraph(line, line.starts_with("held"));
  if (!status.straggler.empty()) summary += paragraph(straggler_line(status), true);
  return fmt::format(
      R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
{0}<link rel="icon" href="data:,"><title>{1} - Oarlock</title><style>{2}</style></head>
<body><h1>{1}</h1>
{3}{4}{5}{6}{7}</body></html>
)",
      live ? R"(<meta http-equiv="refresh" content="3">)" : "",
      escape_html(canonical_path(run).filename().native()), kPageStyle, summary,
      charts_html(timeline), nodes_html(status), tables_html(status), events_html(timeline));
}

}  // namespace oarlock
