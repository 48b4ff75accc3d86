#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/protocol/messages.h"
#include "launch/job/job.h"

namespace oarlock {

struct CoordinatorOptions {
  size_t workers = 1;
  size_t servers = 1;
  size_t slices = 1;
  uint64_t first_step = 0;
  Millis save_every{0};  // 0: never by the clock.
  size_t keep = 1;
  Deadlines deadlines;
  // Workers are users' scripts. They join when they like, and the job ends when they all have.
  bool scripts = false;
};

// Deals out slices, gathers checkpoints, watches the nodes and decides when the job is over. It is
// off the path of a step, and owns no socket, clock, thread or file.
class Coordinator {
 public:
  struct Member {
    Heartbeat heartbeat;
    std::optional<Millis> heard;
    std::optional<Millis> ended;  // For a script.
  };

  explicit Coordinator(const CoordinatorOptions& options);

  // Tells it the time. Call it before `handle`, and at least several times a second.
  void tick(Millis now, Outbox& outbox);
  // Ignores anything but a heartbeat from one of the job's nodes.
  void handle(const NodeId& sender, const Message& message, Outbox& outbox);
  // `how` completes "worker 1 ...": "was killed by signal 9".
  void on_exit(const NodeId& node, const std::string& how);
  // With status 0, or by the signal that stops the job.
  void on_script_end(const NodeId& node);
  // Checkpoints soon, and stops.
  void request_stop(int signal, Outbox& outbox);
  void fail(Failure failure);

  // A checkpoint whose parts, one for each shard, are all on disk. The driver commits it and calls
  // `committed`; until then no other is handed out.
  std::optional<std::vector<SavedPart>> take_checkpoint();
  void committed();

  // Nothing more will happen: the job has failed, or has stopped with every checkpoint committed.
  bool over() const;
  // Tells the nodes to exit.
  void dismiss(Outbox& outbox);

  std::optional<Failure> failure() const;
  int stop_signal() const { return stop_signal_; }
  bool started() const { return !plan_.servers.empty(); }
  // Of the server that is least far.
  const Progress& progress() const;
  // From the first plan until the latest step.
  Millis training_time() const { return last_step_ - started_at_; }
  const std::map<NodeId, Member>& members() const { return members_; }

 private:
  const Heartbeat& server(size_t rank) const;
  Plan plan_for(const NodeId& node) const;
  void announce(Outbox& outbox);
  bool start_if_all_came();
  bool gather_parts();
  bool all_stopped() const;
  void blame_script(std::string message);
  void finish_within(Millis delay);
  void check_deadlines();
  void check_for_deserters();
  bool scripts_are_busy() const;

  CoordinatorOptions options_;
  std::map<NodeId, Member> members_;
  Plan plan_;
  std::vector<std::vector<SavedPart>> complete_;  // Oldest first.
  bool committing_ = false;
  std::optional<Failure> failure_;
  bool salvaging_ = false;  // A script failed, but the servers are sound and are to checkpoint.
  std::optional<Millis> finish_at_;
  int stop_signal_ = 0;

  // Runs only while we do: a pause of this process is not the nodes' silence.
  Millis clock_{0};
  std::optional<Millis> last_tick_;
  Millis last_advance_{0};
  Millis last_save_{0};
  Millis started_at_{0};
  Millis last_step_{0};
  Millis last_check_{0};
};

}  // namespace oarlock
