#include "launch/run/history.h"

#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <nlohmann/json.hpp>

#include "common/formats/checked_json.h"

namespace oarlock {

Path history_path(const Path& run) { return run / "metrics.jsonl"; }

History::History(const Path& run) : path_(history_path(run)) {
  std::ifstream file(path_);
  try {
    for (std::string text; std::getline(file, text);) {
      if (file.eof()) throw Error("its last line is cut");
      lines_.push_back(parse(text));
    }
  } catch (const std::exception&) {
    rewrite();
  }
}

History::Line History::parse(std::string text) {
  const Json json = parse_json(text);
  Line line{whole_number(json.at("step")), json.at("train").at("loss_sum"),
            json.at("train").at("loss_count")};
  const Json valid = json.value("valid", Json::object());
  for (const auto& [name, value] : valid.items()) {
    if (value.is_number()) line.valid[name] = value;
  }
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
  forget_after(manifest.step - 1);
  const Line before = lines_.empty() ? Line() : lines_.back();
  Json json = {
      {"step", manifest.step},
      {"epoch", static_cast<double>(manifest.step) / static_cast<double>(steps_per_epoch)},
      {"samples", manifest.samples},
      {"train",
       {{"loss", (manifest.loss_sum - before.loss_sum) / (manifest.loss_count - before.loss_count)},
        {"loss_sum", manifest.loss_sum},
        {"loss_count", manifest.loss_count}}}};
  if (valid) json["valid"] = *valid;
  lines_.push_back(parse(json.dump(-1, ' ', false, Json::error_handler_t::replace)));
  // Appended, so that `tail -f` follows it.
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path_.c_str(), "ae"), std::fclose);
  if (!file || std::fputs((lines_.back().text + "\n").c_str(), file.get()) < 0 ||
      std::fflush(file.get()) != 0 || fdatasync(fileno(file.get())) != 0) {
    throw Error("cannot write {}: {}", path_.string(), system_reason());
  }
}

History::Standing History::standing(const EvaluationOptions& options, uint64_t period,
                                    uint64_t first) const {
  const double better = options.metric == "auc" || options.metric == "accuracy" ? 1 : -1;
  Standing standing;
  uint64_t failures = 0;
  for (const Line& line : lines_) {
    if (options.patience == 0 || period == 0 || line.step % period != 0 || line.step < first ||
        line.valid.empty())
      continue;
    const auto found = line.valid.find(options.metric);
    if (found == line.valid.end()) {
      throw InputError("train.early_stopping_metric: the validation rows give no {} at step {}",
                       options.metric, line.step);
    }
    if (!standing.best || better * (found->second - standing.value) > options.min_delta) {
      standing = {line.step, found->second};
      failures = 0;
    } else if (++failures == options.patience) {
      standing.out_of_patience = true;
      break;
    }
  }
  return standing;
}

}  // namespace oarlock
