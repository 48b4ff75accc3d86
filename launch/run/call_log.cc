#include "launch/run/call_log.h"

#include <algorithm>
#include <array>
#include <bit>
#include <fstream>
#include <sstream>

#include "common/core/error.h"
#include "common/core/storage/storage.h"
#include "common/formats/run_file.h"
#include "launch/run/script_notes.h"

// After a heading with the version, a line is "KIND SUBJECT STEP SAMPLES", or for the step before
// it "decision LOSS APPLIED CHECKPOINTED", with the loss as its bits.

namespace oarlock {
namespace {

constexpr const char* kCallLogFormat = "oarlock-calls";
constexpr int kCallLogVersion = 1;
constexpr std::array<std::string_view, 8> kCallNames = {"train", "not-finite", "set", "load",
                                                        "save",  "end",        "gap", "rates"};

std::string decision_line(double loss, bool applied, bool checkpointed) {
  return fmt::format("decision {} {:d} {:d}\n", std::bit_cast<uint64_t>(loss), applied,
                     checkpointed);
}

std::string call_lines(const Call& call) {
  std::string text = fmt::format("{} {} {} {}\n", kCallNames[static_cast<size_t>(call.kind)],
                                 call.subject, call.step, call.samples);
  if (call.loss) text += decision_line(*call.loss, true, call.checkpointed);
  return text;
}

// Reads up to the first line that is not whole, as a kill or a full disk may leave one.
std::vector<Call> read_calls(const Path& path) {
  if (!file_info(path)) return {};
  const MappedFile copy(path);
  refuse_long_lines(copy.local_path());
  std::ifstream file(copy.local_path());
  std::string word;
  int version = 0;
  if (!(file >> word >> version >> std::ws) || word != kCallLogFormat) return {};
  require_version(path.string(), version, kCallLogVersion);
  std::vector<Call> calls;
  for (std::string line; std::getline(file, line) && !file.eof();) {
    std::array<uint64_t, 3> numbers{};
    if (!(std::istringstream(line) >> word >> numbers[0] >> numbers[1] >> numbers[2])) break;
    const auto* name = std::ranges::find(kCallNames, word);
    if (name != kCallNames.end()) {
      calls.push_back(
          {static_cast<Call::Kind>(name - kCallNames.begin()), numbers[0], numbers[1], numbers[2]});
    } else if (word != "decision" || calls.empty()) {
      break;
    } else if (numbers[1] != 0) {
      calls.back().loss = std::bit_cast<double>(numbers[0]);
      calls.back().checkpointed = numbers[2] != 0;
    } else {
      const Call before = calls.size() > 1 ? calls[calls.size() - 2] : Call();
      calls.back() = {Call::Kind::kNotFinite, calls.back().subject, before.step, before.samples};
    }
  }
  return calls;
}

const Path& replace_call_log(const Path& path, const std::vector<Call>& calls) {
  FileWriter writer(path);
  writer.append(fmt::format("{} {}\n", kCallLogFormat, kCallLogVersion));
  for (const Call& call : calls) writer.append(call_lines(call));
  writer.commit(Durability::kSurvivesPowerLoss);
  return path;
}

}  // namespace

Path call_log_path(const Path& run) { return run / "calls.log"; }

std::vector<Call> calls_up_to(const Path& run, const Manifest& manifest) {
  std::vector<Call> calls = read_calls(call_log_path(run));
  // The step alone would not do: a set leaves it as it is, and a load may take it back.
  const auto last = std::find_if(calls.rbegin(), calls.rend(), [&](const Call& call) {
    const bool due = call.kind == Call::Kind::kTrain && (call.checkpointed || !call.loss);
    return call.step == manifest.step && call.samples == manifest.samples &&
           (ends_scripts(manifest) || due || call.kind == Call::Kind::kGap);
  });
  if (last != calls.rend() || manifest.samples == 0) {
    calls.erase(last.base(), calls.end());
  } else {
    calls.push_back({.step = manifest.step, .samples = manifest.samples});
  }
  return calls;
}

// Without the line a resume is only more cautious, so a failure to write it is ignored.
void log_end_of_scripts(const Path& run, uint64_t step, uint64_t samples) {
  // In an object store the log lags, and its last calls may be lost with their process.
  if (is_url(run)) {
    const std::vector<Call> calls = read_calls(call_log_path(run));
    if (calls.empty() || calls.back().step != step || calls.back().samples != samples) return;
  }
  AppendFile(call_log_path(run)).append(call_lines({Call::Kind::kEnd, 0, step, samples}));
}

CallLog::CallLog(const Path& run, const std::vector<Call>& calls)
    : file_(replace_call_log(call_log_path(run), calls)) {}

void CallLog::add(const Call& call) { append(call_lines(call)); }

void CallLog::record_decision(const CommitDecision& decision) {
  append(decision_line(decision.loss, decision.apply, decision.save));
  // If the log lacks a checkpoint's calls, a resume is only more cautious.
  if (decision.save) try_briefly([this] { file_.flush(); });
}

void CallLog::append(const std::string& text) {
  if (!file_.append(text)) throw Error("cannot write the run's calls.log: {}", file_.problem());
}

}  // namespace oarlock
