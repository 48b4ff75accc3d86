#include "launch/config/job_file.h"

#include <algorithm>
#include <climits>
#include <nlohmann/json.hpp>

#include "common/core/json_fwd.h"
#include "common/core/limits.h"
#include "common/core/option_names.h"
#include "common/core/text.h"
#include "launch/config/optimizers.h"
#include "launch/config/tables.h"
#include "launch/config/toml_keys.h"
#include "worker/data/file_patterns.h"
#include "worker/data/source.h"
#include "worker/graph/layers.h"
#include "worker/graph/retrieval.h"
#include "worker/models/tasks.h"

namespace oarlock {
namespace {

namespace fs = std::filesystem;

void apply_override(const std::string& text, SettingMap& settings) {
  auto [key, setting] = parse_override(text);
  settings[key] = std::move(setting);
  const std::string other = alternative_to(key);
  if (settings.contains(other) && !is_override(settings[other])) settings.erase(other);
}

// `--set model.type=linear` leaves the file's `model.hidden` without a use, and cannot unset it.
void excuse_replaced_choices(const SettingMap& in_file, SettingMap& settings) {
  for (const auto& [choice, prefix] :
       {std::pair("model.type", "model."), std::pair("model.loss", "model.classes"),
        std::pair("model.loss", "data.positive"), std::pair("data.format", "data."),
        std::pair("data.transform", "data.buckets"), std::pair("train.mode", "train.staleness"),
        std::pair("optimizer.type", "optimizer."), std::pair("optimizer.schedule", "optimizer."),
        std::pair("optimizer.sparse.type", "optimizer."),
        std::pair("optimizer.sparse.schedule", "optimizer.")}) {
    if (!settings.contains(choice) ||
        (in_file.contains(choice) && in_file.at(choice).items == settings.at(choice).items)) {
      continue;
    }
    for (auto& [key, setting] : settings)
      setting.optional |= key.starts_with(prefix) && !is_override(setting);
  }
}

bool names_data_files(const std::string& key) {
  return key == "data.train" || key == "data.valid" || key == "data.train_labels" ||
         key == "data.valid_labels" || key == "eval.candidates";
}

bool names_paths(const std::string& key) {
  return names_data_files(key) || key == "data.cache" || key == "train.init_from" ||
         key == "cluster.key_file" || key == "cluster.token_file" || key == "model.path" ||
         key == "publish.to" || key == "train.replay" || key == "cluster.spill" ||
         names_vectors(key);
}

bool names_local_path(const std::string& key) {
  return key == "data.cache" || key.starts_with("cluster.");
}

// A followed folder or pattern stands for files that are not there yet, so it is not expanded.
Path followed_path(const Path& base, const std::string& pattern) {
  if (pattern == "-") return kStandardInput;
  const Path path = path_from(base, pattern);
  return is_pipe(path) ? path : canonical_path(path);
}

void resolve_paths(const Path& folder, SettingMap& settings) {
  for (auto& [key, setting] : settings) {
    if (!names_paths(key)) continue;
    const bool files = names_data_files(key);
    const Path base = is_override(setting) ? fs::current_path() : folder;
    std::vector<Scalar> paths;
    for (const Scalar& item : setting.items) {
      const auto* pattern = std::get_if<std::string>(&item);
      if (pattern == nullptr) throw InputError("{}: {} takes paths in quotes", setting.origin, key);
      if (pattern->size() >= PATH_MAX || pattern->find('\0') != std::string::npos) {
        throw InputError("{}: {}: {} is no path: it has a NUL, or passes the limit of {} bytes",
                         setting.origin, key, quote(*pattern), PATH_MAX - 1);
      }
      refuse_unknown_url(*pattern);
      if (key == "cluster.spill" && pattern->empty()) {
        paths.push_back(item);  // It undoes an earlier value.
        continue;
      }
      if (names_local_path(key) && is_url(base) && Path(*pattern).is_relative() &&
          !is_url(*pattern)) {
        throw InputError("{}: {} is local, so in a job file in S3 it must begin with /",
                         setting.origin, key);
      }
      // A job file in an object store may name files beside it, and local ones from the root.
      const Path whole = path_from(base, *pattern);
      if (names_local_path(key)) require_local(whole, fmt::format("{}: {}", setting.origin, key));
      if (key == "data.train" && follows(settings) && !pattern->empty()) {
        paths.emplace_back(followed_path(base, *pattern).string());
        continue;
      }
      const std::vector<Path> found =
          files ? expand_pattern(is_url(whole) == is_url(base) ? base : Path(), *pattern)
                : std::vector{whole};
      if (found.empty()) {
        throw InputError("{}: {}: there is no file {}", setting.origin, key, whole.string());
      }
      for (const Path& path : found) {
        paths.emplace_back((files ? recorded_path(path) : canonical_path(path)).string());
      }
    }
    setting.items = paths;
    setting.is_list |= files;
  }
}

std::string text_of(const SettingMap& settings, const std::string& key) {
  const auto found = settings.find(key);
  if (found == settings.end() || found->second.is_list) return "";
  const auto* text = std::get_if<std::string>(found->second.items.data());
  return text != nullptr ? *text : "";
}

void take_defaults_from_program(SettingMap& settings) {
  const std::string path = text_of(settings, "model.path");
  if (text_of(settings, "model.type") != "program" || path.empty()) return;
  const Program program = with_output(load_program(path), path);
  // One optimizer's keys mean little to another.
  if (!settings.contains("optimizer.type"))
    settings.merge(optimizer_settings(program.optimizer(), path));

  if (retrieval_of(program)) {
    settings.insert({"model.negatives", {{int64_t{1024}}, false, path}});
    return;
  }
  // The loss decides how labels are read.
  const std::vector<std::string> tasks = Settings(settings).names_under("tasks");
  for (const std::string& name : tasks) {
    TaskOptions task{name};
    task.label = text_of(settings, task.key("label"));
    const Node& loss = program.nodes()[loss_of_task(program, task)];
    const std::string kind(loss.op->name.substr(0, loss.op->name.find('_')));
    settings.insert({task.key("loss"), {{kind}, false, path}});
    const auto classes = static_cast<int64_t>(program.nodes()[loss.inputs[1]].type.ids.dim);
    if (kind == "softmax") settings.insert({task.key("classes"), {{classes}, false, path, true}});
  }
  if (!tasks.empty()) return;
  const Node* loss = loss_operator(program);
  const std::string name(loss != nullptr ? loss->op->name.substr(0, loss->op->name.find('_'))
                                         : "squared");
  settings.insert({"model.loss", {{name}, false, path}});
  if (name == "softmax" &&
      (text_of(settings, "data.format") != "text" || settings.contains("data.label"))) {
    const auto classes = static_cast<int64_t>(program.nodes()[loss->inputs[1]].type.ids.dim);
    settings.insert({"model.classes", {{classes}, false, path}});
  }
}

}  // namespace

Program with_output(Program program, const Path& path) {
  if (!program.loss())
    throw InputError("{} has no loss; call minimize before saving it", path.string());
  infer_output(program);
  if (!program.output()) {
    throw InputError("{} does not say what it predicts; call set_output before saving it",
                     path.string());
  }
  return program;
}

std::string alternative_to(const std::string& key) {
  for (const auto& [one, other] :
       {std::pair("train.steps", "train.epochs"),
        std::pair("publish.every_steps", "publish.every_seconds"),
        std::pair("train.eval_every_steps", "train.eval_every_epochs")}) {
    if (key == one) return other;
    if (key == other) return one;
  }
  return "";
}

std::string override_of(const std::string& key, const Setting& setting) {
  // A JSON number, string or list is TOML too, once DEL is escaped.
  std::string value = Json::parse(settings_to_json({{key, setting}})).at(key).dump();
  for (size_t at = 0; (at = value.find('\x7f', at)) != std::string::npos;)
    value.replace(at, 1, "\\u007f");
  return fmt::format("{}={}", key, value);
}

bool follows(const SettingMap& settings) {
  const auto found = settings.find("data.follow");
  return found != settings.end() && found->second.items == std::vector<Scalar>{true};
}

std::string with_absolute_paths(const std::string& text, bool followed) {
  const std::string key = text.substr(0, text.find('='));
  if (!names_paths(key)) return text;
  const Setting setting =
      read_overrides(std::vector{text, fmt::format("data.follow={}", followed)}).at(key);
  for (const Scalar& path : setting.items)
    require_utf8(std::get<std::string>(path), fmt::format("{}: {}", option_name("--set"), key));
  return override_of(key, setting);
}

SettingMap read_overrides(std::span<const std::string> overrides) {
  SettingMap settings;
  for (const std::string& text : overrides) apply_override(text, settings);
  resolve_paths({}, settings);
  return settings;
}

SettingMap read_keys_of_file(const Path& path) {
  return keys_of_toml(read_file(path, limits::kJobFileBytes), path.string());
}

SettingMap read_job_file(const Path& path, std::span<const std::string> overrides) {
  const SettingMap in_file = read_keys_of_file(path);
  SettingMap settings = in_file;
  for (const std::string& text : overrides) apply_override(text, settings);
  excuse_replaced_choices(in_file, settings);
  resolve_paths(absolute_path(path).parent_path(), settings);
  for (const auto& [key, setting] : settings) {
    for (const Scalar& item : setting.items) {
      if (const auto* text = std::get_if<std::string>(&item)) {
        require_utf8(*text, fmt::format("{}: {}", setting.origin, key));
      }
    }
  }
  take_defaults_from_program(settings);
  return settings;
}

}  // namespace oarlock
