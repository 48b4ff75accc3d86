// An input is the frames of one message.

#include <utility>

#include "common/net/codec.h"
#include "tests/fuzz/targets.h"

namespace oarlock::fuzz {
namespace {

using Frames = std::vector<std::string>;

Frames encoded(const Envelope& envelope) {
  Frames frames;
  for (const Frame& frame : encode(envelope.sender, envelope.token, envelope.message).frames()) {
    frames.emplace_back(reinterpret_cast<const char*>(frame.data()), frame.size());
  }
  return frames;
}

std::optional<Envelope> decoded(const Frames& frames) {
  std::vector<std::span<const std::byte>> bytes;
  for (const std::string& frame : frames) bytes.push_back(std::as_bytes(std::span(frame)));
  ObjectPool<Buffer<std::byte>> buffers;
  return decode(bytes, buffers);
}

template <size_t... Kind>
std::vector<Message> empty_messages(std::index_sequence<Kind...>) {
  return {Message(std::in_place_index<Kind>)...};
}

std::vector<std::string> seeds() {
  // Every kind, so a new one needs no change here. Then some with lists, which are hard to guess.
  std::vector<Message> messages =
      empty_messages(std::make_index_sequence<std::variant_size_v<Message>>());
  const Array<Id> ids(std::vector<Id>{7, 3, 9});
  const Array<float> floats(std::vector<float>{1, -2, 0.5});
  messages.insert(
      messages.end(),
      {Pull{.previous = CommitDecision(), .ids = {ids, {}}},
       Params{.dense = floats, .rows = {{}, floats}},
       Push{.dense = floats, .tables = {{ids, floats}}},
       Prepared{.block_norms = {1, 2}, .partition_norms = {3}},
       Heartbeat{.host = "a", .endpoint = "b", .saved = {{1}, {2}}, .failure = Failure{"c"}},
       Plan{.servers = {{.endpoint = "a"}, {}}, .save_after = 4}, ResyncRequest{.step = 1},
       Replay{.pushes = {Push{.dense = floats}, {}}}, Command{.path = "a"}});
  std::vector<std::string> inputs;
  inputs.reserve(messages.size());
  for (const Message& message : messages) {
    inputs.push_back(join(encoded({{1, 2, {Role::kWorker, 4}}, {3, 5}, message})));
  }
  return inputs;
}

bool run(std::string_view input) {
  const std::optional<Envelope> first = decoded(split(input));
  if (!first) return false;
  // Bytes are compared, because a message with a NaN does not equal itself.
  const Frames frames = encoded(*first);
  const std::optional<Envelope> second = decoded(frames);
  require(second && encoded(*second) == frames, "a message does not survive a round trip");
  return true;
}

}  // namespace

Target wire_target() { return {"wire", seeds, run}; }

}  // namespace oarlock::fuzz
