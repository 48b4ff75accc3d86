#include "launch/monitor/trace.h"

#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/core/error.h"
#include "common/core/json_fwd.h"
#include "common/core/storage/storage.h"
#include "common/formats/checked_json.h"
#include "launch/run/monitor_files.h"
#include "launch/run/status.h"

namespace oarlock {
namespace {

constexpr uint64_t kWarmUpSteps = 10;
constexpr uint64_t kTracedSteps = 10;
constexpr size_t kMostSpans = 50'000;  // A script may read its tables any number of times.
constexpr size_t kMostPartBytes = 100 * kMostSpans;
constexpr size_t kMostMarks = 1000;

int64_t in_microseconds(auto time) {
  return std::chrono::floor<std::chrono::microseconds>(time.time_since_epoch()).count();
}

std::string trace_text(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

TraceRecorder::TraceRecorder(Path run, const NodeId& node, std::string host, uint64_t first_step)
    : run_(std::move(run)),
      node_(node),
      host_(std::move(host)),
      end_step_(first_step + kWarmUpSteps + kTracedSteps) {}

void TraceRecorder::add(const Span& span) {
  // The first requests of a step come before the last of the one before.
  whole_ |= span.step > end_step_;
  if (span.step >= end_step_) return;
  if (span.phase == Usage::kCompute) computed_ = std::max(computed_, span.step + 1);
  spans_.push_back(span);
  if (spans_.size() > kMostSpans) spans_.pop_front();
}

void TraceRecorder::write() const {
  // Hosts share no clock but the time of day.
  const int64_t offset = in_microseconds(std::chrono::system_clock::now()) -
                         in_microseconds(std::chrono::steady_clock::now());
  Json spans = Json::array();
  for (const Span& span : spans_) {
    if (span.step >= computed_ || span.step + kTracedSteps < computed_) continue;
    const int64_t begin = in_microseconds(span.begin);
    spans.push_back({kPhaseNames[span.phase], begin + offset, in_microseconds(span.end) - begin,
                     span.step + 1});
  }
  if (spans.empty()) return;
  const Json part = {{"role", node_.role}, {"rank", node_.rank}, {"host", host_},
                     {"pid", getpid()},    {"whole", whole_},    {"spans", std::move(spans)}};
  // A missing part of the trace must not fail the job.
  try_briefly([&] {
    write_file(trace_part_path(run_, node_, getpid()), trace_text(part), Durability::kVisible);
  });
}

TraceJoiner::TraceJoiner(Path run, std::string host)
    : run_(std::move(run)), coordinator_{{}, std::move(host), static_cast<uint32_t>(getpid())} {
  try_briefly([this] {
    for (const Path& stale : trace_parts(run_)) remove_file(stale);
  });
}

void TraceJoiner::mark(const std::string& text) {
  if (coordinator_.events.size() < kMostMarks)
    coordinator_.events.push_back({text, in_microseconds(std::chrono::system_clock::now())});
}

bool TraceJoiner::gather() {
  bool any = false;
  for (const Path& part : trace_parts(run_)) any |= take(part);
  if (any) write();
  return any;
}

bool TraceJoiner::take(const Path& part) {
  const std::string text = read_file(part, kMostPartBytes);
  remove_file(part);
  const Json json = parse_json(text);
  Process process{{json.at("role"), json.at("rank")}, json.at("host"), json.at("pid")};
  for (const Json& span : json.at("spans"))
    process.events.push_back({span.at(0), span.at(1), span.at(2), span.at(3)});
  // After a rollback, a new process goes through the same steps again.
  if (process.events.empty() || whole_.contains(process.node)) return false;
  if (json.at("whole")) whole_.insert(process.node);
  processes_.insert(std::ranges::upper_bound(processes_, process.node, {}, &Process::node),
                    std::move(process));
  return true;
}

void TraceJoiner::write() const {
  int64_t first = INT64_MAX;
  int64_t last = 0;
  for (const Process& process : processes_) {
    first = std::min(first, process.events[0].begin);
    last = std::max(last, process.events.back().begin + process.events.back().length);
  }
  Json events = Json::array();
  // Processes get numbers of our own, since hosts may use the same pids, and local mode has one pid
  // for all nodes.
  int number = 0;
  const auto add = [&](const char* kind, const std::string& name, Json arguments) -> Json& {
    return events.emplace_back(Json{{"ph", kind},
                                    {"name", name},
                                    {"pid", number},
                                    {"tid", number},
                                    {"args", std::move(arguments)}});
  };
  const auto introduce = [&](const Process& process) {
    ++number;
    add("M", "process_name", {{"name", to_string(process.node)}});
    add("M", "process_labels", {{"labels", fmt::format("{} pid {}", process.host, process.pid)}});
    add("M", "process_sort_index", {{"sort_index", number}});
  };
  introduce(coordinator_);
  for (const Event& event : coordinator_.events) {
    if (event.begin < first || event.begin > last) continue;
    add("i", event.name, Json::object()).update({{"ts", event.begin - first}, {"s", "p"}});
  }
  for (const Process& process : processes_) {
    introduce(process);
    for (const Event& event : process.events) {
      add("X", event.name, {{"step", event.step}})
          .update({{"ts", event.begin - first}, {"dur", event.length}});
    }
  }
  write_file(trace_path(run_), trace_text({{"traceEvents", std::move(events)}}),
             Durability::kVisible);
}

}  // namespace oarlock
