#include "launch/cluster/nodes.h"

#include "pserver/store_io.h"

namespace oarlock {
namespace {

Program program_of(const Setup& setup) {
  if (!setup.command.empty()) return load_program(script_program_path(setup.run));
  return program_from_json(setup.program, setup_path(setup.run).string());
}

OptimizerOptions spanning_run(OptimizerOptions options, uint64_t steps) {
  if (options.decay_steps == 0) {
    options.decay_steps = steps > options.warmup_steps ? steps - options.warmup_steps : 1;
  }
  return options;
}

ShardOptions shard_options(const Setup& setup, double clip_norm) {
  ShardOptions options{.slices = setup.job.trainer.slices,
                       .clip_norm = clip_norm,
                       .first_step = setup.first_step,
                       .first_samples = setup.first_samples,
                       .steps = setup.command.empty() ? setup.steps : UINT64_MAX,
                       .lockstep_workers = setup.command.empty() ? 0 : setup.workers};
  const CheckpointOptions& checkpoint = setup.job.checkpoint;
  if (checkpoint.every_steps > 0) options.save_periods.push_back(checkpoint.every_steps);
  if (checkpoint.every_epochs > 0 &&
      checkpoint.every_epochs <= setup.steps / setup.steps_per_epoch) {
    options.save_periods.push_back(checkpoint.every_epochs * setup.steps_per_epoch);
  }
  return options;
}

}  // namespace

bool move_dense(Store& store, Backend& backend) {
  ResidentDense* device = backend.keep_dense(store.dense_planes());
  if (device != nullptr) store.keep_dense_on(*device);
  return device != nullptr;
}

ServerNode::ServerNode(const Setup& setup, size_t rank, ThreadPool& pool, Mailbox& mailbox)
    : checkpoints_(setup.run),
      mailbox_(mailbox),
      program_(program_of(setup)),
      optimizers_(setup.command.empty() ? setup.job.optimizers
                                        : optimizers_of(program_.optimizer())),
      store_({program_.specs(), spanning_run(optimizers_.dense, setup.steps),
              spanning_run(optimizers_.table, setup.steps), rank, setup.servers},
             pool),
      shard_(shard_options(setup, optimizers_.clip_norm), store_, pool) {
  if (setup.first_step > 0) {
    restore_store(store_, Checkpoint(checkpoints_.finished(setup.first_step)));
  }
  settle();
}

void ServerNode::settle(uint64_t dropped_by_transport) {
  const auto progress = [&] {
    Progress now = shard_.progress();
    now.dropped_messages += dropped_by_transport;
    return now;
  };
  const Progress before = progress();
  mailbox_.set_progress(before);
  if (!shard_.wants_save()) return;
  try {
    const Path folder = checkpoints_.pending(shard_.step());
    std::filesystem::create_directory(folder);
    store_.refresh();
    const FileSum sum = save_store(store_, folder);
    shard_.saved();
    mailbox_.add_saved({shard_.step(), before.samples, sum.bytes, sum.checksum, before.step},
                       progress());
  } catch (const std::exception&) {
    throw Error("cannot save step {}: {}", before.step, current_failure().message);
  }
}

void ServerNode::obey(Outbox& outbox) {
  const std::optional<Order> order = shard_.due_order();
  if (!order) return;
  FileSum sum;
  if (order->kind == Order::Kind::kAssign) {
    const SafetensorsReader file(order->path);
    for (const auto& [tensor, name] : file.metadata()) store_.assign(name, file.floats(tensor));
  } else if (order->kind == Order::Kind::kSave) {
    sum = save_store(store_, order->path);
  } else if (order->kind != Order::Kind::kWait) {
    const Checkpoint checkpoint(order->path);
    const bool with_state = order->kind == Order::Kind::kRestore;
    store_ = store_.fresh();
    restore_store(store_, checkpoint, with_state);
    shard_.restored(with_state ? checkpoint.manifest().step : 0,
                    with_state ? checkpoint.manifest().samples : 0);
  }
  shard_.obeyed({.bytes = sum.bytes, .checksum = sum.checksum}, outbox);
}

WorkerNode::WorkerNode(const Setup& setup, size_t rank, ThreadPool& pool, Mailbox& mailbox,
                       Store* store)
    : mailbox_(mailbox),
      program_(program_of(setup)),
      data_(setup.data, setup.job.trainer.shuffle_buffer),
      backend_(make_backend(backend_options(setup, rank), program_, pool)),
      trainer_(setup.job.trainer, program_, data_, *backend_, pool),
      client_({.specs = program_.specs(),
               .clip_norm = setup.job.optimizers.clip_norm,
               .first_step = setup.first_step,
               .dense_resident = store != nullptr && move_dense(*store, *backend_)}) {}

bool WorkerNode::work(Outbox& outbox, const std::function<void()>& deliver) {
  mailbox_.set_progress(client_.progress());
  if (client_.need() == Client::Need::kNothing) return false;
  trainer_.serve(client_, outbox, deliver);
  return true;
}

}  // namespace oarlock
