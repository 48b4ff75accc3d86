#include "launch/run/job_source.h"

#include <algorithm>
#include <map>
#include <utility>

#include "common/core/option_names.h"
#include "common/formats/checkpoint_folder.h"
#include "common/formats/manifest.h"
#include "launch/config/job_file.h"
#include "launch/run/setup.h"

namespace oarlock {
namespace {

std::string key_of_override(const std::string& text) { return text.substr(0, text.find('=')); }

std::vector<Scalar> value_in(const SettingMap& settings, const std::string& key) {
  return settings.contains(key) ? settings.at(key).items : std::vector<Scalar>();
}

// Nothing if the run has not begun. A run whose record is lost resumes without it.
std::optional<Setup> last_start(const Path& run) {
  try {
    return run.empty() ? std::nullopt : std::optional(read_setup(run));
  } catch (const NewerFormat&) {
    throw;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

SettingMap stored_settings(const Path& run) {
  const CheckpointFolder folder(run);
  for (const uint64_t step : folder.steps()) {
    try {
      const std::string job = read_manifest(folder.finished(step)).job;
      return job == "null" ? SettingMap() : settings_from_json(job);
    } catch (const InputError&) {
      // Finding the checkpoint to resume from will name it.
    }
  }
  return {};
}

// A run of version 1 has no record of its overrides. Forgetting one of these keys would change its
// length or lose its best checkpoint, so it keeps each of which the job file says nothing.
bool is_kept_unless_set(const std::string& key) {
  return key == "checkpoint.keep" || key == "train.steps" || key == "train.epochs" ||
         key.starts_with("train.early_stopping") || key.starts_with("train.eval_");
}

// The overrides to assume for a run of version 1, which did not record them. Where its job file now
// sets a lower limit than the run had, forgetting an override would delete checkpoints or rows, so
// that is refused.
std::vector<std::string> limits_to_keep(const Path& run, const SettingMap& in_file,
                                        const std::set<std::string>& given) {
  const std::vector<Scalar> unbounded = {int64_t{0}};
  std::vector<std::string> overrides;
  for (const auto& [key, setting] : stored_settings(run)) {
    const bool bounds_table = key.ends_with(".max_rows") || key.ends_with(".evict_after_steps");
    const std::string other = alternative_to(key);
    if (given.contains(key) || given.contains(other) || in_file.contains(other)) continue;
    const std::vector<Scalar> now = value_in(in_file, key);
    if (now.empty() && is_kept_unless_set(key) && setting.items != unbounded)
      overrides.push_back(override_of(key, setting));
    if (key != "checkpoint.keep" && !bounds_table) continue;
    if (now.empty() || now == unbounded || (setting.items != unbounded && now >= setting.items))
      continue;
    throw InputError(
        "{0}: {1} is {2}, but {3} had {4}, and does not say whether {5} gave that; choose with {5} "
        "{1}=N",
        in_file.at(key).origin, key, to_string(in_file.at(key)), run.string(), to_string(setting),
        option_name("--set"));
  }
  return overrides;
}

// Each file's place in the list, by its path below the folder that they all share.
std::map<Path, size_t> places_of(const std::vector<Scalar>& files) {
  std::map<Path, size_t> places;
  if (files.empty()) return places;
  const auto path = [&](size_t i) { return Path(std::get<std::string>(files[i])); };
  Path shared = path(0).parent_path();
  for (size_t i = 0; i < files.size(); ++i) {
    while (*path(i).lexically_relative(shared).begin() == "..") shared = shared.parent_path();
  }
  for (size_t i = 0; i < files.size(); ++i) places[path(i).lexically_relative(shared)] = i;
  return places;
}

void restore_order(std::vector<Scalar>& files, const std::vector<Scalar>& stored) {
  const std::map<Path, size_t> now = places_of(files);
  const std::map<Path, size_t> then = places_of(stored);
  const auto same_name = [](const auto& a, const auto& b) { return a.first == b.first; };
  if (now.size() != files.size() || files.size() != stored.size() ||
      !std::ranges::equal(now, then, same_name)) {
    return;
  }
  std::vector<Scalar> ordered(files.size());
  for (const auto& [name, place] : now) ordered[then.at(name)] = files[place];
  files = ordered;
}

}  // namespace

JobSource job_source(const Path& file, const std::vector<std::string>& overrides,
                     const Path& resumed) {
  const std::optional<Setup> earlier = last_start(resumed);
  JobSource source;
  if (!file.empty()) source = {absolute_path(file), read_keys_of_file(file)};
  // Under `launch` only the script names its job file.
  if (file.empty() && earlier && path_exists(earlier->job.source.file)) {
    source = {earlier->job.source.file, read_keys_of_file(earlier->job.source.file)};
  }

  std::set<std::string> replaced;
  for (const std::string& text : overrides) replaced.insert(key_of_override(text));
  std::vector<std::string> candidates;
  if (earlier) candidates = earlier->overrides;
  const bool recorded = earlier && !earlier->job.source.file.empty();
  if (!resumed.empty() && !recorded && (!earlier || earlier->command.empty()))
    candidates = limits_to_keep(resumed, source.in_file, replaced);

  const auto is_replaced = [&](const std::string& key) {
    return replaced.contains(key) ||
           (recorded && !source.file.empty() &&
            value_in(source.in_file, key) != value_in(earlier->job.source.in_file, key));
  };
  for (const std::string& text : candidates) {
    const std::string key = key_of_override(text);
    if (is_replaced(key) || is_replaced(alternative_to(key))) continue;
    source.overrides.push_back(text);
    source.recalled.insert(key);
  }
  bool followed = follows(source.in_file);
  for (const auto* texts : {&std::as_const(source.overrides), &overrides}) {
    for (const std::string& text : *texts) {
      if (key_of_override(text) == "data.follow") followed = follows(read_overrides({&text, 1}));
    }
  }
  for (const std::string& text : overrides)
    source.overrides.push_back(with_absolute_paths(text, followed));
  return source;
}

JobSource recorded_source(const Path& run) {
  const std::optional<Setup> earlier = last_start(run);
  return earlier ? earlier->job.source : JobSource();
}

SettingMap read_settings(const JobSource& source, const Path& resumed) {
  SettingMap settings = read_job_file(source.file, source.overrides);
  for (auto& [key, setting] : settings) {
    if (!source.recalled.contains(key)) continue;
    setting.optional = true;
    setting.origin = fmt::format("{}, at an earlier start", option_name("--set"));
  }
  if (resumed.empty()) return settings;
  const std::optional<Setup> earlier = last_start(resumed);
  for (auto [key, setting] : stored_settings(resumed)) {
    if ((key == "data.train" || key == "data.train_labels") && settings.contains(key))
      restore_order(settings[key].items, setting.items);
    // Deleting a key from the file is a change of the job.
    const bool deleted = earlier && earlier->job.source.in_file.contains(key);
    setting.optional = true;
    if (!deleted && !may_change_on_resume(key)) settings.insert({key, setting});
  }
  return settings;
}

}  // namespace oarlock
