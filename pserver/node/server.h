#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "pserver/node/delta_writer.h"
#include "pserver/node/disk.h"
#include "pserver/node/resync_source.h"
#include "pserver/shard/shard.h"

namespace oarlock {

struct ServerOptions {
  Identity self;
  // Server::load fills in the shard and the number of shards from the plan, and the memory to spill
  // at unless that is set.
  StoreOptions store;
  ShardOptions shard;  // Server::load fills in the starting point from the plan or the snapshot.
  bool async = false;
  StoreDevices devices;
  Millis retry{1000};
  // The bytes of steps that a source keeps for a replica that is catching up, before training
  // waits. The limit is a quarter of the shard if that is more.
  size_t resync_bytes = size_t{1} << 28;
  bool has_start = false;  // Step 0 is a checkpoint too, and not the initial values.
  // If set, gives one server's memory limit in a job that has `servers` of them.
  std::function<size_t(size_t servers)> memory_limit;
};

// A server process from start to end: it holds whichever replica of a shard the plans give it,
// loads or resyncs it, and saves it. It owns no socket, clock, thread or file. A ServerNode owns
// it, and calls it on the server's working thread; in local mode that is the worker's thread too.
//
// Call `tick` after any other call that changes it.
class Server {
 public:
  // `disk` and `pool` must outlive the server.
  Server(ServerOptions options, Disk& disk, ThreadPool& pool)
      : options_(std::move(options)), disk_(disk), pool_(pool) {}
  ~Server() { disk_.cancel_save(); }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  void follow(const Plan& plan);
  void handle(Envelope envelope, Outbox& outbox);
  void tick(Millis now, Outbox& outbox);

  // Loading is apart from the other calls, so that the driver can first report that it is due.
  bool must_load() const;
  void load();

  // The progress, the saved parts and the failure.
  Heartbeat report() const;

  // Null while the server has no replica loaded.
  Store* store() { return store_.get(); }
  // The shard, if it has a Command that can be executed now; null otherwise.
  Shard* shard_with_command() {
    return sync_ != nullptr && !writing_ && sync_->due_command() ? sync_ : nullptr;
  }
  // Sets the plan's fencing token on the messages in `outbox` from index `first` on. `handle` and
  // `tick` do so themselves; call it after using `shard_with_command`.
  void add_token(Outbox& outbox, size_t first) const;

 private:
  struct Writing {
    PartName name;
    SavedPart part;
  };

  bool resyncing() const { return own_.resyncs(); }
  bool awaits_replay(uint64_t step) const {
    return resyncing() && shard_ && step == shard_->step();
  }
  NodeId source() const { return {Role::kServer, own_.source}; }
  void forget();
  void follow_resyncs();
  void end_resync();
  void from_worker(Envelope envelope, Outbox& outbox);
  void from_server(Envelope envelope, Outbox& outbox);
  void catch_up(Millis now, Outbox& outbox);
  void collect_save(Outbox& outbox);
  void start_save(uint64_t resync);
  void start_due_save(Outbox& outbox);
  void start_due_writes(Outbox& outbox);

  ServerOptions options_;
  Disk& disk_;
  ThreadPool& pool_;
  Plan plan_;
  Replica own_;
  std::optional<Failure> failure_;
  uint64_t dropped_ = 0;
  size_t lone_limit_ = 0;   // Reported as ServerProgress::lone_limit.
  bool too_large_ = false;  // The shard that was to be loaded passes the memory limit.

  std::unique_ptr<Store> store_;
  std::unique_ptr<ShardBase> shard_;
  Shard* sync_ = nullptr;  // Points at `shard_` in synchronous mode; null in asynchronous mode.

  std::optional<Writing> writing_;
  uint64_t last_snapshot_ = 0;
  std::vector<SavedPart> saved_;
  std::optional<DeltaWriter> deltas_;  // Set while a job that publishes has a replica here.

  // Set while this server is the source of another replica's resync.
  std::optional<ResyncSource> resync_source_;

  // The state of this server's own resync.
  std::optional<ResyncSnapshot> resync_snapshot_;
  bool caught_up_ = false;
  std::optional<Replay> replay_;
  std::optional<ResyncRequest> asked_;
  Millis asked_at_{0};
  // Each worker's latest messages for steps that this replica has not reached.
  std::map<NodeId, std::vector<Message>> early_;
};

}  // namespace oarlock
