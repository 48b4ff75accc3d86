// The commands that only look at a run: inspect, export and status.

#include <nlohmann/json.hpp>

#include "common/core/json_fwd.h"
#include "common/core/text.h"
#include "common/formats/export.h"
#include "launch/commands/commands.h"
#include "launch/commands/output.h"
#include "launch/run/saved_model.h"
#include "launch/run/status.h"

namespace oarlock {

void inspect_command(const Path& model, bool json) {
  const SavedModel saved(model);
  const Manifest& manifest = saved.checkpoint.manifest();
  Json object = {{"checkpoint", saved.checkpoint.folder().string()},
                 {"step", manifest.step},
                 {"samples", manifest.samples},
                 {"tensors", Json::array()},
                 {"tables", Json::array()}};
  std::string text = fmt::format("{}: step {}, {} samples\n", saved.checkpoint.folder().string(),
                                 manifest.step, manifest.samples);
  for (const DenseSpec& spec : saved.program.specs().dense) {
    object["tensors"].push_back({{"name", spec.name}, {"shape", spec.shape}, {"dtype", "float32"}});
    text += fmt::format("tensor  {:<28} {} float32\n", quote(spec.name), to_string(spec.shape));
  }
  for (const TableSpec& spec : saved.program.specs().tables) {
    const uint64_t rows = saved.checkpoint.row_count(spec);
    object["tables"].push_back({{"name", spec.name}, {"rows", rows}, {"dim", spec.dim}});
    text += fmt::format("table   {:<28} {} rows of {}\n", quote(spec.name), rows, spec.dim);
  }
  print(json ? object.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n" : text);
}

void export_command(const Path& model, const Path& out) {
  refuse_to_replace_model(out);
  const SavedModel saved(model);
  export_safetensors(saved.checkpoint, saved.program.specs(), out);
}

void status_command(const Path& run, bool json) {
  const Status status = read_status(run);
  if (json) return print(status_to_json(status) + "\n");
  std::string text = fmt::format("{}, at step {}{}\n", status.state, status.step,
                                 status.steps > 0 ? fmt::format(" of {}", status.steps) : "");
  if (!status.message.empty()) text += status.message + "\n";
  for (const NodeStatus& node : status.nodes) {
    text += fmt::format("{:<11} {:<3} {}  pid {:<7} {}", node.role, node.rank, node.host, node.pid,
                        node.activity);
    if (node.rows > 0) text += fmt::format("; {} rows", node.rows);
    if (node.dropped_messages > 0)
      text += fmt::format("; dropped {} messages", node.dropped_messages);
    text += '\n';
  }
  print(text);
}

}  // namespace oarlock
