#include "launch/runtime/note_client.h"

#include <array>

#include "common/core/process.h"
#include "launch/runtime/coordinator_link.h"

namespace oarlock {
namespace {

// It is none of the job's nodes, so that it takes no node's place in the coordinator's socket.
Identity note_reader_of(uint64_t job) {
  return {job,
          random_id() | kFirstJoined,
          {Role::kCoordinator, static_cast<uint32_t>(random_id()) | 1}};
}

}  // namespace

NoteClient::NoteClient(ChildOptions self)
    : self_(std::move(self)),
      network_(note_reader_of(self_.job_id), Key::read(self_.key_file), self_.encrypt,
               {.shared_memory = false}),
      socket_(Socket::connect(network_, self_.coordinator)) {}

std::optional<std::string> NoteClient::read(const std::string& name) {
  return ask(NoteRequest::Kind::kRead, name);
}

void NoteClient::post(const std::string& name, std::string_view text) {
  ask(NoteRequest::Kind::kPost, name, text);
}

void NoteClient::remove(const std::string& name) { ask(NoteRequest::Kind::kRemove, name); }

std::optional<std::string> NoteClient::await(const std::string& name,
                                             const std::function<bool()>& keep_waiting) {
  requester_.begin(NoteRequest::Kind::kAwait, name);
  return exchange(keep_waiting);
}

std::optional<std::string> NoteClient::ask(NoteRequest::Kind kind, const std::string& name,
                                           std::string_view text) {
  requester_.begin(kind, name, text);
  return exchange([this, began = steady_now()] { return require_coordinator(began); });
}

// A launcher ends its children when the job ends. A node that has joined has nobody to do that.
bool NoteClient::require_coordinator(Millis began) const {
  constexpr Millis kJoinedPatience{60'000};
  if (!require_launcher(self_) && steady_now() - began > kJoinedPatience)
    throw Error("the coordinator at {} has not answered for a minute", self_.coordinator);
  return true;
}

std::optional<std::string> NoteClient::exchange(const std::function<bool()>& keep_waiting) {
  constexpr Millis kRepeatEvery{500};
  Millis patience = kReconnectAfter;
  Millis reconnect_at = steady_now() + patience;
  Millis due{0};
  do {
    if (steady_now() >= reconnect_at) {
      // A long note on a slow link gets through once the patience has grown enough.
      reconnect_at = steady_now() + (patience = std::min(2 * patience, Millis(60'000)));
      socket_ = Socket::connect(network_, self_.coordinator);
      due = Millis(0);
    }
    if (steady_now() >= due) {
      socket_.send({{}, requester_.request()});
      due = steady_now() + std::max(kRepeatEvery, patience / 8);
    }
    Socket::wait(std::array{&socket_}, -1, Millis(20));
    while (const std::optional<Envelope> envelope = socket_.receive()) {
      if (std::optional<std::string> found; requester_.handle(envelope->message, found))
        return found;
    }
  } while (keep_waiting());
  return std::nullopt;
}

std::optional<Envelope> receive_past_notes(Socket& socket, NoteBoard& board) {
  while (true) {
    for (const Outgoing& reply : board.take_replies()) socket.send(reply);
    std::optional<Envelope> envelope = socket.receive();
    const auto* request = envelope ? std::get_if<NoteRequest>(&envelope->message) : nullptr;
    if (request == nullptr) return envelope;
    board.handle(envelope->sender, *request);
  }
}

void refuse_launch(const std::string& message) {
  NoteClient(launched_as().value()).post(notes::kRefusal, message);
  throw InputError("{}", message);
}

}  // namespace oarlock
