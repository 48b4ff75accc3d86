#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <numeric>
#include <random>
#include <thread>
#include <zmq.hpp>

#include "common/core/limits.h"
#include "common/net/authenticator.h"
#include "common/net/socket.h"

namespace oarlock {
namespace {

const Identity kServer{11, 5, {Role::kServer, 0}};
const Identity kWorker{11, 6, {Role::kWorker, 3}};

using Bytes = std::vector<std::byte>;

std::vector<Bytes> bytes_of(const Identity& sender, const Message& message,
                            const FencingToken& token = {}) {
  std::vector<Bytes> frames;
  for (const Frame& frame : encode(sender, token, message).frames())
    frames.emplace_back(frame.begin(), frame.end());
  return frames;
}

std::optional<Envelope> decoded(const std::vector<Bytes>& frames) {
  ObjectPool<Buffer<std::byte>> buffers;
  return decode(std::vector<std::span<const std::byte>>(frames.begin(), frames.end()), buffers);
}

// One message of each kind, with every field drawn from `seed`.
std::vector<Message> messages(uint64_t seed) {
  std::mt19937_64 n(seed);
  const auto flag = [&] { return n() % 2 == 0; };
  const auto real = [&] { return std::normal_distribution<double>()(n); };
  const auto word = [&] { return static_cast<uint32_t>(n()); };
  const auto text = [&] { return std::string(n() % 20, static_cast<char>(1 + n() % 255)); };
  const auto list = [&](const auto& make) {
    std::vector<decltype(make())> items(n() % 5);
    for (auto& item : items) item = make();
    return items;
  };
  const auto maybe = [&](const auto& value) {
    return flag() ? std::optional(value) : std::nullopt;
  };
  const auto ids = [&] { return Array<Id>(list([&] { return n(); })); };
  const auto floats = [&] {
    return Array<float>(list([&] { return static_cast<float>(real()); }));
  };
  const auto chars = [&] { return Array<char>(list([&] { return static_cast<char>(n()); })); };
  const auto decision = [&] { return CommitDecision{flag(), flag(), flag(), real(), real()}; };
  const auto rows = [&] { return SparseRows{ids(), floats(), Array<uint32_t>(list(word))}; };
  const auto part = [&] {
    return SavedPart{n(), n(), n(), n(), n(), n(), flag(), text(), {real(), real(), n()}};
  };
  const auto push = [&] {
    return Push{
        n(),         {n(), n()}, {real(), real(), n()},
        floats(),    list(rows), n(),
        n(),         real(),     Array<uint8_t>(list([&] { return static_cast<uint8_t>(n()); })),
        n() % 2 == 0};
  };
  const auto replica = [&] {
    return Replica{static_cast<Replica::State>(n() % 4), text(), n(), n(), word() % 2};
  };
  const auto node = [&] { return NodeId{static_cast<Role>(n() % 3), word()}; };
  const auto small = [&] { return static_cast<int>(n() % 200); };
  const auto exit_status = [&] { return ExitStatus{node(), n(), text(), maybe(small()), small()}; };
  const auto assignment = [&] { return ProcessAssignment{node(), n(), word(), word()}; };
  Progress progress{static_cast<Activity>(n() % 16),
                    n(),
                    n(),
                    {n(), n()},
                    {n(), real(), n(), n(), n(), n(), flag(), n(), flag(), n(),
                     static_cast<TablePlace>(n() % 3), maybe(decision())},
                    {real(), n(), list(word)}};
  progress.server.spill = {n(), n(), n(), real(), text()};
  return {Pull{n(), n(), maybe(decision()), list(ids), static_cast<Purpose>(n() % 4)},
          Params{n(), n(), floats(), list(floats)},
          push(),
          Prepared{n(), flag(), flag(), flag(), real(), list(real), list(real), real(), n()},
          SliceAck{n(), n()},
          CaughtUp{n()},
          HeartbeatAck{kShortestBeat + Millis(n() % 400)},
          Dismissal{flag(), text()},
          StaleStep{n(), decision()},
          Heartbeat{text(),
                    word(),
                    text(),
                    progress,
                    list(part),
                    word(),
                    maybe(Failure{text(), flag(), flag()}),
                    n(),
                    n(),
                    n(),
                    n(),
                    {{real(), real(), real(), real(), real()}, n(), n(), n(), n()}},
          Plan{n(),
               n(),
               n(),
               n(),
               1 + n() % 2,
               {replica(), replica()},
               flag(),
               n(),
               {word(), n()},
               n(),
               n(),
               maybe(n() % 3),
               maybe(n() % 3),
               static_cast<Directive>(n() % 5),
               decision()},
          Command{n(),
                  static_cast<Command::Kind>(n() % 6),
                  text(),
                  list(text),
                  {{text(), {maybe(real()), flag()}}}},
          CommandAck{n(), n(), n()},
          GradientBucket{n(), {n(), n()}, n(), floats()},
          ResyncRequest{n(), maybe(n() % 3)},
          ResyncSnapshot{n(), part(), decision()},
          Replay{n(), list(push), decision()},
          Probe{n(), n(), {n(), n()}, flag()},
          AgentReport{text(), word(), list(exit_status), word(), flag(), n()},
          AgentPlan{n(), list(assignment), maybe(small()), text()},
          Prefetch{n(), list(ids)},
          NoteRequest{n(), static_cast<NoteRequest::Kind>(n() % 4), text(), chars()},
          NoteReply{n(), flag(), chars()}};
}

TEST(Codec, EveryMessageRoundTrips) {
  ASSERT_EQ(messages(0).size(), std::variant_size_v<Message>);
  EXPECT_TRUE(rc::check([](uint64_t seed, uint64_t job, uint32_t rank) {
    const Identity sender{job, seed, {static_cast<Role>(seed % 3), rank}};
    const FencingToken token{job + 1, job + 2};
    for (const Message& message : messages(seed)) {
      const std::optional<Envelope> envelope = decoded(bytes_of(sender, message, token));
      const bool same = envelope && envelope->sender == sender && envelope->token == token &&
                        envelope->message == message;
      RC_ASSERT(same);
    }
  }));
}

Array<float> counting(size_t count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 1.0F);
  return Array<float>(std::move(values));
}

// Large arrays of odd sizes, beside each other and beside small ones, test the padding.
Message large_message() {
  return Params{1,
                2,
                counting(limits::kFrameBytes / 4 + 3),
                {counting(20001), counting(1), counting(0), counting(20003), counting(5)}};
}

TEST(Codec, CutsLargeArraysIntoFramesAndMissesAnyThatIsLost) {
  const Message message = large_message();
  const std::vector<Bytes> frames = bytes_of(kServer, message);
  EXPECT_TRUE(decoded(frames).value().message == message);
  for (size_t i = 0; i < frames.size(); ++i) {
    EXPECT_LE(frames[i].size(), limits::kFrameBytes);
    std::vector<Bytes> fewer = frames;
    fewer.erase(fewer.begin() + static_cast<ptrdiff_t>(i));
    EXPECT_FALSE(decoded(fewer)) << i;
  }
}

TEST(Codec, RefusesCutAndOversizedFrames) {
  EXPECT_FALSE(decoded({}));
  for (const Message& message : messages(1)) {
    std::vector<Bytes> frames = bytes_of(kWorker, message);
    frames.emplace_back(limits::kFrameBytes + 1);
    EXPECT_FALSE(decoded(frames));
    frames.pop_back();
    for (size_t i = 0; i < frames.size(); ++i) {
      for (std::vector<Bytes> cut = frames; !cut[i].empty();) {
        cut[i].pop_back();
        ASSERT_FALSE(decoded(cut)) << "frame " << i << " cut to " << cut[i].size();
      }
    }
  }
}

TEST(Codec, AMutatedHeaderIsRefusedOrReadsAsASoundMessage) {
  std::mt19937 random(1);
  size_t refused = 0;
  for (uint64_t seed = 0; seed < 500; ++seed) {
    for (const Message& message : messages(seed)) {
      std::vector<Bytes> frames = bytes_of(kWorker, message);
      frames[0][random() % frames[0].size()] ^= static_cast<std::byte>(1 + random() % 255);
      if (const std::optional<Envelope> envelope = decoded(frames)) {
        // Encoding reads every array, so one that points outside the payload shows here.
        ASSERT_TRUE(decoded(bytes_of(envelope->sender, envelope->message)));
      } else {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 500U);
}

class Sockets : public testing::Test {
 protected:
  // The bound only keeps a failure from hanging.
  static std::optional<Envelope> next(Socket& socket) {
    for (int i = 0; i < 3000; ++i) {
      if (std::optional<Envelope> envelope = socket.receive()) return envelope;
      Socket::wait(std::array{&socket}, -1, Millis(10));
    }
    return std::nullopt;
  }

  void expect_service() {
    Socket worker = Socket::connect(workers_, server_.endpoint());
    worker.send({kServer.node, Pull{.step = 4}});
    const Envelope request = next(server_).value();
    EXPECT_TRUE(request.sender == kWorker && request.message == Message(Pull{.step = 4}));
    const Message reply = large_message();
    server_.send({kWorker.node, reply});
    EXPECT_TRUE(next(worker).value().message == reply);
  }

  Key key_ = Key::random();
  Network servers_{kServer, key_, false};
  Network workers_{kWorker, key_, false};
  Socket server_ = Socket::listen(servers_);
};

TEST_F(Sockets, DropAndCountWhatIsNotTheirsAndStillServe) {
  zmq::context_t context;
  zmq::socket_t peer(context, zmq::socket_type::dealer);
  peer.set(zmq::sockopt::linger, 0);
  Authenticator authenticator(context, key_, kServer.job, false);
  authenticator.identify(peer, Address::parse(server_.endpoint()).port);
  peer.connect(server_.endpoint());
  const Bytes good = bytes_of(kWorker, Plan())[0];
  const std::vector<std::vector<Bytes>> bad = {
      {Bytes()},
      {Bytes(64, std::byte{0xff})},
      {good, Bytes(limits::kFrameBytes + 1)},
      bytes_of({kWorker.job + 1, 1, kWorker.node}, Plan()),
      // ZeroMQ cuts the connection for this one, so it comes last.
      {Bytes(5 * limits::kFrameBytes)}};
  for (size_t sent = 0; sent < bad.size(); ++sent) {
    for (const Bytes& frame : bad[sent]) {
      const bool last = &frame == &bad[sent].back();
      ASSERT_TRUE(
          peer.send(zmq::buffer(frame), last ? zmq::send_flags::none : zmq::send_flags::sndmore));
    }
    for (int i = 0; i < 3000 && server_.dropped() == sent; ++i) {
      Socket::wait(std::array{&server_}, -1, Millis(10));
      ASSERT_FALSE(server_.receive()) << sent;
    }
    ASSERT_EQ(server_.dropped(), sent + 1);
  }
  expect_service();
}

// Each of these connections tends to get the descriptor of the one before it.
TEST_F(Sockets, DoNotCountSoundPeersThatCameAndWentWhileTheListenerWasBusy) {
  for (int peers = 0; peers < 10; ++peers) {
    {
      Socket peer = Socket::connect(workers_, server_.endpoint());
      peer.send({kServer.node, Plan()});
      Socket::wait(std::array{&server_}, -1, Millis(30'000));
      ASSERT_TRUE(next(server_));
    }
    std::this_thread::sleep_for(Millis(10));
  }
  EXPECT_FALSE(server_.receive());
  EXPECT_EQ(server_.dropped(), 0U);
}

TEST_F(Sockets, NeverBlockOnAPeerThatIsUnknownOrDoesNotRead) {
  server_.send({kWorker.node, Plan()});
  const Socket deaf = Socket::listen(servers_);
  Socket worker = Socket::connect(workers_, deaf.endpoint());
  const Message message = Params{.dense = counting(1 << 16)};
  for (int i = 0; i < 1000; ++i) worker.send({kServer.node, message});
  expect_service();
}

}  // namespace
}  // namespace oarlock
