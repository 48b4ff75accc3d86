#include "launch/cluster/nodes.h"

#include <algorithm>

#include "pserver/store_io.h"

namespace oarlock {
namespace {

Program program_of(const Setup& setup) {
  return program_from_json(setup.program, setup_path(setup.run).string());
}

OptimizerOptions spanning_run(OptimizerOptions options, uint64_t steps) {
  if (options.decay_steps == 0) {
    options.decay_steps = steps > options.warmup_steps ? steps - options.warmup_steps : 1;
  }
  return options;
}

ShardOptions shard_options(const Setup& setup) {
  ShardOptions options{.slices = setup.job.trainer.slices,
                       .clip_norm = setup.job.clip_norm,
                       .first_step = setup.first_step,
                       .first_samples = setup.first_samples,
                       .steps = setup.steps};
  const CheckpointOptions& checkpoint = setup.job.checkpoint;
  if (checkpoint.every_steps > 0) options.save_periods.push_back(checkpoint.every_steps);
  if (checkpoint.every_epochs > 0 &&
      checkpoint.every_epochs <= setup.steps / setup.steps_per_epoch) {
    options.save_periods.push_back(checkpoint.every_epochs * setup.steps_per_epoch);
  }
  return options;
}

}  // namespace

ServerNode::ServerNode(const Setup& setup, size_t rank, ThreadPool& pool, Mailbox& mailbox)
    : checkpoints_(setup.run),
      mailbox_(mailbox),
      store_({program_of(setup).specs(), spanning_run(setup.job.dense_optimizer, setup.steps),
              spanning_run(setup.job.table_optimizer, setup.steps), rank, setup.servers},
             pool),
      shard_(shard_options(setup), store_, pool) {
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
    const Path folder = checkpoints_.pending(before.step);
    std::filesystem::create_directory(folder);
    const FileSum sum = save_store(store_, folder);
    shard_.saved();
    mailbox_.add_saved({before.step, before.samples, sum.bytes, sum.checksum}, progress());
  } catch (const std::exception&) {
    throw Error("cannot save step {}: {}", before.step, current_failure().message);
  }
}

WorkerNode::WorkerNode(const Setup& setup, ThreadPool& pool, Mailbox& mailbox)
    : mailbox_(mailbox),
      program_(program_of(setup)),
      data_(setup.data, setup.job.trainer.shuffle_buffer),
      trainer_(setup.job.trainer, program_, data_, pool),
      client_({program_.specs(), setup.job.clip_norm, setup.first_step}) {}

bool WorkerNode::work(Outbox& outbox) {
  mailbox_.set_progress(client_.progress());
  if (client_.need() == Client::Need::kNothing) return false;
  trainer_.serve(client_, outbox);
  return true;
}

}  // namespace oarlock
