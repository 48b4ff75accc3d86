#pragma once

// A server and a worker, put together from a run's setup. They know no transport: local mode and
// the ZeroMQ drivers carry the same messages to and from them.

#include "launch/cluster/mailbox.h"
#include "launch/run/checkpoint_folder.h"
#include "launch/run/setup.h"
#include "pserver/shard.h"
#include "worker/trainer.h"

namespace oarlock {

// Has the back end keep the dense parameters, if it has memory of its own. Returns whether it does.
bool move_dense(Store& store, Backend& backend);

class ServerNode {
 public:
  // Restores its share of the setup's checkpoint, if it names one.
  ServerNode(const Setup& setup, size_t rank, ThreadPool& pool, Mailbox& mailbox);

  Store& store() { return store_; }
  Shard& shard() { return shard_; }

  // Call it after each message, once the replies are on their way. It writes the shard's part of a
  // checkpoint if one is due, and reports progress.
  void settle(uint64_t dropped_by_transport = 0);

  // Carries out the scripts' order, if one is due.
  void obey(Outbox& outbox);

 private:
  CheckpointFolder checkpoints_;
  Mailbox& mailbox_;
  Program program_;
  Optimizers optimizers_;
  Store store_;
  Shard shard_;
};

class WorkerNode {
 public:
  // With `store`, the server's in local mode, a GPU keeps the dense parameters.
  WorkerNode(const Setup& setup, size_t rank, ThreadPool& pool, Mailbox& mailbox,
             Store* store = nullptr);

  Client& client() { return client_; }

  // Reports progress, and does the next piece of work. Returns false if there was none.
  bool work(Outbox& outbox, const std::function<void()>& deliver = {});

 private:
  Mailbox& mailbox_;
  Program program_;
  Dataset data_;
  std::unique_ptr<Backend> backend_;
  Trainer trainer_;
  Client client_;
};

}  // namespace oarlock
