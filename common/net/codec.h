#pragma once

// Messages to frames and back: a Cap'n Proto header, then the payload.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/net/payload.h"
#include "common/protocol/messages.h"

namespace oarlock {

// The protocol's version, which every header carries. A message with another value is malformed.
inline constexpr uint32_t kProtocol = 1;

struct Encoded {
  std::vector<Frame> frames() const;

  Frame header;
  Payload payload;
};

// The result shares the message's arrays, except that floats which bf16 holds exactly are copied as
// bf16. Throws InputError past limits::kMessageBytes.
Encoded encode(const Identity& sender, const FencingToken& token, const Message& message);

// Returns nothing if the frames are malformed or past a limit. Whether the message makes sense for
// the model is for its state machine to judge.
std::optional<Envelope> decode(std::span<const std::span<const std::byte>> frames,
                               ObjectPool<Buffer<std::byte>>& buffers);
// Decodes a message whose payload is `head` followed by `rest`, with no array across the two. The
// message's arrays point into them.
std::optional<Envelope> decode(std::span<const std::byte> header_bytes, Frame head, Frame rest);

}  // namespace oarlock
