#pragma once

// A server and a worker, put together from a run's setup. They know no transport: local mode and
// the ZeroMQ drivers carry the same messages to and from them.

#include "launch/run/setup.h"
#include "launch/runtime/mailbox.h"
#include "launch/runtime/run_disk.h"
#include "pserver/node/server.h"
#include "worker/node/trainer.h"
#include "worker/node/worker.h"

namespace oarlock {

class ServerNode {
 public:
  // With `resident`, a GPU of this process keeps the dense parameters.
  ServerNode(const Setup& setup, const Identity& self, ThreadPool& pool, Mailbox& mailbox,
             ResidentDense* resident = nullptr);

  Server& server() { return server_; }

  // Call it after each plan, message or wake. It does whatever is due, and reports.
  void process_pending(Outbox& outbox, uint64_t dropped_by_transport = 0);

 private:
  void obey(Shard& shard, Outbox& outbox);

  Mailbox& mailbox_;
  RunDisk disk_;
  Server server_;
  uint64_t samples_ = 0;  // The shard's, when they were last counted.
};

class WorkerNode {
 public:
  // In local mode it offers to keep the dense parameters.
  WorkerNode(const Setup& setup, uint32_t rank, ThreadPool& pool, Mailbox& mailbox, bool local);

  Worker& worker() { return worker_; }
  ResidentDense* resident() const { return resident_; }

  // Reports progress, and does the next chunk of work. Returns false if there was none.
  // `deliver` is as Trainer::serve's.
  bool work(Outbox& outbox, const std::function<void()>& deliver = {});

 private:
  Mailbox& mailbox_;
  Program program_;
  Dataset data_;
  std::unique_ptr<Backend> backend_;
  ResidentDense* resident_;
  Trainer trainer_;
  Worker worker_;
};

}  // namespace oarlock
