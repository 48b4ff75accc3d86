// eval and predict.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "common/core/text.h"
#include "launch/commands/out_file.h"
#include "launch/commands/output.h"
#include "launch/commands/scoring.h"
#include "launch/config/job_file.h"
#include "launch/run/prepare.h"
#include "serving/row_parts.h"
#include "serving/scorer.h"
#include "worker/data/file_patterns.h"
#include "worker/data/reading_keys.h"

namespace oarlock {
namespace {

// The label files that the job itself pairs with these images, or that are named like MNIST's.
std::vector<Path> idx_labels_for(const std::vector<Path>& images, const OpenModel& model) {
  const Job job = model.saved() != nullptr ? job_of(model.saved()->checkpoint.manifest()) : Job();
  std::vector<Path> labels;
  for (const Path& file : images) {
    std::string name = file.filename();
    if (const size_t at = name.find("images-idx3"); at != std::string::npos) {
      name.replace(at, std::string_view("images-idx3").size(), "labels-idx1");
    }
    Path found = file.parent_path() / name;
    for (const DataFiles* known : {&job.train_files, &job.valid_files}) {
      for (size_t i = 0; i < known->files.size(); ++i) {
        if (is_same_file(known->files[i], file)) found = known->label_files[i];
      }
    }
    if (found.filename() == file.filename() || !path_exists(found)) {
      throw InputError("{} is an IDX file, so name its labels with --labels", file.string());
    }
    labels.push_back(found);
  }
  return labels;
}

// What the model's job measures, with the command's options in place of its keys.
MetricOptions metrics_to_measure(const OpenModel& model, const ScoreArguments& arguments) {
  SettingMap keys = settings_from_json(model.notes().reading);
  const auto replace = [&](const char* key, const char* flag,
                           const std::vector<std::string>& items) {
    if (!items.empty()) keys[key] = {{items.begin(), items.end()}, true, flag};
  };
  replace("eval.metrics", "--metrics", arguments.metrics);
  replace("eval.group", "--group", arguments.group);
  replace("eval.by", "--by", arguments.by);
  const auto needs_group = [](const std::string& name) {
    return is_within_groups(MetricName::parse(name).value_or(MetricName()));
  };
  if (!arguments.metrics.empty()) {
    keys.erase("train.early_stopping_metric");
    if (arguments.group.empty() && std::ranges::none_of(arguments.metrics, needs_group))
      keys.erase("eval.group");
  }
  if (arguments.exclude_seen) keys["eval.exclude_seen"] = {{true}, false, "--exclude-seen"};
  Settings s(std::move(keys));
  return parse_metrics(s, losses_of(model.data_options()));
}

// The rows of --candidates, or else of the eval.candidates of the model's job.
std::optional<Dataset> candidates_to_rank(Scoring& scoring, const ScoreArguments& arguments,
                                          Log& log) {
  const OpenModel& model = scoring.model();
  if (!retrieval_of(model.program())) {
    if (arguments.candidates.empty() && !arguments.exclude_seen) return std::nullopt;
    throw InputError("{} is for a model that retrieves, such as two_tower",
                     arguments.exclude_seen ? "--exclude-seen" : "--candidates");
  }
  std::vector<Path> files = expand_patterns(arguments.candidates);
  if (files.empty() && model.saved() != nullptr)
    files = job_of(model.saved()->checkpoint.manifest()).candidate_files.files;
  const Tower tower(model.program(), scoring.schema(), Side::kCandidate);
  if (!files.empty()) return scoring.read(scoring.request(files), &tower);
  if (tower.only_table()) log.info("the candidates are all ids that the model has a row for");
  return std::nullopt;
}

}  // namespace

void eval_command(const ScoreArguments& arguments, Log& log) {
  Scoring scoring(arguments, log);
  const MetricOptions options = metrics_to_measure(scoring.model(), arguments);
  const std::optional<Dataset> candidates = candidates_to_rank(scoring, arguments, log);
  CacheRequest request = scoring.request(expand_patterns(arguments.data));
  request.labels = true;
  keep_metric_columns(options, request);
  DataFiles& files = request.files;
  files.label_files = expand_patterns(arguments.labels);
  if (request.options.format != DataFormat::kIdx && !files.label_files.empty()) {
    throw InputError("--labels is for IDX files; this model reads its labels from --data");
  }
  if (request.options.format == DataFormat::kIdx && files.label_files.empty())
    files.label_files = idx_labels_for(files.files, scoring.model());
  const Dataset data = scoring.read(request);
  ScoringJob job = scoring.job(scoring.model().program(), data);
  job.metrics = options;
  job.candidates = candidates ? &*candidates : nullptr;

  const auto start = std::chrono::steady_clock::now();
  const Metrics metrics = evaluate(job);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  warn_of_unseen_ids(metrics.unseen_ids_by_table, log);
  print_outcome({scoring.model().notes().step, data.rows(),
                 static_cast<double>(data.rows()) / time.count(), metrics},
                arguments.json);
}

void predict_command(const ScoreArguments& arguments, Log& log) {
  Scoring scoring(arguments, log);
  const Program& program = scoring.model().program();
  const std::vector<std::string>& classes = scoring.schema().class_names;
  const bool one_field = arguments.keep.empty() && classes.empty() &&
                         program.nodes()[*program.output()].type.width() == 1;
  require_comma_ending(arguments.out, "predict", one_field);
  CacheRequest request = scoring.request(expand_patterns(arguments.data));
  request.keep.assign(arguments.keep.begin(), arguments.keep.end());
  ResultWriter out(arguments, scoring.model(), request.files.files);
  const Dataset data = scoring.read(request);
  if (!classes.empty()) {
    std::vector<std::string> names;
    std::ranges::transform(classes, std::back_inserter(names), quote);
    log.info("each line has the likeliest class, and then the scores of " + first_few(names, ", "));
  }
  if (const std::vector<std::string> names = scoring.model().score_names(); !names.empty())
    log.info("each line has the scores of " + first_few(names, ", "));
  fmt::memory_buffer line;
  const auto write = [&](uint64_t row, std::span<const float> output) {
    out.append_kept(data, row);
    if (output.size() == classes.size()) {
      out.append_field(classes[std::ranges::max_element(output) - output.begin()]);
      out.append(",");
    }
    line.clear();
    fmt::format_to(std::back_inserter(line), "{}\n", fmt::join(output, ","));
    out.append({line.data(), line.size()});
  };
  const UnseenIds unseen = predict(scoring.job(program, data), write);
  out.commit();
  report_unseen_ids(unseen, counted(data.rows(), "row"), log);
}

}  // namespace oarlock
