#include "launch/api/start.h"

#include "common/formats/checkpoint_folder.h"
#include "launch/run/script_notes.h"
#include "launch/runtime/note_client.h"
#include "launch/runtime/preparation.h"
#include "launch/runtime/warm_start.h"

namespace oarlock {
namespace {

void write_warm_start(Setup setup, const Program& program, const Poll& poll) {
  setup.job.optimizers = optimizers_of(program.optimizer());
  Log log;
  WarmStart warm_start(setup.job, poll);
  warm_start.match(setup.job, program, nullptr, log);
  setup.prior = warm_start.prior();
  write_start(setup, {.program = program_to_json(program), .prior = setup.prior}, program.specs(),
              {.warm_start = &warm_start}, poll);
}

}  // namespace

std::optional<Manifest> newest_manifest(const Path& run) {
  const CheckpointFolder folder(run);
  const std::vector<uint64_t> numbers = folder.steps();
  if (numbers.empty()) return std::nullopt;
  return read_manifest(folder.finished(numbers[0]));
}

std::optional<Manifest> find_start(const Setup& setup, const Program& program) {
  if (const auto reason = NoteClient(launched_as().value()).read(notes::kBar))
    refuse_launch(*reason);
  std::optional<Manifest> manifest = newest_manifest(setup.run);
  if (manifest && program_to_json(program_from_json(manifest->program, setup.run.string())) !=
                      program_to_json(program)) {
    refuse_launch(
        fmt::format("cannot resume {}: the script's program or its optimizer is not the "
                    "run's; launch it into another --out, with --init-from this one",
                    setup.run.string()));
  }
  return manifest;
}

void prepare_start(const Setup& setup, const Program& program, NoteClient& client,
                   const Poll& poll) {
  try {
    if (!setup.job.init_from.empty() && !newest_manifest(setup.run))
      write_warm_start(setup, program, poll);
  } catch (const InputError& error) {
    refuse_launch(error.what());
  }
  if (const auto manifest = newest_manifest(setup.run))
    client.post(notes::kPriorSteps, prior_steps_note(manifest->prior));
}

}  // namespace oarlock
