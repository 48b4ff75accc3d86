#include "launch/api/session.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <deque>
#include <numeric>
#include <tuple>
#include <utility>

#include "common/core/limits.h"
#include "common/core/slices.h"
#include "common/core/text.h"
#include "common/core/vector_math.h"
#include "common/formats/checkpoint_folder.h"
#include "launch/api/launched_run.h"
#include "launch/api/metric_log.h"
#include "launch/api/parameter_names.h"
#include "launch/api/save_folder.h"
#include "launch/api/service.h"
#include "launch/api/start.h"
#include "launch/run/prepare.h"
#include "launch/runtime/note_client.h"
#include "worker/backend/feeds.h"
#include "worker/graph/checks.h"
#include "worker/graph/graph_runner.h"
#include "worker/graph/slicing.h"

namespace oarlock {
namespace {

size_t thread_count(const SessionOptions& options, const std::optional<Setup>& setup) {
  if (options.threads > limits::kThreads || options.slices > limits::kBatch) {
    throw InputError("the limits are {} threads and {} slices", limits::kThreads, limits::kBatch);
  }
  if (options.threads > 0) return options.threads;
  return setup ? setup->worker_threads : available_cores();
}

BackendOptions backend_options_of(const SessionOptions& options,
                                  const std::optional<ChildOptions>& launched,
                                  const std::optional<Setup>& setup) {
  BackendOptions result = setup ? backend_options(*setup, launched->node.rank) : BackendOptions();
  result.device = DeviceChoice::parse(options.device);
  const auto* name = std::find(kPrecisionNames.begin(), kPrecisionNames.end(), options.precision);
  if (name == kPrecisionNames.end()) {
    throw InputError("the precision is one of {}, not {}", fmt::join(kPrecisionNames, ", "),
                     quote(options.precision));
  }
  result.precision = static_cast<Precision>(name - kPrecisionNames.begin());
  return result;
}

// Labels outside [0, 1] would give a loss without a floor, and nothing would say so.
void check_logistic_labels(const Program& program, const Feed& feed) {
  for (const Node& node : program.nodes()) {
    if (node.op == nullptr || node.op->name != "logistic_loss") continue;
    const Node& labels = program.nodes()[node.inputs[1]];
    if (labels.kind != Node::Kind::kInput) continue;
    const InputData& data = feed.inputs[labels.index];
    const auto bad = std::find_if(data.values.begin(), data.values.end(),
                                  [](float y) { return y < 0 || y > 1; });
    if (bad == data.values.end()) continue;
    const size_t item = (bad - data.values.begin()) / labels.type.width();
    throw InputError("input {}: row {}: a label for logistic_loss must be in [0, 1], not {}",
                     quote(program.inputs()[labels.index].name),
                     data.sample_of(labels.type.rows->depth, item), *bad);
  }
}

template <typename Spec>
size_t find_named(const std::vector<Spec>& specs, const std::string& name) {
  const auto named = [&](const Spec& spec) { return spec.name == name; };
  return std::find_if(specs.begin(), specs.end(), named) - specs.begin();
}

template <typename Spec>
size_t require_named(const std::vector<Spec>& specs, const std::string& name, const char* kind) {
  const size_t index = find_named(specs, name);
  if (index < specs.size()) return index;
  std::vector<std::string> names;
  names.reserve(specs.size());
  for (const Spec& spec : specs) names.push_back(spec.name);
  const std::string near = suggestion(name, names);
  names.resize(std::min<size_t>(names.size(), 8));
  throw InputError("the program has no {} {}{}", kind, quote(name),
                   near.empty() ? fmt::format("; it has [{}]", fmt::join(names, ", ")) : near);
}

// Throws InputError unless `saved` has each of the wanted parameters, in its shape.
template <typename Spec, typename ShapeOf>
void require_all(const std::vector<Spec>& wanted, const std::vector<Spec>& saved, const Path& path,
                 const std::set<std::string>& skipped, const ShapeOf& shape_of) {
  for (const Spec& spec : wanted) {
    if (skipped.contains(spec.name)) continue;
    const size_t i = find_named(saved, spec.name);
    if (i == saved.size())
      throw InputError("{} has no parameter {}; to leave it out, list it in skip", path.string(),
                       quote(spec.name));
    if (shape_of(saved[i]) == shape_of(spec)) continue;
    throw InputError(
        "parameter {} is {} in {}, and {} in this program; to leave it out, list it in skip",
        quote(spec.name), to_string(shape_of(saved[i])), path.string(), to_string(shape_of(spec)));
  }
}

// A table's part of a push, divided by `count`.
Session::Gradient table_gradient(const TableSpec& table, const SparseRows& rows, float count) {
  std::vector<size_t> order(rows.ids.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return rows.ids[i]; });
  const Shape shape{table.rows > 0 ? table.rows : order.size(), table.dim};
  if (element_count(shape) > limits::kDenseParameters)
    throw InputError("{} is {}, too large for one array", quote(table.name), to_string(shape));
  Session::Gradient gradient{{shape, std::vector<float>(element_count(shape))}};
  if (table.rows == 0) gradient.ids.emplace();
  for (size_t i = 0; i < order.size(); ++i) {
    const Id id = rows.ids[order[i]];
    if (gradient.ids) gradient.ids->push_back(id);
    const size_t row = gradient.ids ? i : id;
    for (size_t k = 0; k < table.dim && row < shape[0]; ++k)
      gradient.tensor.values[row * table.dim + k] = rows.values[order[i] * table.dim + k] / count;
  }
  return gradient;
}

}  // namespace

// The state of a Session, which owns it. It computes this worker's slices, and leaves the
// parameters to a ParameterService.
class Session::Impl {
 public:
  Impl(Program given, SessionOptions options)
      : program(std::move(given)),
        options_(std::move(options)),
        launched_(launched_as()),
        setup_(launched_ ? std::optional(setup_for(*launched_)) : std::nullopt),
        clip_norm_(optimizers_of(program.optimizer()).clip_norm),
        pool_(thread_count(options_, setup_)),
        backend_(make_backend(backend_options_of(options_, launched_, setup_), program, pool_)) {
    if (!launched_ || options_.local || program.optimizer().empty() || !claim_rank(*launched_)) {
      service = make_local_service(program, backend_.get(), pool_);
      open_logs();
      return;
    }
    served.emplace(*setup_, program, launched_->node.rank == 0);
    rates = served->first_rates();
    service = make_cluster_service(program, *setup_, *launched_, pool_, [this] { poll(); });
    served->begin();
    step = served->first_step();
    samples = served->first_samples();
    prior = newest_manifest(setup_->run).value_or(Manifest()).prior;
    sources = {CheckpointFolder(setup_->run).path()};
    if (launched_->node.rank == 0) open_logs();
  }

  Result run(const Inputs& inputs, std::span<const size_t> fetch, bool training) {
    if (training && (!program.loss() || program.optimizer().empty())) {
      throw InputError("the program has nothing to train; call minimize first");
    }
    const Feed whole = make_feed(inputs, fetch, training);
    if (training && whole.samples == 0)
      throw InputError("a batch to train on needs at least one row");
    if (training) require_place_in_run();
    const uint64_t batch = training && served ? hash_of(whole) : 0;
    if (training) check_ties(program, program.needed_by(std::vector{*program.loss()}), whole);
    if (const Call* past = training ? pass_over(Call::Kind::kTrain, batch) : nullptr)
      return repeat(*past, inputs, fetch);
    require_present_model();
    return carry_out(whole, fetch, training, batch);
  }

  // The whole batch's push, whatever this worker's share of it would be.
  Push whole_gradient(const Inputs& inputs) {
    if (!program.loss()) throw InputError("the program has no loss; call minimize first");
    const Feed whole = make_feed(inputs, {}, true);
    if (whole.samples == 0) throw InputError("a gradient needs at least one row");
    check_ties(program, program.needed_by(std::vector{*program.loss()}), whole);
    require_present_model();
    // A back end that keeps the model keeps its gradient too.
    if (!served && backend_->has_device() && !gradient_backend_)
      gradient_backend_ =
          make_backend(backend_options_of(options_, launched_, setup_), program, pool_);
    Backend& backend = gradient_backend_ ? *gradient_backend_ : *backend_;
    const size_t slices = slices_of(whole);
    const SharedInput input = backend.prepare(cut(whole, slices, {0, slices}), pool_);
    const std::vector<Array<Id>> ids = backend.ids(input);
    ParameterView view = service->read(ids, Purpose::kTraining);
    if (gradient_backend_) view.dense = service->dense();
    backend.load(view, ids);
    return backend.gradient({step, slices, {0, slices}, input}).at(0);
  }

  // `what` tells this change from any other of the same parameters.
  void change_rates(const Patterns& patterns, const std::string& what,
                    const std::function<void(Rate&)>& change) {
    if (program.optimizer().empty())
      throw InputError("the program has no optimizer, and so no rates; call minimize first");
    const std::set<std::string> names = names_that_fit(patterns, parameter_names(program.specs()));
    const auto changed = [&](Rates all) {
      for (const std::string& name : names) change(all[name]);
      std::erase_if(all, [](const auto& entry) { return entry.second == Rate(); });
      return all;
    };
    const uint64_t subject = hash_text(fmt::format("{} {}", what, fmt::join(names, " ")));
    repeated_rates_ = changed(repeated_rates_);
    if (pass_over(Call::Kind::kRates, subject) != nullptr) return;
    if (Rates now = changed(rates); now != rates) {
      service->set_rates(now);
      rates = std::move(now);
    }
    record(Call::Kind::kRates, subject);
  }

  // The rates as the script expects them.
  const Rates& present_rates() { return is_behind() ? repeated_rates_ : rates; }

  void log(const MetricLog::Values& metrics) {
    if (is_behind() || (served && launched_->node.rank > 0)) return;
    for (MetricLog& each : logs_) each.add(step, metrics);
    if (!logs_.empty()) return;
    std::string text;
    for (const auto& [name, value] : metrics) text += fmt::format(", {} {:.5g}", name, value);
    fmt::print(stderr, "step {}{}\n", step, text);
  }

  // The call's record, if the run's checkpoint holds what it would do.
  const Call* pass_over(Call::Kind kind, uint64_t subject) {
    if (!served) return nullptr;
    const Call* past = served->resumption().pass_over(kind, subject);
    repeating_ |= past != nullptr && kind == Call::Kind::kTrain;
    if (past != nullptr && repeating_)
      std::tie(step, samples) = std::tie(past->step, past->samples);
    return past;
  }

  void record(Call::Kind kind, uint64_t subject) {
    if (served) served->record({kind, subject, step, samples});
  }

  void require_present_model() {
    if (served) served->resumption().require_present_model();
  }

  Program program;
  uint64_t step = 0;
  uint64_t samples = 0;
  PriorSteps prior;
  Rates rates;                // Those that the service has.
  std::vector<Path> sources;  // The files that the model came from.
  bool polling = false;       // The poll must not come back into the session.

 private:
  bool is_behind() { return served && served->resumption().is_behind(); }

  void open_logs() {
    const Path& folder = options_.log_dir;
    if (served) logs_.emplace_back(setup_->run, setup_->job.monitor.tensorboard);
    if (folder.empty() || (served && is_same_file(folder, setup_->run))) return;
    refuse_unknown_url(folder);
    if (path_exists(setup_path(folder)))
      throw InputError("log_dir {} is a run folder; log somewhere else", folder.string());
    logs_.emplace_back(folder, true);
  }

  size_t slices_of(const Feed& whole) const {
    return options_.slices > 0 ? options_.slices : default_slices(whole.samples);
  }

  // Valid until the next call.
  std::vector<Feed> cut(const Feed& whole, size_t slices, const Range& share) {
    std::vector<Feed> feeds;
    const Slicing slicing(program);
    cutters_.resize(share.size());
    for (size_t i = 0; i < share.size(); ++i) {
      feeds.push_back(cutters_[i].cut(whole, program.inputs(),
                                      slicing.slice(whole.samples, slices, share.first + i)));
    }
    return feeds;
  }

  void require_place_in_run() const {
    if (!launched_ || served || options_.local) return;
    refuse_launch(
        "the run's servers hold another model, so this Executor's training would not be "
        "saved; to change the rate use set_lr, and for a model of the worker's own pass "
        "local=True");
  }

  Result repeat(const Call& past, const Inputs& inputs, std::span<const size_t> fetch) {
    if (!fetch.empty()) served->resumption().refuse_read(step - 1);
    if (past.kind == Call::Kind::kNotFinite) throw not_finite();
    if (past.loss) return {*past.loss};
    // The worker was killed in this step. The loss after it is the nearest that can be had.
    const std::array terms{*program.loss()};
    const std::vector<float> values =
        carry_out(make_feed(inputs, terms, false), terms, false, 0).fetched[0].values;
    return {std::reduce(values.begin(), values.end(), 0.0) /
            static_cast<double>(std::max<size_t>(1, values.size()))};
  }

  NotFinite not_finite() const {
    return NotFinite("the loss or its gradient is not finite in step {}, which was not applied",
                     step + 1);
  }

  Result carry_out(const Feed& whole, std::span<const size_t> fetch, bool training,
                   uint64_t batch) {
    const size_t slices = slices_of(whole);
    const Range share = training ? service->share(slices) : Range();
    if (training) warn_of_idle_workers(slices);

    // Fetches come from a pass of their own over the whole batch, so that every worker has them.
    std::vector<Feed> feeds = cut(whole, slices, share);
    if (!fetch.empty()) feeds.push_back(whole);
    const SharedInput input = backend_->prepare(feeds, pool_);
    const std::vector<Array<Id>> ids = backend_->ids(input);
    backend_->load(service->read(ids, training ? Purpose::kTraining : Purpose::kScoring), ids);

    Result result;
    if (!fetch.empty()) result.fetched = backend_->compute(input, fetch, training, step);
    if (!training) return result;

    if (!std::exchange(has_trained_, true)) {
      for (MetricLog& each : logs_) each.go_on_from(step);
    }
    last_poll_ = steady_now();
    StepWork work{step, slices, share, input};
    // A poll may have to wait for Python's lock, so only long steps make one.
    work.poll = [this] {
      if (steady_now() - last_poll_ >= Millis(100)) poll();
    };
    std::vector<Push> pushes = backend_->gradient(work);
    if (served) served->record({Call::Kind::kTrain, batch, step + 1, samples + whole.samples});
    const CommitDecision decision =
        service->train(std::move(pushes), {step, slices, batch, clip_norm_});
    if (served) served->record(decision);
    service->require_running();
    if (!decision.apply) throw not_finite();
    ++step;
    samples += whole.samples;
    result.loss = decision.loss;
    return result;
  }

  void poll() {
    if (!options_.poll) return;
    const auto end = [](bool* flag) { *flag = false; };
    const std::unique_ptr<bool, decltype(end)> during(&(polling = true), end);
    options_.poll();
    last_poll_ = steady_now();
  }

  Feed make_feed(const Inputs& inputs, std::span<const size_t> fetch, bool training) const {
    Feed feed{.inputs = std::vector<InputData>(program.inputs().size())};
    std::array<const std::string*, 2> firsts{};  // Of the samples' inputs, and of the shared ones.
    for (const auto& [name, data] : inputs) {
      const size_t i = require_named(program.inputs(), name, "input");
      const size_t count = check_input(program.inputs()[i], data);
      const bool shared = program.inputs()[i].type.shared;
      size_t& rows = shared ? feed.shared_rows : feed.samples;
      const std::string*& first = firsts[shared ? 1 : 0];
      if (first != nullptr && count != rows) {
        throw InputError("input {} has {} rows, but input {} has {}", quote(name), count,
                         quote(*first), rows);
      }
      first = &name;
      rows = count;
      feed.inputs[i] = data;
    }
    std::vector<size_t> targets(fetch.begin(), fetch.end());
    for (const size_t node : targets) {
      if (node >= program.nodes().size() ||
          program.nodes()[node].type.kind != ValueType::Kind::kFloats) {
        throw InputError("only the program's values of floats can be fetched, not ids or tables");
      }
    }
    if (training) targets.push_back(*program.loss());
    for (const std::string& name : program.inputs_of(targets)) {
      if (!inputs.contains(name))
        throw InputError("input {} is needed, and was not fed", quote(name));
    }
    check_logistic_labels(program, feed);
    return feed;
  }

  void warn_of_idle_workers(size_t slices) {
    if (!served || std::exchange(warned_, true) || launched_->node.rank != slices) return;
    fmt::print(stderr,
               "warning: the Executor's slices is {}, so {} of the {} workers will stand by; raise "
               "it to use them all\n",
               slices, setup_->workers - slices, setup_->workers);
  }

  SessionOptions options_;
  std::optional<ChildOptions> launched_;
  std::optional<Setup> setup_;
  bool repeating_ = false;  // A step has been passed over, so `step` follows the record.
  Rates repeated_rates_;    // What the script's own calls have made of them, passed over or not.
  std::deque<MetricLog> logs_;
  bool has_trained_ = false;
  bool warned_ = false;
  Millis last_poll_{0};
  double clip_norm_;
  ThreadPool pool_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Backend> gradient_backend_;
  std::vector<FeedSlice> cutters_;

 public:
  std::optional<LaunchedRun> served;          // If its parameters are on a launched job's servers.
  std::unique_ptr<ParameterService> service;  // Last, because it uses the pool.
};

Session::Session(const Program& program, SessionOptions options)
    : impl_(std::make_unique<Impl>(program, std::move(options))) {}
Session::~Session() = default;

Session::Impl& Session::impl() const {
  if (impl_->polling) {
    throw Error("a step is under way; in a signal handler, set a flag for the loop to act on");
  }
  return *impl_;
}

uint64_t Session::step() const {
  if (impl_->served) impl_->served->resumption().step_was_read(false);
  return impl_->step;
}

uint64_t Session::resume() {
  if (impl().served) impl().served->resumption().step_was_read(true);
  return impl().step;
}

Session::Result Session::run(const Inputs& inputs, std::span<const size_t> fetch, bool training) {
  return impl().run(inputs, fetch, training);
}

void Session::adopt(const Program& program) {
  const Program& ours = impl().program;
  if (program.specs().dense.size() != ours.specs().dense.size() ||
      program.specs().tables.size() != ours.specs().tables.size() ||
      program.nodes().size() < ours.nodes().size() || program.loss() != ours.loss() ||
      program.optimizer() != ours.optimizer()) {
    throw InputError(
        "the program's parameters, loss or optimizer have changed since this was made; finish the "
        "program first");
  }
  if (program.nodes().size() == ours.nodes().size() && program.output() == ours.output()) return;
  impl().program = program;
}

std::vector<std::pair<std::string, Shape>> Session::parameters() const {
  const ParameterSpecs& specs = impl().program.specs();
  std::vector<std::pair<std::string, Shape>> all;
  for (const Node& node : impl().program.nodes()) {
    if (node.kind == Node::Kind::kParameter)
      all.emplace_back(specs.dense[node.index].name, node.type.shape);
    if (node.kind == Node::Kind::kTable && node.type.table_rows > 0) {
      all.emplace_back(specs.tables[node.index].name,
                       Shape{node.type.table_rows, node.type.width()});
    }
  }
  return all;
}

namespace {

Shape shape_of(const Session& session, const std::string& name) {
  std::vector<DenseSpec> specs;
  for (const auto& [known, shape] : session.parameters()) specs.push_back({known, shape});
  Shape shape = specs[require_named(specs, name, "parameter")].shape;
  if (element_count(shape) > limits::kDenseParameters) {
    throw InputError("{} is {}, too large for one array; read some of its rows", quote(name),
                     to_string(shape));
  }
  return shape;
}

}  // namespace

Tensor Session::get(const std::string& name) {
  const ParameterSpecs& specs = impl().program.specs();
  const Shape shape = shape_of(*this, name);
  impl().require_present_model();
  if (impl().served) impl().served->parameter_was_read(name);
  const size_t index = find_named(specs.dense, name);
  if (index == specs.dense.size()) {
    std::vector<Id> ids(shape[0]);
    std::iota(ids.begin(), ids.end(), 0);
    return rows(name, ids);
  }
  const float* values = impl().service->dense() + Layout(specs.dense).offset(index);
  return {shape, {values, values + element_count(shape)}};
}

void Session::set(const std::string& name, std::span<const float> values) {
  const Shape shape = shape_of(*this, name);
  if (values.size() != element_count(shape)) {
    throw InputError("parameter {} is {}, and cannot take {} values", quote(name), to_string(shape),
                     values.size());
  }
  if (!all_finite(values))
    throw InputError("the values for parameter {} are not all finite", quote(name));
  if (impl().pass_over(Call::Kind::kSet, hash_text(name)) != nullptr) return;
  if (!impl().served || !impl().served->keeps_warm_start(name))
    impl().service->assign(std::array{Assignment{name, values}});
  impl().record(Call::Kind::kSet, hash_text(name));
}

Tensor Session::rows(const std::string& table, std::span<const Id> ids) {
  const std::vector<TableSpec>& tables = impl().program.specs().tables;
  const size_t t = require_named(tables, table, "table");
  check_input({table, {InputKind::kInteger, tables[t].rows}}, {.ids = ids});
  impl().require_present_model();
  const auto by_key = [](Id a, Id b) { return key_of(a) < key_of(b); };
  std::vector<Id> distinct(ids.begin(), ids.end());
  std::sort(distinct.begin(), distinct.end(), by_key);
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  std::vector<Array<Id>> wanted(tables.size());
  wanted[t] = Array<Id>(std::move(distinct));

  const float* found = impl().service->read(wanted, Purpose::kScoring).tables[t];
  const size_t dim = tables[t].dim;
  Tensor tensor{{ids.size(), dim}, std::vector<float>(ids.size() * dim)};
  for (size_t i = 0; i < ids.size(); ++i) {
    const size_t row =
        std::lower_bound(wanted[t].begin(), wanted[t].end(), ids[i], by_key) - wanted[t].begin();
    std::copy_n(found + row * dim, dim, &tensor.values[i * dim]);
  }
  return tensor;
}

std::map<std::string, Session::Gradient> Session::gradients(const Inputs& inputs,
                                                            const Patterns& names) {
  const ParameterSpecs& specs = impl().program.specs();
  const std::set<std::string> wanted = names_that_fit(names, parameter_names(specs));
  const Push push = impl().whole_gradient(inputs);
  const auto count = static_cast<float>(push.totals.count > 0 ? push.totals.count : 1);
  const Layout layout(specs.dense);
  std::map<std::string, Gradient> all;
  for (size_t p = 0; p < specs.dense.size(); ++p) {
    const DenseSpec& spec = specs.dense[p];
    if (!wanted.contains(spec.name) || spec.assigned) continue;
    Tensor& tensor = all[spec.name].tensor = {spec.shape};
    for (const float sum : push.dense.slice(layout.offset(p), element_count(spec.shape)))
      tensor.values.push_back(sum / count);
  }
  for (size_t t = 0; t < specs.tables.size(); ++t) {
    const TableSpec& spec = specs.tables[t];
    if (wanted.contains(spec.name)) all[spec.name] = table_gradient(spec, push.tables[t], count);
  }
  return all;
}

void Session::set_lr(double lr, const Patterns& names) {
  if (!(lr >= 0 && lr <= kLargest))
    throw InputError("a rate must be from 0 to {}, not {}", kLargest, lr);
  impl().change_rates(names, fmt::format("lr {}", lr), [&](Rate& rate) { rate.lr = lr; });
}

void Session::freeze(const Patterns& names) {
  impl().change_rates(names, "freeze", [](Rate& rate) { rate.frozen = true; });
}

void Session::unfreeze(const Patterns& names) {
  impl().change_rates(names, "unfreeze", [](Rate& rate) { rate.frozen = false; });
}

std::map<std::string, double> Session::learning_rates() const {
  const Program& program = impl().program;
  if (program.optimizer().empty()) return {};
  const Optimizers usual = optimizers_of(program.optimizer());
  const Rates& rates = impl().present_rates();
  std::map<std::string, double> all;
  for (const DenseSpec& spec : program.specs().dense) {
    if (!spec.assigned) all[spec.name] = rate_of(rates, spec.name).lr.value_or(usual.dense.lr);
  }
  for (const TableSpec& spec : program.specs().tables)
    all[spec.name] = rate_of(rates, spec.name).lr.value_or(usual.table.lr);
  return all;
}

std::vector<std::string> Session::frozen() const {
  std::vector<std::string> names = parameter_names(impl().program.specs());
  const Rates& rates = impl().present_rates();
  std::erase_if(names, [&](const std::string& name) { return !rate_of(rates, name).frozen; });
  return names;
}

void Session::log(const std::map<std::string, double>& metrics) {
  if (metrics.empty() || metrics.contains("")) throw InputError("log takes metrics with names");
  for (const auto& metric : metrics) require_utf8(metric.first, "a metric's name");
  impl().log(metrics);
}

void Session::save(const std::filesystem::path& folder) {
  if (path_exists(setup_path(folder)) || path_exists(part_path(folder, 0))) {
    throw InputError("{} is a run folder or one of its checkpoints; save somewhere else",
                     folder.string());
  }
  refuse_unknown_url(folder);
  if (impl().pass_over(Call::Kind::kSave, subject_of(folder)) != nullptr) return;
  keep_private(folder, impl().sources);
  impl().service->save(folder,
                       {.step = impl().step,
                        .samples = impl().samples,
                        .program = program_to_json(impl().program),
                        .prior = impl().prior},
                       {});
  impl().record(Call::Kind::kSave, subject_of(folder));
}

void Session::load(const std::filesystem::path& path, bool with_state, bool last,
                   const Patterns& skip) {
  if (with_state && !skip.empty())
    throw InputError(
        "the optimizer's state is of a whole model, so a load with skip cannot take it");
  if (impl().pass_over(Call::Kind::kLoad, subject_of(path)) != nullptr) return;
  if (impl().served) impl().served->require_no_second_warm_start(path);
  const SavedModel model(path, {}, last ? Pick::kLast : Pick::kBest);
  require_live_parameters(impl().program, model.program, path.string());
  const ParameterSpecs& ours = impl().program.specs();
  const ParameterSpecs& saved = model.program.specs();
  std::vector<std::string> known = parameter_names(ours);
  std::ranges::copy(parameter_names(saved), std::back_inserter(known));
  const std::set<std::string> skipped =
      skip.empty() ? std::set<std::string>() : names_that_fit(skip, known);
  require_all(ours.dense, saved.dense, path, skipped,
              [](const DenseSpec& spec) { return spec.shape; });
  require_all(ours.tables, saved.tables, path, skipped, [](const TableSpec& spec) {
    return Shape{spec.rows, spec.dim};
  });
  with_state &= !impl().program.optimizer().empty();
  if (with_state) {
    const Optimizers theirs = optimizers_of(model.checkpoint.manifest(), model.program);
    const Optimizers mine = optimizers_of(impl().program.optimizer());
    if ((!ours.dense.empty() && !same_state(theirs.dense, mine.dense)) ||
        (!ours.tables.empty() && !same_state(theirs.table, mine.table))) {
      throw InputError("{} has another optimizer's state; load it without its state",
                       path.string());
    }
  }
  impl().service->load(model.checkpoint, with_state, skipped);
  if (with_state) impl().rates = merged(impl().rates, model.checkpoint.rates());
  impl().step = with_state ? model.checkpoint.manifest().step : 0;
  impl().samples = with_state ? model.checkpoint.manifest().samples : 0;
  impl().prior = with_state ? model.checkpoint.manifest().prior : PriorSteps();
  if (skipped.empty()) impl().sources.clear();
  impl().sources.push_back(absolute_path(part_path(model.checkpoint.folder(), 0)));
  if (impl().served) impl().served->record_prior(impl().prior);
  impl().record(Call::Kind::kLoad, subject_of(path));
}

}  // namespace oarlock
