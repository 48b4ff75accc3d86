#include "launch/job/job_file.h"

#include <glob.h>
#include <toml++/toml.h>

#include <algorithm>

#include "common/core/limits.h"
#include "common/core/text.h"
#include "launch/job/optimizers.h"
#include "worker/graph/layers.h"

namespace oarlock {
namespace {

namespace fs = std::filesystem;

Scalar scalar_of(const toml::node& node, const std::string& key, const std::string& origin) {
  if (const auto* value = node.as_boolean()) return value->get();
  if (const auto* value = node.as_integer()) return value->get();
  if (const auto* value = node.as_floating_point()) return value->get();
  if (const auto* value = node.as_string()) return value->get();
  throw InputError("{}: {} must be text, a number, true or false, or a list of those", origin, key);
}

Setting setting_of(const toml::node& node, const std::string& key, const std::string& origin) {
  Setting setting{.is_list = node.is_array(), .origin = origin};
  if (const toml::array* items = node.as_array()) {
    for (const toml::node& item : *items) setting.items.push_back(scalar_of(item, key, origin));
  } else {
    setting.items = {scalar_of(node, key, origin)};
  }
  return setting;
}

void flatten(const toml::table& table, const std::string& prefix, const Path& path,
             SettingMap& settings) {
  for (const auto& [name, node] : table) {
    const std::string key = prefix + std::string(name.str());
    if (const toml::table* inner = node.as_table()) {
      flatten(*inner, key + ".", path, settings);
    } else {
      settings[key] =
          setting_of(node, key, fmt::format("{}:{}", path.string(), node.source().begin.line));
    }
  }
}

void apply_override(const std::string& text, SettingMap& settings) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos || equals == 0) {
    throw InputError("--set takes table.key=VALUE, not {}", quote(text));
  }
  const std::string key = text.substr(0, equals);
  const std::string value = text.substr(equals + 1);
  try {
    settings[key] = setting_of(*toml::parse("v = " + value).get("v"), key, "--set");
  } catch (const toml::parse_error&) {
    settings[key] = {{value}, false, "--set"};  // A shell has taken its quotes away.
  }
  // These two say the same thing, so setting one replaces the file's other.
  for (const auto& [one, other] :
       {std::pair("train.steps", "train.epochs"), std::pair("train.epochs", "train.steps")}) {
    if (key == one && settings.contains(other) && settings[other].origin != "--set") {
      settings.erase(other);
    }
  }
}

void resolve_paths(const Path& folder, SettingMap& settings) {
  for (auto& [key, setting] : settings) {
    const bool files = key == "data.train" || key == "data.valid" || key == "data.train_labels" ||
                       key == "data.valid_labels";
    if (!files && key != "data.cache" && key != "train.init_from" && key != "cluster.key_file" &&
        key != "model.path")
      continue;
    const Path base = setting.origin == "--set" ? fs::current_path() : folder;
    std::vector<Scalar> paths;
    for (const Scalar& item : setting.items) {
      const auto* pattern = std::get_if<std::string>(&item);
      if (pattern == nullptr) throw InputError("{}: {} takes paths in quotes", setting.origin, key);
      const std::vector<Path> found =
          files ? expand_pattern(base, *pattern) : std::vector{base / *pattern};
      if (found.empty()) {
        throw InputError("{}: {}: there is no file {}", setting.origin, key,
                         (base / *pattern).string());
      }
      for (const Path& path : found) paths.emplace_back(fs::weakly_canonical(path).string());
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
  const Program program = read_program(path);
  // One optimizer's keys mean little to another.
  if (!settings.contains("optimizer.type"))
    settings.merge(optimizer_settings(program.optimizer(), path));

  // The loss decides how labels are read.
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

Program read_program(const Path& path) {
  Program program = load_program(path);
  if (!program.loss())
    throw InputError("{} has no loss; call minimize before saving it", path.string());
  infer_output(program);
  if (!program.output()) {
    throw InputError("{} does not say what it predicts; call set_output before saving it",
                     path.string());
  }
  return program;
}

SettingMap read_overrides(std::span<const std::string> overrides) {
  SettingMap settings;
  for (const std::string& text : overrides) apply_override(text, settings);
  resolve_paths({}, settings);
  return settings;
}

std::vector<Path> expand_pattern(const Path& base, const std::string& pattern) {
  std::error_code ignored;
  if (fs::exists(base / pattern, ignored)) return {base / pattern};
  std::string literal_base;
  for (const char c : base.string()) {
    if (std::string_view("*?[\\").find(c) != std::string_view::npos) literal_base += '\\';
    literal_base += c;
  }
  glob_t found{};
  glob((Path(literal_base) / pattern).c_str(), GLOB_NOSORT, nullptr, &found);
  std::vector<Path> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  std::sort(paths.begin(), paths.end());
  return paths;
}

std::vector<Path> expand_patterns(const std::vector<std::string>& patterns) {
  std::vector<Path> files;
  for (const std::string& pattern : patterns) {
    const std::vector<Path> found = expand_pattern("", pattern);
    if (found.empty()) throw InputError("there is no file {}", pattern);
    files.insert(files.end(), found.begin(), found.end());
  }
  return files;
}

SettingMap read_job_file(const Path& path, std::span<const std::string> overrides) {
  SettingMap settings;
  try {
    flatten(toml::parse(read_file(path, limits::kJobFileBytes)), "", path, settings);
  } catch (const toml::parse_error& error) {
    throw InputError("{}:{}:{}: {}", path.string(), error.source().begin.line,
                     error.source().begin.column, error.description());
  }
  for (const std::string& text : overrides) apply_override(text, settings);
  resolve_paths(fs::absolute(path).parent_path(), settings);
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
