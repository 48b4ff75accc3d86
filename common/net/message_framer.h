#pragma once

// How a message's payload gets across: in its own frames, through shared memory if it is of some
// size and the peer is on this host, or in chunks if it is large. The receiver copies each chunk
// into place while it is in the cache and the next is on its way.

#include <chrono>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/net/codec.h"
#include "common/net/shared_memory.h"

namespace oarlock {

// The frames of one ZeroMQ message.
using Multipart = std::vector<Frame>;

// Turns encoded messages into multiparts and back, and negotiates shared memory with each peer. A
// Socket owns it, calls it on the socket's thread, and does the sending and receiving. A `peer` is
// any text that tells connections apart.
class MessageFramer {
 public:
  struct Arrival {
    std::optional<Envelope> envelope;
    bool malformed = false;
    Multipart answer;  // If not empty, the caller must send it back to the peer.
    size_t shm_bytes = 0;
  };
  struct Departure {
    std::vector<Multipart> multiparts;  // If one is lost, so is the message.
    size_t shm_bytes = 0;
  };

  explicit MessageFramer(bool shared_memory) : shared_memory_(shared_memory) {}

  Departure pack(const std::string& peer, const Encoded& message);
  Arrival unpack(const std::string& peer, std::span<const std::span<const std::byte>> frames);

  // Drops what is known of a peer whose process has been replaced.
  void forget(const std::string& peer);

 private:
  using Clock = std::chrono::steady_clock;
  struct Note;

  struct Sharing {
    enum class Answer { kNone, kAccepted, kRefused } answer = Answer::kNone;
    // Counts the payloads that were large enough to share while the peer had not answered. An offer
    // may be lost, so it is repeated whenever this reaches a power of two.
    uint64_t unshared = 0;
  };
  struct Assembly {
    uint64_t number = 0;
    std::shared_ptr<Buffer<std::byte>> payload;
    size_t filled = 0;
    Clock::time_point heard;
  };

  bool write_shared(const std::string& peer, const Encoded& message, Departure& departure);
  void cut_chunks(const Encoded& message, Departure& departure);
  Arrival read_refs(const Note& note, std::span<const std::byte> header);
  Arrival take_chunk(const std::string& peer, const Note& note,
                     std::span<const std::span<const std::byte>> frames);

  bool shared_memory_;
  std::map<std::string, Sharing> sharing_;
  std::map<std::string, Assembly> assemblies_;
  uint64_t cut_ = 0;  // The messages that have been cut into chunks so far.
  ShmWriter shm_writer_;
  ShmReader shm_reader_;
  ObjectPool<Buffer<std::byte>> buffers_;
};

}  // namespace oarlock
