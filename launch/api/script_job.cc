#include "launch/api/script_job.h"

#include "common/formats/checkpoint_folder.h"
#include "launch/api/declaration.h"
#include "launch/config/job_file.h"
#include "launch/config/toml_keys.h"
#include "launch/run/job_source.h"
#include "launch/runtime/cluster.h"
#include "worker/data/file_patterns.h"

namespace oarlock {
namespace {

// Under `oarlock launch` the launcher has recalled the run's earlier overrides already.
JobSource source_of(const ScriptOptions& options, const std::optional<ChildOptions>& launched) {
  if (!launched)
    return job_source(options.job_file, options.overrides, options.resume ? options.run : Path());
  std::vector<std::string> overrides = options.overrides;
  std::ranges::copy(setup_for(*launched).overrides, std::back_inserter(overrides));
  return job_source(options.job_file, overrides, {});
}

Job read_job(const ScriptOptions& options, const std::optional<ChildOptions>& launched) {
  JobSource source = source_of(options, launched);
  const Path resumed = options.resume ? options.run : Path();
  SettingMap settings = read_settings(source, launched ? launched->run : resumed);
  // The file may serve `oarlock train` as well.
  std::erase_if(settings, [](const auto& entry) {
    const auto& [key, setting] = entry;
    return key.starts_with("model.") && key != "model.loss" && key != "model.classes" &&
           !is_override(setting) && std::ranges::count(job_keys(), key) > 0;
  });
  if (const auto type = settings.find("model.type");
      type != settings.end() && type->second.items != std::vector<Scalar>{std::string("script")}) {
    throw InputError("model.type has no effect: the script's own model is trained");
  }
  settings["model.type"] = {{std::string("script")}};
  Job job = parse_job(std::move(settings));
  job.source = std::move(source);
  return job;
}

Program program_of(const ScriptOptions& options, uint64_t seed) {
  Program program(seed);
  for (const DenseSpec& spec : options.dense)
    program.parameter(spec.name, spec.shape, {}, spec.assigned);
  for (const TableSpec& spec : options.tables) program.table(spec);
  if (program.nodes().empty()) throw InputError("the model has no parameters and no tables");
  return program;
}

}  // namespace

ScriptJob::ScriptJob(ScriptOptions options)
    : options_(std::move(options)),
      launched_(launched_as()),
      job_(read_job(options_, launched_)),
      model_{program_of(options_, job_.seed)},
      gradient_(specs(), counted_tables(job_.tables, specs())) {
  dense_.assign(Layout(specs().dense).floats(), 0);
  if (!launched_) {
    claim_.emplace(options_.run, options_.resume);
    return;
  }
  options_.run = launched_->run;
  if (!claim_rank(*launched_))
    throw InputError("a worker of `oarlock launch` can train only one job");
}

bool ScriptJob::starts_from_checkpoint() const {
  return !job_.init_from.empty() || !CheckpointFolder(options_.run).steps().empty();
}

void ScriptJob::start(std::vector<std::span<const float>> initial, std::optional<uint64_t> rows) {
  if (!rows && job_.train_files.files.empty()) {
    throw InputError("{} has no data.train; add it, or give your own data as slices(count, fetch)",
                     options_.job_file.string());
  }
  model_.values = std::move(initial);
  model_.rows = rows;
  WorkerTransport* transport = nullptr;
  if (launched_) {
    link_.emplace(setup_for(*launched_), *launched_);
    try {
      setup_ = join_declared_job(*link_, job_, model_, options_.poll);
    } catch (...) {
      link_.reset();  // Its heartbeats would say that this worker is still starting.
      throw;
    }
    transport = &remote_.emplace(*link_);
  } else {
    setup_ = own_run_.emplace(options_.run, job_, model_, options_.poll).setup();
    transport = own_run_->transport();
  }
  if (transport != nullptr) {
    driver_.emplace(ClientOptions{.specs = specs(),
                                  .clip_norm = job_.optimizers.clip_norm,
                                  .slices = job_.trainer.slices,
                                  .async = job_.async,
                                  .rank = launched_ ? launched_->node.rank : 0,
                                  .rates = rates_for(job_.tables, specs())},
                    *transport, WorkerDriver::Hooks{options_.poll, [this](Heartbeat& report) {
                                                      amend_report(report);
                                                    }});
  }
  if (claim_) claim_->keep();
  model_.values.clear();
  order_ = setup().job.trainer.order(setup().rows);
}

Dataset ScriptJob::other_data(const std::vector<std::string>& patterns, bool labels) const {
  if (setup().data.empty())
    throw InputError("the job trains on the script's own data, so it cannot read files");
  if (patterns.empty()) {
    if (setup().valid_data.empty())
      throw InputError("the job has no data.valid; name the files to read");
    return Dataset(setup().valid_data);
  }
  const Schema schema = training_data().schema();
  const ScratchFolder scratch;  // The cache stays mapped after the folder has gone.
  ThreadPool pool(job_.script_threads);
  CacheRequest request{job_.data, {expand_patterns(patterns)}, scratch.path(), &schema, labels};
  request.progress = [&](uint64_t, uint64_t) { options_.poll(); };
  return Dataset(build_cache(request, pool));
}

ScriptJob::Work ScriptJob::present_work() {
  const Client& client = driver_->client();
  return {driver_->worker().plan().generation, client.step(), client.task(), client.slices()};
}

std::optional<ScriptJob::Slice> ScriptJob::next() {
  if (std::exchange(in_slice_, false)) gradient_.end_slice(totals_);
  while (goes_on()) {
    if (!driver_->run_until([] { return true; })) continue;
    if (!is_current()) {
      begin_work();
      continue;
    }
    if (next_slice_ == work_->slices.end) {
      push_work();
      continue;
    }
    const uint64_t step = work_->step;
    const size_t index = next_slice_++;
    const Range part = even_part(order_->batch_rows(step), job_.trainer.slices, index);
    gradient_.begin_slice(index);
    totals_ = {.samples = part.size()};
    if (part.size() == 0) {
      gradient_.end_slice(totals_);
      continue;
    }
    timer().enter(Usage::kData, step);
    rows_.resize(part.size());
    order_->rows_of(step, part.first, part.size(), rows_.data());
    in_slice_ = true;
    const auto words = RandomStream(job_.seed, "script").draw(step, index);
    return Slice{step, index, uint64_t{words[0] >> 1} << 32 | words[1], rows_};
  }
  return std::nullopt;
}

// Takes one action towards having slices and their parameters. Callers repeat it until `work_` is
// set.
void ScriptJob::begin_work() {
  work_.reset();
  if (driver_->next_work() == nullptr) return;
  Client& client = driver_->client();
  if (client.need() == Client::Need::kIds) {
    last_pull_ = Purpose::kTraining;
    timer().enter(Usage::kPull, client.step());
    client.give_ids(std::vector<Array<Id>>(specs().tables.size()), driver_->outbox());
    return;
  }
  if (last_pull_ != Purpose::kTraining) {
    client.pull_again();
    return;
  }
  std::copy_n(client.parameters().dense, dense_.size(), dense_.data());
  work_ = present_work();
  work_began_ = std::chrono::steady_clock::now();
  next_slice_ = work_->slices.first;
  gradient_.begin_step(work_->step, job_.trainer.slices);
}

void ScriptJob::push_work() {
  // After a change of plan, a server may not yet know that this step has begun.
  if (driver_->client().need() != Client::Need::kGradient) {
    pull(std::vector<Array<Id>>(specs().tables.size()), Purpose::kTrainingRows);
    return;
  }
  const std::chrono::duration<double, std::milli> time =
      std::chrono::steady_clock::now() - work_began_;
  driver_->worker().served(Client::Need::kGradient, time.count());
  driver_->push(gradient_.take_pushes());
  work_.reset();
}

// Pulls at whichever step the servers are. Returns false if the job is over.
bool ScriptJob::pull(const std::vector<Array<Id>>& ids, Purpose purpose) {
  last_pull_ = purpose;
  timer().enter(Usage::kPull);
  while (goes_on()) {
    const auto has_servers = [this] { return driver_->client().has_servers(); };
    if (!has_servers() && !driver_->run_until(has_servers)) continue;
    driver_->client().pull_again();
    if (driver_->pull(ids, purpose)) return true;
  }
  return false;
}

bool ScriptJob::read(std::span<const Lookup> lookups, bool training) {
  if (!driver_) return false;
  if (!in_slice_) throw Error("a table was read between two slices");
  const std::vector<Array<Id>> wanted = gradient_.lookups().ids_of(lookups);
  ++mailbox().progress_counter();
  if (!pull(wanted, training ? Purpose::kTrainingRows : Purpose::kScoringRows)) return false;
  gradient_.lookups().hand_out(lookups, driver_->client().parameters());
  timer().enter(Usage::kCompute);
  return true;
}

void ScriptJob::set_loss(double loss, double count) {
  totals_.loss = loss;
  totals_.count = count;
}

// Whether the job is still under way. The first call after the worker's dismissal ends the job, and
// throws unless that has gone well.
bool ScriptJob::goes_on() {
  if (!driver_ || !driver_->dismissal()) return driver_.has_value();
  const bool finished = driver_->dismissal()->finished;
  driver_.reset();
  if (own_run_) own_run_->close();
  if (!finished) throw JobStopped("the job has been stopped, or has failed; the launcher says why");
  return false;
}

void ScriptJob::amend_report(Heartbeat& report) {
  Progress& progress = report.progress;
  if (left_) {
    progress.activity = Activity::kLeft;
    progress.step = is_current() ? work_->step : 0;
  } else if (progress.activity == Activity::kComputing && is_scoring(last_pull_)) {
    // A script that evaluates within its loop is not lagging. It keeps its slices, and so its step.
    progress.activity = Activity::kAwaitingParams;
  }
  report.failure = failure_;
}

void ScriptJob::leave() {
  left_ = true;
  if (driver_) driver_->report();
}

void ScriptJob::finish(const std::optional<std::string>& failure) {
  if (failure) failure_ = {*failure};
  leave();
  const auto has_new_work = [&] { return !work_ && driver_->worker().pending_client() != nullptr; };
  // The pull that follows a push is what commits its step.
  while (goes_on()) {
    if (driver_->run_until(has_new_work)) begin_work();
  }
}

}  // namespace oarlock
