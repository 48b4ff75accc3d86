#pragma once

#include <functional>

#include "common/protocol/notes.h"
#include "launch/runtime/cluster.h"

namespace oarlock {

// Reads and posts the coordinator's notes, over a connection of its own. Each call waits for its
// answer, and throws Error once the coordinator has gone. For one thread at a time.
class NoteClient {
 public:
  explicit NoteClient(ChildOptions self);

  std::optional<std::string> read(const std::string& name);
  // Waits until the note is there. Returns nothing once `keep_waiting` has returned false.
  std::optional<std::string> await(const std::string& name,
                                   const std::function<bool()>& keep_waiting);
  void post(const std::string& name, std::string_view text);
  void remove(const std::string& name);

 private:
  std::optional<std::string> exchange(const std::function<bool()>& keep_waiting);
  bool require_coordinator(Millis began) const;
  std::optional<std::string> ask(NoteRequest::Kind kind, const std::string& name,
                                 std::string_view text = {});

  ChildOptions self_;
  Network network_;
  Socket socket_;
  NoteRequester requester_;
};

// The other side, for a Cluster: returns the next message of `socket` that is not for `board`.
std::optional<Envelope> receive_past_notes(Socket& socket, NoteBoard& board);

// Throws InputError with `message`, which the launcher repeats if the job then fails. Call it only
// in a script that `oarlock launch` has started.
[[noreturn]] void refuse_launch(const std::string& message);

}  // namespace oarlock
