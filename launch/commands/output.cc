#include "launch/commands/output.h"

#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "common/core/json_fwd.h"
#include "common/formats/manifest.h"
#include "launch/run/run_lock.h"
#include "launch/run/setup.h"
#include "launch/run/status.h"

namespace oarlock {

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Error("cannot write to standard output: {}", system_reason());
  }
}

void print_outcome(const Outcome& outcome, bool json) {
  Json object = {{"step", outcome.step},
                 {"samples", outcome.samples},
                 {"samples_per_second", outcome.samples_per_second}};
  std::string text = fmt::format("step {}, {} samples", outcome.step, outcome.samples);
  if (outcome.samples_per_second > 0) {
    text += fmt::format(", {:.0f} samples/s", outcome.samples_per_second);
  }
  if (const std::optional<Metrics>& metrics = outcome.valid) {
    object["valid"] = *metrics;
    text += fmt::format("\nvalid: loss {:.5g}", metrics->loss);
    for (const auto& [name, value] : object["valid"].items()) {
      if (name == "loss" || !value.is_number()) continue;
      text += fmt::format(", {} {:.4f}", name, value.get<double>());
    }
  }
  print((json ? object.dump() : text) + "\n");
}

void refuse_to_replace_model(const Path& model, const Path& out) {
  if (std::error_code absent; std::filesystem::equivalent(model, out, absent)) {
    throw InputError("--out {} would replace the model", out.string());
  }
  const Path folder = out.parent_path();
  std::vector<Path> own;
  if (is_there(setup_path(folder)) && is_there(RunLock::path(folder))) {
    own = {setup_path(folder), status_path(folder), RunLock::path(folder)};
  }
  for (size_t part = 0; is_there(manifest_path(folder)) && is_there(part_path(folder, part));
       ++part) {
    own.insert(own.end(), {manifest_path(folder), part_path(folder, part)});
  }
  if (std::find(own.begin(), own.end(), out) != own.end()) {
    throw InputError("--out {} would replace a file of a run or a checkpoint", out.string());
  }
}

}  // namespace oarlock
