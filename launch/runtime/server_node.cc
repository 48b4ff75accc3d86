#include "launch/runtime/server_node.h"

#include "launch/runtime/memory_limit.h"
#include "pserver/store/store_io.h"
#include "worker/backend/table_groups.h"

namespace oarlock {
namespace {

std::shared_ptr<DeviceTables> own_device_tables(const Setup& setup, uint32_t rank) {
  BackendOptions options = backend_options(setup, rank);
  options.device = setup.job.server_device;
  if (setup.sharers == 0) options.workers = std::max<size_t>(setup.servers * setup.replicas, 1);
  return make_device_tables(options);
}

StoreDevices devices_of(ResidentModel* resident, DeviceTables* own) {
  return {resident, own == nullptr && resident != nullptr ? &resident->tables() : own};
}

ServerOptions server_options(const Setup& setup, const Identity& self, const StoreDevices& devices,
                             PhaseTimer& timer) {
  const Program program = program_of(setup);
  const bool lockstep = setup.lockstep();
  const Optimizers optimizers =
      lockstep ? optimizers_of(program.optimizer()) : setup.job.optimizers;
  return {
      .self = self,
      .store = {.specs = program.specs(),
                .dense_optimizer = spanning_run(optimizers.dense, setup.steps),
                .table_optimizer = spanning_run(optimizers.table, setup.steps),
                .bounds = bounds_for(setup.job.tables, program.specs()),
                .prior = setup.prior,
                .rounds_reads = setup.job.narrow_wire,
                .in_shm = dense_in_shm(setup),
                .rates = rates_for(setup.job.tables, program.specs()),
                .spill = {.folder = setup.job.spill, .groups = tables_sharing_ids(program)},
                .keeps_earlier = setup.job.trainer.delay > 0},
      .shard = {.slices = setup.job.trainer.slices,
                .clip_norm = optimizers.clip_norm,
                .divisor = setup.divisor,
                .steps = lockstep ? UINT64_MAX : setup.steps,
                .save_periods = save_periods(setup),
                .lockstep_workers = lockstep ? setup.workers : 0,
                .scripts_save = optimizers.scripts_save(),
                .applying =
                    [&timer, async = setup.job.async](uint64_t step, bool done) {
                      if (!done) return timer.enter(Usage::kCompute, step);
                      // The shard goes on to acknowledge the slice, or to read the next step's
                      // parameters.
                      async ? timer.enter(Usage::kPush) : timer.enter(Usage::kPull, step + 1);
                    },
                .publishes = setup.job.publish.has_value(),
                .window_rows = setup.job.follow ? setup.job.follow->window_rows : 0,
                .scored_outputs = scored_nodes(setup.job, program).outputs},
      .async = setup.job.async,
      .devices = devices,
      .has_start = setup.has_start,
      .memory_limit = [given = setup.job.server_memory, sharers = setup.sharers](size_t servers) {
        return given > 0 ? given : default_memory_limit(sharers > 0 ? sharers : servers);
      }};
}

}  // namespace

ServerNode::ServerNode(const Setup& setup, const Identity& self, ThreadPool& pool, Mailbox& mailbox,
                       ResidentModel* resident)
    : mailbox_(mailbox),
      device_tables_(own_device_tables(setup, self.node.rank)),
      disk_(setup, mailbox),
      server_(
          server_options(setup, self, devices_of(resident, device_tables_.get()), mailbox.timer()),
          disk_, pool) {}

void ServerNode::process_pending(Outbox& outbox, uint64_t dropped_by_transport) {
  const auto report = [&] {
    Heartbeat heartbeat = server_.report();
    heartbeat.progress.server.dropped_messages += dropped_by_transport;
    const uint64_t samples = heartbeat.progress.server.samples;
    if (samples > samples_) mailbox_.timer().count_samples(samples - samples_);
    samples_ = samples;
    mailbox_.report(std::move(heartbeat));
  };
  if (server_.must_load()) {
    report();
    mailbox_.timer().enter(Usage::kData);
    server_.load();
    samples_ = server_.report().progress.server.samples;
  }
  server_.tick(steady_now(), outbox);
  if (Shard* shard = server_.shard_with_command()) {
    const size_t first = outbox.size();
    report();
    mailbox_.timer().enter(Usage::kData);
    run_command(*shard, outbox);
    samples_ = server_.report().progress.server.samples;
    server_.add_token(outbox, first);
  }
  report();
}

void ServerNode::run_command(Shard& shard, Outbox& outbox) {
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
    for (const auto& [tensor, name] : file.metadata()) {
      const std::string ids = tensor + ".ids";
      file.contains(ids) ? store.replace_rows(name, file.ids(ids), file.floats(tensor))
                         : store.assign(name, file.floats(tensor));
      count_progress();
    }
  } else if (command.kind == Command::Kind::kSave) {
    sum = save_store(store, command.path, count_progress);
  } else if (command.kind == Command::Kind::kSetRates) {
    store.set_script_rates(command.rates);
  } else if (command.kind != Command::Kind::kWait) {
    const Checkpoint checkpoint(command.path);
    const bool with_state = command.kind == Command::Kind::kRestore;
    const std::set<std::string> skipped(command.skipped.begin(), command.skipped.end());
    store.replace(store.fresh(), skipped);
    restore_store(store, checkpoint, with_state, count_progress, skipped);
    shard.restored(with_state ? checkpoint.manifest().step : 0,
                   with_state ? checkpoint.manifest().samples : 0);
  }
  shard.acknowledge_command({.bytes = sum.bytes, .checksum = sum.checksum}, outbox);
}

}  // namespace oarlock
