#include "launch/job/job_file.h"

#include <glob.h>
#include <toml++/toml.h>

#include <algorithm>

#include "common/core/limits.h"
#include "common/core/text.h"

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
    if (!files && key != "data.cache") continue;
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

}  // namespace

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
  return settings;
}

}  // namespace oarlock
