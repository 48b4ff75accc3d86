#include "launch/runtime/nodes.h"

#include "launch/runtime/memory_limit.h"
#include "pserver/store/store_io.h"

namespace oarlock {
namespace {

Program program_of(const Setup& setup) {
  if (setup.lockstep()) return load_program(script_program_path(setup.run));
  return program_from_json(setup.program, setup_path(setup.run).string());
}

// Shared memory mostly has small pages, and a new segment is dear. So the dense values go there
// only if the peers are sure to be near, and to give them back before each write.
bool dense_in_shm(const Setup& setup) {
  return setup.job.shared_memory && setup.sharers == 0 && setup.own_process && !setup.job.async &&
         setup.command.empty() && !setup.job.narrow_wire;
}

BackendOptions trainer_backend(const Setup& setup, uint32_t rank) {
  BackendOptions options = backend_options(setup, rank);
  options.in_shm = dense_in_shm(setup);
  return options;
}

ServerOptions server_options(const Setup& setup, const Identity& self, ResidentDense* resident,
                             PhaseTimer& timer) {
  const Program program = program_of(setup);
  const bool scripts = setup.lockstep();
  const Optimizers optimizers = scripts ? optimizers_of(program.optimizer()) : setup.job.optimizers;
  return {
      .self = self,
      .store = {program.specs(), spanning_run(optimizers.dense, setup.steps),
                spanning_run(optimizers.table, setup.steps), 0, 1,
                bounds_for(setup.job.tables, program.specs()), setup.prior, setup.job.narrow_wire,
                dense_in_shm(setup)},
      .shard = {.slices = setup.job.trainer.slices,
                .clip_norm = optimizers.clip_norm,
                .divisor = setup.divisor,
                .steps = scripts ? UINT64_MAX : setup.steps,
                .save_periods = save_periods(setup),
                .lockstep_workers = scripts ? setup.workers : 0,
                .applying =
                    [&timer, async = setup.job.async](uint64_t step, bool done) {
                      if (!done) return timer.enter(Usage::kCompute, step);
                      // It goes on to acknowledge the slice, or to read the next step's parameters.
                      async ? timer.enter(Usage::kPush) : timer.enter(Usage::kPull, step + 1);
                    }},
      .async = setup.job.async,
      .resident = resident,
      .has_start = setup.has_start,
      .memory_limit = [given = setup.job.server_memory, sharers = setup.sharers](size_t servers) {
        return given > 0 ? given : default_memory_limit(sharers > 0 ? sharers : servers);
      }};
}

TrainerOptions trainer_options(const Job& job, const ParameterSpecs& specs) {
  TrainerOptions options = job.trainer;
  options.counted_tables = counted_tables(job.tables, specs);
  return options;
}

}  // namespace

ServerNode::ServerNode(const Setup& setup, const Identity& self, ThreadPool& pool, Mailbox& mailbox,
                       ResidentDense* resident)
    : mailbox_(mailbox),
      disk_(setup.run, mailbox),
      server_(server_options(setup, self, resident, mailbox.timer()), disk_, pool) {}

void ServerNode::process_pending(Outbox& outbox, uint64_t dropped_by_transport) {
  const auto report = [&] {
    Heartbeat heartbeat = server_.report();
    heartbeat.progress.dropped_messages += dropped_by_transport;
    const uint64_t samples = heartbeat.progress.samples;
    if (samples > samples_) mailbox_.timer().count_samples(samples - samples_);
    samples_ = samples;
    mailbox_.report(std::move(heartbeat));
  };
  if (server_.must_load()) {
    report();
    mailbox_.timer().enter(Usage::kData);
    server_.load();
    samples_ = server_.report().progress.samples;
  }
  server_.tick(steady_now(), outbox);
  if (Shard* shard = server_.shard_with_command()) {
    const size_t first = outbox.size();
    report();
    mailbox_.timer().enter(Usage::kData);
    obey(*shard, outbox);
    samples_ = server_.report().progress.samples;
    server_.add_token(outbox, first);
  }
  report();
}

void ServerNode::obey(Shard& shard, Outbox& outbox) {
  const Command command = *shard.due_command();
  Store& store = *server_.store();
  Heartbeat busy = server_.report();
  busy.progress.activity =
      command.kind == Command::Kind::kSave ? Activity::kSaving : Activity::kRestoring;
  mailbox_.report(std::move(busy));
  const Poll count_progress = [&] { ++mailbox_.progress_counter(); };
  FileSum sum;
  if (command.kind == Command::Kind::kAssign) {
    const SafetensorsReader file(command.path);
    for (const auto& [tensor, name] : file.metadata()) store.assign(name, file.floats(tensor));
  } else if (command.kind == Command::Kind::kSave) {
    sum = save_store(store, command.path, count_progress);
  } else if (command.kind != Command::Kind::kWait) {
    const Checkpoint checkpoint(command.path);
    const bool with_state = command.kind == Command::Kind::kRestore;
    store = store.fresh();
    restore_store(store, checkpoint, with_state, count_progress);
    shard.restored(with_state ? checkpoint.manifest().step : 0,
                   with_state ? checkpoint.manifest().samples : 0);
  }
  shard.obeyed({.bytes = sum.bytes, .checksum = sum.checksum}, outbox);
}

WorkerNode::WorkerNode(const Setup& setup, uint32_t rank, ThreadPool& pool, Mailbox& mailbox,
                       bool local)
    : mailbox_(mailbox),
      program_(program_of(setup)),
      data_(setup.data, setup.job.trainer.shuffle_buffer),
      backend_(make_backend(trainer_backend(setup, rank), program_, pool)),
      // In asynchronous mode the worker has to see its gradient.
      resident_(local && !setup.job.async
                    ? backend_->keep_dense(plane_count(setup.job.optimizers.dense))
                    : nullptr),
      trainer_(trainer_options(setup.job, program_.specs()), program_, data_, *backend_, pool),
      worker_({.specs = program_.specs(),
               .clip_norm = setup.job.optimizers.clip_norm,
               .divisor = setup.divisor,
               .dense_resident = resident_ != nullptr,
               .slices = setup.job.trainer.slices,
               .async = setup.job.async,
               .rank = rank}) {
  pool.set_progress_counter(&mailbox.progress_counter());
}

bool WorkerNode::work(Outbox& outbox, const std::function<void()>& deliver) {
  const Progress progress = worker_.progress();
  mailbox_.report({.progress = progress});
  PhaseTimer& timer = mailbox_.timer();
  Client* client = worker_.pending_client();
  if (client == nullptr) {
    timer.await(progress);
    return false;
  }
  const Client::Need need = client->need();
  timer.enter(need == Client::Need::kIds ? Usage::kData : Usage::kCompute, client->step());
  const auto start = std::chrono::steady_clock::now();
  trainer_.serve(*client, outbox, deliver);
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  worker_.served(need, time.count());
  if (need == Client::Need::kGradient) {
    timer.push(outbox);
  } else if (!outbox.empty()) {
    timer.enter(Usage::kPull);
  }
  return true;
}

}  // namespace oarlock
