#pragma once

// Notes are the named texts by which a job's processes learn what they need outside of steps: the
// job's setup, and what its scripts declare. The coordinator keeps them, so that no folder has to
// be shared for it.

#include <mutex>

#include "common/protocol/messages.h"

namespace oarlock {

namespace notes {

inline constexpr const char* kSetup = "setup";  // From the coordinator, as in run.json.
// In lockstep, from worker 0; for a declared job, from the coordinator. The servers wait for it.
inline constexpr const char* kProgram = "program";
inline constexpr const char* kDeclaration = "declaration";  // The setup that worker 0 proposes.
// The launcher cannot know whether a script will declare a job or make a session. So it leaves the
// reason why a session could not carry out its arguments, for the session to throw.
inline constexpr const char* kBar = "bar";
inline constexpr const char* kRefusal = "refusal";  // Why a script cannot take part in the run.
// The step counts that the servers' model came with, for the manifests of its checkpoints.
inline constexpr const char* kPriorSteps = "prior steps";

}  // namespace notes

// The coordinator's notes. It owns no socket or clock. The command's Hosts owns it. Thread-safe.
class NoteBoard {
 public:
  void post(const std::string& name, std::string_view text);
  std::optional<std::string> read(const std::string& name) const;

  // Requests may be lost, repeated or late. Each takes effect at most once.
  void handle(const Identity& sender, const NoteRequest& request);
  // The replies that have become due since the last call.
  Outbox take_replies();

 private:
  struct Waiter {
    Identity sender;
    uint64_t number;
  };

  void set(const std::string& name, Array<char> text);
  void reply(const Waiter& waiter, const std::string* name);

  mutable std::mutex mutex_;
  std::map<std::string, Array<char>> texts_;
  std::map<uint64_t, uint64_t> latest_;  // Each sender's highest request, by its incarnation.
  std::map<std::string, std::map<uint64_t, Waiter>> waiters_;  // By note, and then incarnation.
  Outbox replies_;
};

// One process's side of the notes, with one request under way at a time. It owns no socket or
// clock: its driver sends `request()` until `handle` has the reply.
class NoteRequester {
 public:
  void begin(NoteRequest::Kind kind, std::string name, std::string_view text = {});
  const NoteRequest& request() const { return request_; }
  // Returns whether `message` answers the request. `found` then has the note, if one was read.
  bool handle(const Message& message, std::optional<std::string>& found) const;

 private:
  NoteRequest request_;
};

}  // namespace oarlock
