#include "launch/commands/out_file.h"

#include <algorithm>
#include <cctype>

#include "common/core/storage/object_names.h"
#include "launch/run/run_files.h"
#include "launch/run/setup.h"

namespace oarlock {
namespace {

namespace fs = std::filesystem;

std::vector<Path> inputs_of(const Job& job) {
  std::vector<Path> inputs = data_files(job);
  inputs.insert(inputs.end(), {job.source.file, job.program, job.key_file});
  return inputs;
}

// The latest start of a run may have had other files than its checkpoint.
std::vector<Path> inputs_of(const OpenModel& model) {
  std::vector<Path> inputs;
  if (model.saved() == nullptr) return inputs;
  const std::string& job = model.saved()->checkpoint.manifest().job;
  if (job != "null") inputs = inputs_of(parse_job(settings_from_json(job)));
  try {
    const Path run = canonical_path(model.path()).parent_path().parent_path();
    std::ranges::copy(inputs_of(read_setup(run).job), std::back_inserter(inputs));
  } catch (const InputError&) {
    // The checkpoint has been copied out of its run.
  }
  return inputs;
}

bool is_part_of_run(const Path& file) {
  const Path folder = file.parent_path();
  for (size_t part = 0; path_exists(manifest_path(folder)) && path_exists(part_path(folder, part));
       ++part) {
    if (file == manifest_path(folder) || file == part_path(folder, part)) return true;
  }
  for (Path entry = file; entry.has_relative_path() && is_url(entry.parent_path()) == is_url(file);
       entry = entry.parent_path()) {
    const Path run = entry.parent_path();
    if (std::ranges::count(run_entries(run), entry) > 0 && path_exists(setup_path(run)) &&
        path_exists(run / "generations") && (entry == file || path_exists(file))) {
      return true;
    }
  }
  return false;
}

}  // namespace

void refuse_other_format(const Path& out, const char* written) {
  std::string ending = out.extension();
  for (char& c : ending) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const Names others = {".parquet", ".pq",     ".arrow", ".feather", ".orc", ".avro", ".json",
                        ".jsonl",   ".ndjson", ".xlsx",  ".xls",     ".npy", ".npz",  ".h5",
                        ".pkl",     ".pickle", ".onnx",  ".pt",      ".pth", ".gz",   ".bz2",
                        ".xz",      ".zst",    ".lz4",   ".zip",     ".tar"};
  if (std::ranges::count(others, ending) > 0) {
    throw InputError("--out {}: {}, and not {}; choose another ending", out.string(), written,
                     ending);
  }
}

void require_comma_ending(const Path& out, const std::string& command, bool one_field) {
  refuse_other_format(out, (command + " writes comma-separated text").c_str());
  if (out.extension() != ".tsv" || one_field) return;
  throw InputError("--out {}: {} separates its fields by commas; choose another ending",
                   out.string(), command);
}

void refuse_to_replace_inputs(const Path& out, const Path& named, const OpenModel& model,
                              std::span<const Path> data) {
  refuse_unknown_url(out);
  require_file_name(out);
  const auto refuse = [&](std::span<const Path> files, const char* what) {
    for (const Path& file : files) {
      if (is_same_file(file, out))
        throw InputError("--out {} would replace {}", out.string(), what);
    }
  };
  refuse(data, "the input");
  refuse({&named, 1}, "the model");
  refuse(std::vector{published_index_path(named)}, "a file of the published model");
  for (const PublishedIndex::File& file : model.published().files)
    refuse(std::vector{named / file.name}, "a file of the published model");
  if (path_exists(out)) refuse(inputs_of(model), "a file that the model was trained from");
  std::error_code unresolved;
  const Path whole = absolute_path(out);
  const Path resolved = is_url(out) ? whole : fs::weakly_canonical(whole, unresolved);
  if (is_part_of_run(unresolved ? whole : resolved))
    throw InputError("--out {} would replace a file of a run or a checkpoint", out.string());
}

}  // namespace oarlock
