#include "launch/runtime/preparation.h"

#include <sys/stat.h>

#include <algorithm>

#include "common/core/limits.h"
#include "common/core/storage/storage.h"
#include "common/core/text.h"
#include "common/formats/checkpoint_series.h"
#include "launch/online/follower.h"
#include "launch/run/prepare.h"
#include "launch/run/privacy.h"
#include "launch/run/work_folder.h"
#include "launch/runtime/candidates.h"
#include "launch/runtime/pretrained.h"
#include "launch/runtime/reading.h"
#include "launch/runtime/warm_start.h"
#include "worker/node/divisor.h"

namespace oarlock {

// Builds one shard at a time, and uses as many shards as it takes to keep each small in memory.
void write_start(const RunSpec& spec, Manifest manifest, const ParameterSpecs& specs,
                 const StartingValues& values, const Poll& poll) {
  const auto& [script, pretrained, warm_start] = values;
  constexpr size_t kShardBytes = size_t{1} << 29;
  const Job& job = spec.job;
  ThreadPool pool(1);
  StoreOptions options{.specs = specs,
                       .dense_optimizer = job.optimizers.dense,
                       .table_optimizer = job.optimizers.table,
                       .shards = limits::kServers,
                       .bounds = bounds_for(job.tables, specs),
                       .prior = spec.prior};
  size_t bytes = warm_start != nullptr ? warm_start->most_bytes(Store(options, pool)) : 0;
  if (pretrained != nullptr) bytes += pretrained->bytes(Store(options, pool));
  options.shards = std::min(bytes / kShardBytes + 1, limits::kServers);
  const CheckpointFolder folder(spec.run);
  make_folder(folder.pending(0));
  for (; options.shard < options.shards; ++options.shard) {
    Store store(options, pool);
    for (size_t p = 0; script != nullptr && p < specs.dense.size(); ++p) {
      store.assign(specs.dense[p].name, script->values[p]);
    }
    if (pretrained != nullptr) pretrained->fill(store, poll);
    if (warm_start != nullptr) warm_start->fill(store, poll);
    manifest.parts.push_back(save_store(store, folder.pending(0), poll));
  }
  CheckpointSeries(spec.run).commit(0, manifest, 1);
}

void require_separate_validation(const Job& job) {
  // By inode, so that a link is the file that it leads to.
  const auto identities = [](const std::vector<Path>& files) {
    std::map<std::tuple<dev_t, ino_t, Path>, Path> found;
    for (const Path& file : files) {
      if (struct stat info{}; is_url(file) || stat(file.c_str(), &info) == 0)
        found[{info.st_dev, info.st_ino, is_url(file) ? absolute_path(file) : Path()}] = file;
    }
    return found;
  };
  const auto train = identities(job.train_files.files);
  const auto valid = identities(job.valid_files.files);
  std::vector<std::string> shared;
  for (const auto& [identity, file] : valid) {
    if (train.contains(identity)) shared.push_back(file.string());
  }
  if (shared.empty() || (shared.size() == train.size() && shared.size() == valid.size())) return;
  throw InputError(
      "data.train and data.valid both name {}, so the metrics would be of rows that were trained "
      "on; leave it out of one of them",
      first_few(shared, ", "));
}

PreparedRun prepare(const Path& run, Job job, const ScriptModel* script, size_t threads, Log& log,
                    const Poll& poll, Follower* follower) {
  keep_private(run, job);
  const auto resume_point = [&](Verify verify) {
    return find_resume_point(
        run, job, [&](const std::string& text) { log.warning(text); }, poll, verify);
  };
  std::unique_ptr<SavedModel> from =
      resume_point(servers_verify(run, job) ? Verify::kHeaders : Verify::kAll);
  // A run that began with version 1 could have unused keys, and must still resume.
  if (!from || !from->checkpoint.manifest().coarse_order) refuse_unused_keys(job);
  if (from) keep_warm_start(job_of(from->checkpoint.manifest()), job);
  // A run that has begun may go on with the files that it has.
  if (!from || job_of(from->checkpoint.manifest()).valid_files.files != job.valid_files.files)
    require_separate_validation(job);
  std::shared_ptr<WarmStart> warm_start;
  if (!from && !job.init_from.empty()) warm_start = std::make_shared<WarmStart>(job, poll);

  PreparedRun prepared;
  RunSpec& spec = prepared.spec;
  Manifest& manifest = prepared.manifest;
  std::optional<Schema> schema;
  Program program = script != nullptr ? script->program : Program();
  if (script != nullptr && script->rows) {
    manifest.data_fingerprint = fmt::format("{} rows", *script->rows);
    spec =
        make_run_spec(run, job, program, *script->rows, manifest.data_fingerprint, from.get(), log);
  } else {
    ThreadPool pool(threads);
    const Path caches = work_folder(run) / "cache";
    CacheRequest request = training_request(job, caches);
    if (from) schema = from->schema();
    // Any other run fits the same schema again, and so finds the cache that it began with.
    if (from && (!job.init_from.empty() || schema->rules != request.rules())) {
      request.inherited = &*schema;
    }
    if (warm_start) request.inherited = warm_start->schema();
    const auto build = [&] { return build_cache_with_progress(request, pool, log, poll); };
    const Path cache =
        follower != nullptr ? follower->first_rows(request, from != nullptr, build, poll) : build();
    request.inherited = nullptr;
    const Dataset data(cache);
    schema = data.schema();
    Job of_files = job;  // A followed job names no files of its own.
    of_files.train_files = request.files;
    if (script == nullptr) program = program_for(of_files, *schema);
    manifest.data_fingerprint = data.fingerprint();
    manifest.schema = schema_to_text(*schema);
    spec = make_run_spec(run, job, program, data.rows(), data.fingerprint(), from.get(), log);
    // No server will load the checkpoint of a run that is finished.
    if (servers_verify(run, job) && spec.first_step >= spec.steps) {
      from = resume_point(Verify::kAll);
      spec = make_run_spec(run, job, program, data.rows(), data.fingerprint(), from.get(), log);
    }
    spec.data = absolute_path(cache);
    if (script == nullptr) {
      spec.divisor = gradient_divisor(program, data, job.trainer, job.async, pool, poll);
    }
    if (follower != nullptr) {
      // Later files fill the batches, however few the first rows are.
      const size_t batch = job.trainer.batch;
      spec.divisor *=
          static_cast<double>(batch) / static_cast<double>(std::min(batch, data.rows()));
      spec.steps = follower->last_step().value_or(spec.steps);
    }
    if (const auto valid = build_validation(job, caches, data, from != nullptr, pool, log, poll)) {
      spec.valid_data = absolute_path(*valid);
    }
    if (const auto candidates = prepare_candidates(job, program, caches, data, pool, log, poll))
      spec.candidate_data = absolute_path(*candidates);
    // The copies of pipes would take their room on the disk until the run ends.
    job.train_files.pipes->copies.clear();
    job.valid_files.pipes->copies.clear();
  }
  bounds_for(job.tables, program.specs());  // Refuses a [tables.NAME] that fits no table.
  if (warm_start) {
    warm_start->match(job, program, schema ? &*schema : nullptr, log);
    spec.prior = warm_start->prior();
  }
  std::shared_ptr<Pretrained> pretrained;
  if (!from) {
    std::optional<Dataset> data;
    if (schema) data.emplace(spec.data);
    pretrained = std::make_shared<Pretrained>(job, program, data ? &*data : nullptr,
                                              warm_start.get(), log, poll);
  }
  manifest.job = settings_to_json(job.resolved);
  manifest.program = spec.program;
  manifest.prior = spec.prior;
  manifest.coarse_order = spec.job.trainer.coarse_order;
  if (!from &&
      (warm_start || script != nullptr || !pretrained->empty() || job.follow || job.publish)) {
    spec.has_start = true;
    prepared.write_start = [=, &poll, specs = program.specs()] {
      write_start(spec, manifest, specs, {script, pretrained.get(), warm_start.get()}, poll);
    };
  }
  return prepared;
}

}  // namespace oarlock
