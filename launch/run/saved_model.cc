#include "launch/run/saved_model.h"

#include "launch/run/checkpoint_folder.h"
#include "launch/run/setup.h"

namespace oarlock {
namespace {

Path find_checkpoint(const Path& path) {
  namespace fs = std::filesystem;
  if (fs::exists(manifest_path(path)) || fs::exists(part_path(path, 0))) return path;
  const CheckpointFolder folder(path);
  const std::vector<uint64_t> steps = folder.steps();
  if (!steps.empty()) return folder.finished(steps[0]);
  if (fs::exists(setup_path(path))) throw InputError("the run {} has no checkpoint", path.string());
  throw InputError("{} {}", path.string(),
                   fs::exists(path) ? "is not a run folder or a checkpoint" : "does not exist");
}

// A live run may prune its newest checkpoint before we have opened it. Open files outlast that.
Checkpoint open_checkpoint(const Path& path) {
  while (true) {
    const Path folder = find_checkpoint(path);
    try {
      return Checkpoint(folder);
    } catch (const InputError&) {
      if (find_checkpoint(path) == folder) throw;
    }
  }
}

}  // namespace

SavedModel::SavedModel(const Path& path, const Poll& poll)
    : checkpoint(open_checkpoint(path)),
      program(program_from_json(checkpoint.manifest().program,
                                manifest_path(checkpoint.folder()).string())) {
  checkpoint.verify(poll);
}

Job SavedModel::job() const {
  schema();
  return parse_job(settings_from_json(checkpoint.manifest().job));
}

Schema SavedModel::schema() const {
  if (checkpoint.manifest().schema == "null") {
    throw InputError(
        "a script trained {}, so it does not say how to read data; load it with an Executor",
        checkpoint.folder().string());
  }
  return schema_from_text(checkpoint.manifest().schema);
}

}  // namespace oarlock
