#include "launch/monitor/evaluations.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "common/formats/history.h"

namespace oarlock {
namespace {

// A value that is not finite has been written as null.
std::map<std::string, double> numbers_among(const Json& object) {
  std::map<std::string, double> numbers;
  for (const auto& [name, value] : object.items()) {
    if (value.is_number()) numbers[name] = value;
  }
  return numbers;
}

Evaluation parse_evaluation_line(const std::string& line) {
  const Json json = Json::parse(line);
  const Json valid = json.value("valid", Json::object());
  Evaluation evaluation{json.at("step"), std::nullopt, numbers_among(valid),
                        numbers_among(valid.value("unseen_ids_by_table", Json::object()))};
  if (const Json& loss = json.at("train").at("loss"); loss.is_number())
    evaluation.train_loss = loss.get<double>();
  return evaluation;
}

}  // namespace

EvaluationFeed::EvaluationFeed(const Path& run) : path_(history_path(run)) {}

std::vector<Evaluation> EvaluationFeed::take() {
  std::error_code absent;
  const uint64_t size = std::filesystem::file_size(path_, absent);
  if (absent || size == offset_) return {};
  if (size < offset_) offset_ = 0;  // It has been written anew.
  std::ifstream file(path_);
  file.seekg(static_cast<std::streamoff>(offset_));
  std::vector<Evaluation> found;
  // A line without its end is still being written.
  for (std::string line; std::getline(file, line) && !file.eof(); offset_ += line.size() + 1) {
    try {
      Evaluation evaluation = parse_evaluation_line(line);
      if (!latest_ || evaluation.step > latest_->step) latest_ = found.emplace_back(evaluation);
    } catch (const Json::exception&) {
      // The history deals with damage when the run is next started.
    }
  }
  return found;
}

}  // namespace oarlock
