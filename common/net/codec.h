#pragma once

// Messages to frames and back: a Cap'n Proto header, then the payload.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/net/payload.h"
#include "common/protocol/messages.h"

namespace oarlock {

// In every header. A message with another value is malformed.
inline constexpr uint32_t kProtocol = 1;

struct Encoded {
  std::vector<Frame> frames() const;

  Frame header;
  Payload payload;
};

// It shares the message's arrays, but for floats that bf16 holds exactly, which shrink to that.
// Throws InputError past limits::kMessageBytes.
Encoded encode(const Identity& sender, const FencingToken& token, const Message& message);

// Nothing, if the frames are malformed or past a limit. Whether the message makes sense for the
// model is for its state machine to judge.
std::optional<Envelope> decode(std::span<const std::span<const std::byte>> frames,
                               ObjectPool<Buffer<std::byte>>& buffers);
// The payload is `head` and then `rest`, with no array across the two. The message shares them.
std::optional<Envelope> decode(std::span<const std::byte> header_bytes, Frame head, Frame rest);

}  // namespace oarlock
