#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/protocol/messages.h"

namespace oarlock {

// The launcher numbers the incarnations of its own processes from 1. A node that joins by itself
// draws a random incarnation of at least this value.
inline constexpr uint64_t kFirstJoined = uint64_t{1} << 62;

// What the coordinator knows of the process that holds one rank.
struct Member {
  const Progress& progress() const { return heartbeat.progress; }
  bool joined() const { return incarnation >= kFirstJoined; }

  uint64_t incarnation = 0;  // 0 until its process is started.
  Millis start{0};           // When its process was started, or is due to be.
  Heartbeat heartbeat;
  std::optional<Millis> heard;
  Millis changed{0};            // When its step or activity last changed.
  Millis worked{0};             // When its working thread last showed life.
  std::optional<Millis> ended;  // When its process ended, if it is a script.
  uint64_t plan = 0;            // The version of the latest plan that changed anything for it.
  std::optional<Millis> cut;    // Since when some server has not answered this worker.
  bool moving = false;          // It gets a new process when the next generation begins.

  // Failures since the job last got further than ever with this node's help.
  size_t strikes = 0;
  uint64_t struck_at = 0;  // The job's furthest step at the latest strike.
  bool helped = false;
};

struct ProcessAction {
  enum class Kind { kStart, kKill } kind;
  NodeId node;
  uint64_t incarnation;
};

// Which process holds each rank, and when a process is to be started or killed. The Coordinator
// owns it, and calls it on the coordinator's thread.
class Membership {
 public:
  using Members = std::map<NodeId, Member>;

  const Members& members() const { return members_; }
  Member& at(const NodeId& node) { return members_.at(node); }
  const Member& at(const NodeId& node) const { return members_.at(node); }
  const Member& server(size_t rank) const {
    return at({Role::kServer, static_cast<uint32_t>(rank)});
  }
  size_t count(Role role) const;

  // Null unless that very process holds the rank.
  Member* find(const Identity& sender);
  // Admits a node that has joined by itself. Returns the reason if the node is refused.
  std::optional<std::string> admit(const Identity& sender, Millis now);

  // Adds the lowest free ranks, or removes the highest.
  void resize(Role role, size_t count, Millis now);
  // Makes the ranks exactly those below `count`.
  void keep_ranks(Role role, uint32_t count, Millis now);
  void remove(const NodeId& node, const std::string& reason);

  // Counts a failure, and returns how many there have been without progress.
  size_t strike(const NodeId& node, uint64_t furthest_step);
  // Ends the node's process, and starts another: at once, but later with each further strike.
  void restart(const NodeId& node, Millis now, const std::string& reason);

  std::vector<ProcessAction> take_actions(Millis now);

 private:
  void dismiss(const NodeId& node, const std::string& reason);

  Members members_;
  uint64_t incarnations_ = 0;
  bool all_started_ = true;
  // Why each joined node was dismissed, by incarnation. The launcher cannot kill such a node.
  std::map<uint64_t, std::string> dismissed_;
  std::vector<ProcessAction> actions_;
};

}  // namespace oarlock
