#include "common/formats/history.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <sstream>

#include "common/formats/checked_json.h"
#include "common/formats/run_file.h"

namespace oarlock {
namespace {

// The members that are numbers. A value that was not finite was written as null, and is skipped.
std::map<std::string, double> numbers_among(const Json& object) {
  std::map<std::string, double> numbers;
  for (const auto& [name, value] : object.items()) {
    if (value.is_number()) numbers[name] = value;
  }
  return numbers;
}

}  // namespace

Path history_path(const Path& run) { return run / "metrics.jsonl"; }

History::History(const Path& run, EvaluationOptions options, uint64_t period)
    : path_(history_path(run)), checkpoints_(run), options_(std::move(options)), period_(period) {
  if (!path_exists(path_)) return;
  refuse_long_lines(path_);
  std::istringstream file(read_file(path_, SIZE_MAX));
  for (std::string text; std::getline(file, text);) {
    cut_ = file.eof();
    try {
      if (!cut_) lines_.push_back(parse(text));
    } catch (const std::exception&) {
      damaged_ = true;
    }
  }
  std::ranges::stable_sort(lines_, {}, &Line::step);
  if (!lines_.empty()) fingerprint_ = lines_.back().fingerprint;
}

bool History::is_stale(uint64_t step) const {
  const auto line = std::ranges::lower_bound(lines_, step, {}, &Line::step);
  return line != lines_.end() && line->step == step && is_stale(*line);
}

bool History::has(uint64_t step) const {
  return std::ranges::binary_search(lines_, step, {}, &Line::step);
}

std::optional<Evaluation> History::latest() const {
  return lines_.empty() ? std::nullopt : std::optional<Evaluation>(lines_.back());
}

std::optional<Evaluation> History::start() const {
  return has(0) && !is_stale(lines_[0]) ? std::optional<Evaluation>(lines_[0]) : std::nullopt;
}

void History::repair() {
  if (damaged_ || cut_) rewrite();
  damaged_ = cut_ = false;
}

History::Line History::parse(std::string text) {
  const Json json = parse_json(text);
  const Json& train = json.at("train");
  const Json valid = json.value("valid", Json::object());
  // Not one initializer: GCC 12 destroys a nested braced list twice if a later member throws.
  Line line;
  line.step = whole_number(json.at("step"));
  line.valid = flat_metrics(valid);
  line.unseen_ids_by_table = numbers_among(valid.value("unseen_ids_by_table", Json::object()));
  line.loss_sum = train.at("loss_sum");
  line.loss_count = train.at("loss_count");
  if (const Json& loss = train.at("loss"); loss.is_number()) line.train_loss = loss.get<double>();
  line.fingerprint = json.value("valid_fingerprint", "");
  line.text = std::move(text);
  return line;
}

void History::rewrite() const {
  std::string text;
  for (const Line& line : lines_) text += line.text + "\n";
  write_file(path_, text, Durability::kSurvivesPowerLoss);
}

void History::forget_after(uint64_t step) {
  if (std::erase_if(lines_, [&](const Line& line) { return line.step > step; }) > 0) rewrite();
}

void History::add(const Manifest& manifest, uint64_t steps_per_epoch,
                  const std::optional<Metrics>& valid) {
  const bool is_newest = lines_.empty() || manifest.step > last_step();
  if (!is_newest)
    std::erase_if(lines_, [&](const Line& line) { return line.step == manifest.step; });
  const auto place = std::ranges::lower_bound(lines_, manifest.step, {}, &Line::step);
  const Line before = place == lines_.begin() ? Line() : *(place - 1);
  Json json = {
      {"step", manifest.step},
      {"epoch", static_cast<double>(manifest.step) / static_cast<double>(steps_per_epoch)},
      {"samples", manifest.samples},
      {"train",
       {{"loss", (manifest.loss_sum - before.loss_sum) / (manifest.loss_count - before.loss_count)},
        {"loss_sum", manifest.loss_sum},
        {"loss_count", manifest.loss_count}}}};
  if (valid) {
    json["valid"] = *valid;
    json["valid_fingerprint"] = fingerprint_;
  }
  lines_.insert(place, parse(json.dump(-1, ' ', false, Json::error_handler_t::replace)));
  if (!is_newest || is_url(path_)) return rewrite();
  // Appended, so that `tail -f` follows it.
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path_.c_str(), "ae"), std::fclose);
  if (!file || std::fputs((lines_.back().text + "\n").c_str(), file.get()) < 0 ||
      std::fflush(file.get()) != 0 || fdatasync(fileno(file.get())) != 0) {
    throw Error("cannot write {}: {}", path_.string(), system_reason());
  }
}

bool History::improves(const Line& line, Standing& standing) const {
  const auto found = line.valid.find(options_.metric);
  if (found == line.valid.end()) {
    throw InputError("train.early_stopping_metric: the validation rows give no {} at step {}",
                     options_.metric, line.step);
  }
  const double better = is_better_when_higher(options_.metric) ? 1 : -1;
  if (standing.best && better * (found->second - standing.value) <= options_.min_delta)
    return false;
  standing.best = line.step;
  standing.value = found->second;
  return true;
}

History::Standing History::standing_from(uint64_t first) const {
  Standing standing{.first = first};
  if (!options_.keeps_best || period_ == 0) return standing;
  uint64_t failures = 0;
  for (const Line& line : lines_) {
    if (line.step % period_ != 0 || line.step < first || line.valid.empty() || is_stale(line))
      continue;
    failures = improves(line, standing) ? 0 : failures + 1;
    standing.out_of_patience = failures > 0 && failures == options_.patience;
    if (standing.out_of_patience) break;
  }
  return standing;
}

History::Standing History::standing(uint64_t first) const {
  while (true) {
    const Standing found = standing_from(first);
    if (!found.best || path_exists(checkpoints_.finished(*found.best))) return found;
    first = *found.best + 1;
  }
}

History::Standing History::final_standing() const {
  Standing found = standing();
  if (options_.keeps_best && !found.out_of_patience && !lines_.empty() &&
      !lines_.back().valid.empty() && !is_stale(lines_.back()) &&
      path_exists(checkpoints_.finished(last_step()))) {
    improves(lines_.back(), found);
  }
  return found;
}

}  // namespace oarlock
