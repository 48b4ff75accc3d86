// The coordinator's notes, over a network that loses, repeats and delays messages.

#include "common/protocol/notes.h"

#include <gtest/gtest.h>

#include "tests/sim/world.h"

namespace oarlock::sim {
namespace {

using Kind = NoteRequest::Kind;

// Process 0 counts in a note, and removes it now and then. The others await the one that it posts
// last.
class NoteSchedule {
 public:
  explicit NoteSchedule(uint64_t seed) : world_(seed) {}

  void run() {
    for (size_t p = 0; p < processes_.size(); ++p) {
      p == 0 ? begin_next() : processes_[p].begin(Kind::kAwait, "end");
      repeat(p);
    }
    while (world_.now() < Millis(60'000)) world_.run_next();
    EXPECT_EQ(ended_.size(), processes_.size());
    EXPECT_EQ(board_.read("count"), expected_);
  }

 private:
  static constexpr uint64_t kRequests = 30;

  void carry(const std::function<void()>& arrive) {
    for (uint64_t copies = world_.between(0, 2); copies > 0; --copies)
      world_.after(world_.time_between(0, world_.chance(20) ? 3000 : 10), arrive);
  }

  void repeat(size_t p) {
    world_.after(Millis(100), [this, p] { repeat(p); });
    if (ended_.contains(p)) return;
    carry([this, p, request = processes_[p].request()] {
      board_.handle({.incarnation = p}, request);
      for (const Outgoing& reply : board_.take_replies())
        carry([this, reply] { answer(reply.incarnation, reply.message); });
    });
  }

  void answer(size_t p, const Message& message) {
    std::optional<std::string> found;
    if (ended_.contains(p) || !processes_[p].handle(message, found)) return;
    const NoteRequest& request = processes_[p].request();
    EXPECT_EQ(found, p > 0 ? "over" : request.kind == Kind::kRead ? expected_ : std::nullopt);
    request.name == "end" ? void(ended_.insert(p)) : begin_next();
  }

  void begin_next() {
    NoteRequester& writer = processes_[0];
    const uint64_t number = writer.request().number;
    if (number == kRequests) return writer.begin(Kind::kPost, "end", "over");
    if (number % 2 == 1) return writer.begin(Kind::kRead, "count");
    expected_ = world_.chance(70) ? std::optional(std::to_string(number)) : std::nullopt;
    writer.begin(expected_ ? Kind::kPost : Kind::kRemove, "count", expected_.value_or(""));
  }

  World world_;
  NoteBoard board_;
  std::array<NoteRequester, 3> processes_;
  std::optional<std::string> expected_;
  std::set<size_t> ended_;
};

TEST(Notes, EachRequestTakesEffectOnceAndInOrder) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    NoteSchedule(seed).run();
  }
}

}  // namespace
}  // namespace oarlock::sim
