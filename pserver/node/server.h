#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "pserver/node/disk.h"
#include "pserver/node/resync_source.h"
#include "pserver/shard/shard.h"

namespace oarlock {

struct ServerOptions {
  Identity self;
  StoreOptions store;  // Plans give the shard and their number,
  ShardOptions shard;  // and where to start.
  bool async = false;
  ResidentDense* resident = nullptr;  // In local mode on a GPU.
  Millis retry{1000};
  // Of steps kept for a replica that is catching up, or a quarter of the shard if that is more.
  size_t resync_bytes = size_t{1} << 28;
  bool has_start = false;  // Step 0 is a checkpoint too, and not the initial values.
  std::function<size_t(size_t servers)> memory_limit;  // If set, for each of so many.
};

// A server process from start to end: it holds whichever replica of a shard the plans give it,
// loads or resyncs it, and saves it. It owns no socket, clock, thread or file.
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

  // Null while it holds none.
  Store* store() { return store_.get(); }
  // If scripts have given an order that can be obeyed now.
  Shard* shard_with_command() {
    return sync_ != nullptr && !writing_ && sync_->due_command() ? sync_ : nullptr;
  }
  // For what that shard has put in the outbox, from `first` on.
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

  ServerOptions options_;
  Disk& disk_;
  ThreadPool& pool_;
  Plan plan_;
  Replica own_;
  std::optional<Failure> failure_;
  uint64_t dropped_ = 0;
  size_t room_ = 0;         // As Progress::room.
  bool too_large_ = false;  // The shard that it was to load passes its memory limit.

  std::unique_ptr<Store> store_;
  std::unique_ptr<ShardBase> shard_;
  Shard* sync_ = nullptr;  // The same, unless the mode is asynchronous.

  std::optional<Writing> writing_;
  uint64_t last_snapshot_ = 0;
  std::vector<SavedPart> saved_;

  // As a source.
  std::optional<ResyncSource> resync_source_;

  // While it is resynced.
  std::optional<ResyncSnapshot> resync_snapshot_;
  bool caught_up_ = false;
  std::optional<Replay> replay_;
  std::optional<ResyncRequest> asked_;
  Millis asked_at_{0};
  std::map<NodeId, std::vector<Message>> early_;  // Each worker's latest that came too soon.
};

}  // namespace oarlock
