#include "launch/run/setup.h"

#include <nlohmann/json.hpp>

#include "common/core/limits.h"
#include "common/formats/checked_json.h"
#include "common/formats/manifest.h"

namespace oarlock {
namespace {

// Calls visit(name, field) for the plain numbers.
void for_each_number(auto& setup, const auto& visit) {
  visit("job_id", setup.job_id);
  visit("generation", setup.generation);
  visit("steps_per_epoch", setup.steps_per_epoch);
  visit("steps", setup.steps);
  visit("first_step", setup.first_step);
  visit("first_samples", setup.first_samples);
  visit("workers", setup.workers);
  visit("servers", setup.servers);
  visit("worker_threads", setup.worker_threads);
  visit("server_threads", setup.server_threads);
}

Setup setup_of(const Path& run, const Json& json) {
  const auto parse = json.at("job").contains("model.type") ? parse_job : parse_lockstep_job;
  Setup setup{RunSpec{.run = run,
                      .job = parse(settings_from_json(json.at("job").dump())),
                      .overrides = json.at("overrides"),
                      .program = json.at("program").dump(),
                      .data = json.at("data").get<std::string>(),
                      .valid_data = json.at("valid_data").get<std::string>(),
                      .candidate_data = json.value("candidate_data", ""),
                      .rows = json.at("rows"),
                      .has_start = json.at("has_start"),
                      .prior = json.at("prior_steps")},
              Deployment{.build = json.at("build"),
                         .key_file = json.at("key_file").get<std::string>(),
                         .encrypt = json.at("encrypt"),
                         .command = json.at("command"),
                         .replicas = json.at("replicas"),
                         .device = json.at("device"),
                         .instructions = json.at("instructions")}};
  setup.job.trainer.coarse_order = version_of(json) == 1 || json.at("coarse_order");
  if (version_of(json) > 1) {
    setup.divisor = json.at("divisor");
    setup.job.source = {json.at("job_file").get<std::string>(),
                        settings_from_json(json.at("job_file_keys").dump())};
  }
  for_each_number(setup, [&](const char* name, uint64_t& value) { value = json.at(name); });
  for (const auto& [name, count] : {std::pair("steps_per_epoch", setup.steps_per_epoch),
                                    std::pair("replicas", uint64_t{setup.replicas})}) {
    if (count == 0) throw InputError("{} is damaged: its {} is 0", setup_path(run).string(), name);
  }
  return setup;
}

}  // namespace

uint64_t own_build() { return sum_of(MappedFile("/proc/self/exe")).checksum; }

uint64_t eval_period(const RunSpec& spec) {
  return spec.job.evaluation.period(spec.steps_per_epoch);
}

std::vector<uint64_t> save_periods(const RunSpec& spec) {
  std::vector<uint64_t> periods;
  const CheckpointOptions& checkpoint = spec.job.checkpoint;
  if (checkpoint.every_steps > 0) periods.push_back(checkpoint.every_steps);
  if (checkpoint.every_epochs > 0 && checkpoint.every_epochs <= spec.steps / spec.steps_per_epoch) {
    periods.push_back(checkpoint.every_epochs * spec.steps_per_epoch);
  }
  if (eval_period(spec) > 0) periods.push_back(eval_period(spec));
  return periods;
}

void check_layout(size_t shards, size_t replicas) {
  if (shards > limits::kServers / replicas) {
    throw InputError("{} servers with {} replicas each pass the limit of {} server processes",
                     shards, replicas, limits::kServers);
  }
}

void require_replicas_fit(const Job& job, size_t replicas) {
  if (job.async && replicas > 1) {
    throw InputError(
        "--replicas needs train.mode sync: in async each replica would apply the slices in an "
        "order "
        "of its own");
  }
}

BackendOptions backend_options(const Setup& setup, size_t rank) {
  const bool spread = setup.sharers > 0;
  return {.device = DeviceChoice::parse(setup.device),
          .precision = setup.job.precision,
          .rank = spread ? setup.place : rank,
          .workers = spread ? setup.sharers : setup.workers,
          .task_gpus = setup.task_gpus,
          .nccl_deadline = setup.job.deadlines.nccl,
          .rounds_slices = setup.job.narrow_wire,
          .table_memory = setup.job.gpu_table_memory};
}

DeviceChoice validation_device(const Setup& setup) {
  return setup.job.eval_device.value_or(DeviceChoice::parse(setup.device));
}

Program program_of(const RunSpec& spec) {
  return program_from_json(spec.program, setup_path(spec.run).string());
}

bool dense_in_shm(const Setup& setup) {
  return setup.job.shared_memory && setup.sharers == 0 && setup.own_process && !setup.job.async &&
         setup.job.is(WorkerKind::kNative) && !setup.job.narrow_wire &&
         setup.job.trainer.delay == 0;
}

ScoredNodes scored_nodes(const Job& job, const Program& program) {
  return job.follow ? ScoredNodes(program, job.data) : ScoredNodes();
}

Path script_folder(const Path& run) { return run / "launch-files"; }

std::string setup_to_json(const Setup& setup) {
  Json json = {{"format", "oarlock-run"},
               {"version", kRunFileVersion},
               {"job", Json::parse(settings_to_json(setup.job.resolved))},
               {"program", Json::parse(setup.program)},
               {"data", setup.data.string()},
               {"command", setup.command},
               {"overrides", setup.overrides},
               {"job_file", setup.job.source.file.string()},
               {"job_file_keys", Json::parse(settings_to_json(setup.job.source.in_file))},
               {"valid_data", setup.valid_data.string()},
               {"candidate_data", setup.candidate_data.string()},
               {"rows", setup.rows},
               {"divisor", setup.divisor},
               {"coarse_order", setup.job.trainer.coarse_order},
               {"has_start", setup.has_start},
               {"prior_steps", setup.prior},
               {"build", setup.build},
               {"device", setup.device},
               {"instructions", setup.instructions},
               {"key_file", setup.key_file.string()},
               {"encrypt", setup.encrypt},
               {"replicas", setup.replicas}};
  for_each_number(setup, [&](const char* name, uint64_t value) { json[name] = value; });
  return json.dump() + "\n";
}

Setup setup_from_json(const Path& run, const std::string& text) {
  return setup_of(run, parse_json(text));
}

void write_setup(const Setup& setup) {
  write_file(setup_path(setup.run), setup_to_json(setup), Durability::kSurvivesPowerLoss);
}

Setup read_setup(const Path& run) {
  Setup setup;
  read_run_file(setup_path(run), [&](const Json& json) { setup = setup_of(run, json); });
  return setup;
}

}  // namespace oarlock
