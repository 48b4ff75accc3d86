#include "launch/runtime/native_worker.h"

namespace oarlock {
namespace {

BackendOptions trainer_backend(const Setup& setup, uint32_t rank, const ParameterSpecs& specs,
                               const ScoredNodes& scored) {
  BackendOptions options = backend_options(setup, rank);
  options.in_shm = dense_in_shm(setup);
  options.counted_tables = counted_tables(setup.job.tables, specs);
  options.watched = scored.nodes;
  return options;
}

// In asynchronous mode a worker does not know its next slices, and a stream may lack their rows.
Trainer::LookAhead look_ahead_of(const Job& job, const Backend& backend) {
  using enum Trainer::LookAhead;
  if (job.async) return kNone;
  if (backend.has_device()) return job.follow || job.trainer.delay > 0 ? kNone : kFeedDevice;
  return job.spill.empty() ? kNone : kPrefetch;
}

}  // namespace

NativeWorker::NativeWorker(const Setup& setup, uint32_t rank, ThreadPool& pool, bool beside_server)
    : pool_(pool),
      program_(program_of(setup)),
      rows_(setup.job.trainer, program_, setup.data,
            setup.job.follow ? stream_folder(setup.run) : Path()),
      scored_(scored_nodes(setup.job, program_)),
      backend_(
          make_backend(trainer_backend(setup, rank, program_.specs(), scored_), program_, pool)),
      beside_server_(beside_server),
      // In asynchronous mode the worker has to see its gradient, and with a delay it holds one
      // back.
      resident_(beside_server && !setup.job.async && setup.job.trainer.delay == 0
                    ? backend_->keep_model(plane_count(setup.job.optimizers.dense))
                    : nullptr),
      trainer_(setup.job.trainer, program_, rows_, *backend_, pool,
               look_ahead_of(setup.job, *backend_), scored_),
      client_options_{.specs = program_.specs(),
                      .clip_norm = setup.job.optimizers.clip_norm,
                      .divisor = setup.divisor,
                      .dense_resident = resident_ != nullptr,
                      .slices = setup.job.trainer.slices,
                      .async = setup.job.async,
                      .rank = rank,
                      .rates = rates_for(setup.job.tables, program_.specs())} {}

void NativeWorker::run(WorkerDriver& driver, const std::function<void()>& deliver) {
  pool_.set_progress_counter(&driver.mailbox().progress_counter());
  PhaseTimer& timer = driver.timer();
  Outbox& outbox = driver.outbox();
  const auto milliseconds_of = [](const auto& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
        .count();
  };
  double time_ahead = 0;  // Spent on a gradient before the client needed it.
  while (Client* client = driver.next_work()) {
    const Client::Need need = client->need();
    timer.enter(need == Client::Need::kIds ? Usage::kData : Usage::kCompute, client->step());
    const double time = milliseconds_of([&] { trainer_.serve(*client, outbox, deliver); });
    if (need == Client::Need::kIds) {
      driver.worker().served(need, time);
      if (!outbox.empty()) timer.enter(Usage::kPull);
    } else if (!outbox.empty()) {
      driver.worker().served(need, time + std::exchange(time_ahead, 0));
      timer.push(outbox);
    }
    // A server in this process works on this thread, so nothing could overlap there.
    if (need != Client::Need::kIds || beside_server_ || !trainer_.has_due_gradient()) continue;
    timer.enter(Usage::kCompute, client->step());
    driver.exchange_during([&] { time_ahead = milliseconds_of([&] { trainer_.compute_due(); }); });
  }
}

}  // namespace oarlock
