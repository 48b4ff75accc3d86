#include "launch/commands/output.h"

#include <cstdio>
#include <nlohmann/json.hpp>

#include "common/core/json_fwd.h"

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
  if (const std::optional<Outcome::Best>& best = outcome.best) {
    object["best"] = {{"step", best->step}, {"metric", best->metric}, {"value", best->value}};
    text += fmt::format("\nbest: step {}", best->step);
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

}  // namespace oarlock
