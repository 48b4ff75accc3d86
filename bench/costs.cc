// The processor time that a server and the coordinator spend on each unit of their work, as lines
// of JSON. bench/costs.py makes tables of it.

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <ctime>
#include <deque>
#include <numeric>
#include <random>

#include "common/core/error.h"
#include "common/net/socket.h"
#include "launch/coordinator/coordinator.h"
#include "pserver/shard/shard.h"

namespace oarlock {
namespace {

constexpr size_t kWorkers = 32;
constexpr size_t kDim = 16;
constexpr size_t kWarmRounds = 4;
constexpr Millis kPatience{30'000};

// Of all this process's threads, ZeroMQ's included, and of the kernel on their behalf.
double processor_seconds() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

double seconds_of(const auto& work) {
  const double start = processor_seconds();
  work();
  return processor_seconds() - start;
}

void print(const std::string& name, double seconds) {
  fmt::print("{{\"name\": \"{}\", \"seconds\": {}}}\n", name, seconds);
}

Envelope await(Socket& socket) {
  for (bool waited = false;; waited = true) {
    if (std::optional<Envelope> envelope = socket.receive()) return std::move(*envelope);
    if (waited) throw Error("the other process does not answer");
    Socket::wait(std::array{&socket}, -1, kPatience);
  }
}

// In each round, every peer sends one request over loopback and gets one reply. The peers are in
// another process, so that their time is left out.
struct Exchange {
  void ask(const Key& key, uint16_t port) const {
    std::deque<Network> networks;
    std::vector<Socket> sockets;
    for (uint32_t peer = 0; peer < peers; ++peer) {
      networks.emplace_back(Identity{1, peer + 1, {Role::kWorker, peer}}, key, encrypt,
                            Transport{false});
      sockets.push_back(Socket::connect(networks.back(), Address{.port = port}.endpoint()));
    }
    for (size_t round = 0; round < kWarmRounds + rounds; ++round) {
      for (size_t peer = 0; peer < peers; ++peer) sockets[peer].send({{}, request(round, peer)});
      for (Socket& socket : sockets) await(socket);
    }
  }

  // Returns the descriptor to which the port must be written.
  int start_peers(const Key& key) const {
    std::array<int, 2> ends{};
    const pid_t child = pipe(ends.data()) == 0 ? fork() : -1;
    if (child < 0) throw Error("cannot start a process: {}", system_reason());
    if (child > 0) return close(ends[0]), ends[1];
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    uint16_t port = 0;
    if (read(ends[0], &port, sizeof(port)) == sizeof(port)) ask(key, port);
    _exit(0);
  }

  // For one request and its reply.
  double seconds() const {
    const Key key = Key::random();
    const int to_peers = start_peers(key);  // While this process has no threads.
    Network network({.job = 1}, key, encrypt, {.shared_memory = false});
    Socket socket = Socket::listen(network);
    const uint16_t port = Address::parse(socket.endpoint()).port;
    if (write(to_peers, &port, sizeof(port)) != sizeof(port)) throw Error("the peers have gone");
    close(to_peers);
    Outbox outbox;
    const auto serve = [&](size_t requests) {
      for (size_t i = 0; i < requests; ++i) {
        answer(await(socket), outbox);
        for (const Outgoing& reply : outbox) socket.send(reply);
        outbox.clear();
      }
    };
    serve(kWarmRounds * peers);
    const double time = seconds_of([&] { serve(rounds * peers); });
    wait(nullptr);
    return time / static_cast<double>(rounds * peers);
  }

  bool encrypt;
  size_t peers;
  size_t rounds;
  std::function<Message(size_t round, size_t peer)> request;
  std::function<void(Envelope, Outbox&)> answer;
};

// The first of two shards, so that a step takes both round trips.
struct HalfModel {
  HalfModel(size_t workers, size_t tables, size_t floats)
      : store(options(tables, floats), pool), shard({.slices = workers}, store, pool) {}

  static StoreOptions options(size_t tables, size_t floats) {
    const OptimizerOptions adagrad{.type = OptimizerType::kAdagrad};
    const size_t size = std::max(floats, kAlignedFloats);
    return {{1, {{"ours", {size}}, {"theirs", {size}}}, std::vector(tables, TableSpec{"t", kDim})},
            adagrad,
            adagrad,
            0,
            2};
  }

  Pull pull(uint64_t step, const Array<Id>& ids) const {
    return {step, step + 1, CommitDecision(), std::vector(store.tables().size(), ids)};
  }

  Push push(uint64_t step, size_t slice, const Array<Id>& ids) const {
    return {step,
            {slice, slice + 1},
            {.count = 1, .samples = 1},
            ones.slice(0, store.exchanged_floats()),
            std::vector(store.tables().size(), SparseRows{ids, ones.slice(0, ids.size() * kDim)})};
  }

  // Those that are the shard's, as a message has them.
  Array<Id> own(std::vector<Id> ids) const {
    std::ranges::sort(ids, {}, key_of);
    ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
    ids.resize(ids_in(ids, store.ranges().partitions).end);
    return Array(std::move(ids));
  }

  Array<float> ones{std::vector<float>(size_t{1} << 20, 1)};
  ThreadPool pool{1};
  Store store;
  Shard shard;
};

// For each message in or out, in steps that carry no rows.
double message_seconds(bool encrypt, size_t workers, size_t tables, size_t floats, size_t steps) {
  HalfModel model(workers, tables, floats);
  const auto request = [&](size_t round, size_t peer) {
    return round % 2 == 0 ? Message(model.pull(round / 2, {})) : model.push(round / 2, peer, {});
  };
  const auto answer = [&](Envelope envelope, Outbox& outbox) {
    model.shard.handle(envelope.sender.node, std::move(envelope.message), outbox);
  };
  return Exchange{encrypt, workers, 2 * steps, request, answer}.seconds() / 2;
}

void measure_messages(bool encrypt) {
  constexpr size_t kTables = 64;
  constexpr size_t kFloats = size_t{1} << 16;
  const std::string suffix = encrypt ? " encrypted" : "";
  const double empty = message_seconds(encrypt, kWorkers, 1, 0, 100);
  print("message" + suffix, empty);
  print("lone message" + suffix, message_seconds(encrypt, 1, 1, 0, 1000));
  print("table" + suffix,
        (message_seconds(encrypt, kWorkers, kTables + 1, 0, 100) - empty) / kTables);
  // Half the messages carry the dense values.
  const double dense = message_seconds(encrypt, kWorkers, 1, kFloats, 10) - empty;
  print("byte" + suffix, dense / (kFloats * sizeof(float) / 2.0));
}

// Uniform ids in a table far larger than the caches: the worst case for rows that exist.
void measure_rows() {
  constexpr size_t kIds = size_t{1} << 21;
  constexpr size_t kDrawn = 4096;
  constexpr uint64_t kSteps = 20;
  HalfModel model(kWorkers, 1, 0);
  std::vector<Id> all(kIds);
  std::iota(all.begin(), all.end(), 0);
  Buffer<float*> created;
  model.store.tables()[0].find_or_create(model.own(std::move(all)), created);

  std::mt19937_64 random(1);
  Outbox outbox;
  const auto handle = [&](uint32_t worker, Message message) {
    model.shard.handle({Role::kWorker, worker}, std::move(message), outbox);
    outbox.clear();
  };
  double pulling = 0;
  double pushing = 0;
  double applying = 0;
  size_t sent = 0;
  size_t applied = 0;
  for (uint64_t step = 0; step < kSteps; ++step) {
    std::vector<Array<Id>> ids;
    std::vector<Id> together;
    for (size_t worker = 0; worker < kWorkers; ++worker) {
      std::vector<Id> drawn(kDrawn);
      std::ranges::generate(drawn, [&] { return random() % kIds; });
      together.insert(together.end(), drawn.begin(), drawn.end());
      sent += ids.emplace_back(model.own(std::move(drawn))).size();
    }
    applied += model.own(std::move(together)).size();
    pulling += seconds_of([&] {
      for (uint32_t w = 0; w < kWorkers; ++w) handle(w, model.pull(step, ids[w]));
    });
    pushing += seconds_of([&] {
      for (uint32_t w = 0; w < kWorkers; ++w) handle(w, model.push(step, w, ids[w]));
    });
    applying += seconds_of([&] { handle(0, model.pull(step + 1, {})); });
  }
  if (model.shard.step() != kSteps) throw Error("the shard has not made its steps");
  print("pull", pulling / static_cast<double>(sent));
  print("push", pushing / static_cast<double>(sent));
  print("apply", applying / static_cast<double>(applied));
}

// A coordinator of 1,000 workers and 100 servers, for whom the peers speak by turns. Its clock goes
// on as it would between that job's heartbeats.
class Crowd {
 public:
  Crowd() {
    for (const ProcessAction& action : coordinator_.take_actions())
      nodes_.push_back({1, action.incarnation, action.node});
    Outbox outbox;
    for (size_t i = 0; i < 4 * nodes_.size(); ++i, outbox.clear()) hear(heartbeat(), true, outbox);
    if (!coordinator_.settled()) throw Error("the job has not started");
  }

  static Heartbeat heartbeat() {
    return {"a-host-of-the-cluster", 1, "tcp://192.0.2.100:40000", {Activity::kStandingBy}};
  }

  // As the next node's.
  void hear(Heartbeat beat, bool has_plan, Outbox& outbox) {
    const Identity& node = nodes_[heard_++ % nodes_.size()];
    const Plan& plan = coordinator_.plan();
    if (node.node.role == Role::kServer)
      beat.progress.server.since = plan.servers[node.node.rank].since;
    beat.turns = heard_;
    beat.plan = has_plan ? plan.version : 0;
    coordinator_.handle({node, {}, std::move(beat)}, outbox);
    coordinator_.tick(Millis(heard_ / 5), outbox);
    coordinator_.take_actions();
  }

 private:
  Coordinator coordinator_{{.workers = 1000,
                            .shards = 100,
                            .slices = 1024,
                            .deadlines = {.suspect = Millis(2000), .heartbeat = Millis(15'000)}}};
  std::vector<Identity> nodes_;
  size_t heard_ = 0;
};

// They come one at a time, and each wakes the coordinator.
double heartbeat_seconds(bool encrypt, bool has_plan) {
  Crowd crowd;
  const auto answer = [&](Envelope envelope, Outbox& outbox) {
    crowd.hear(std::get<Heartbeat>(std::move(envelope.message)), has_plan, outbox);
    if (outbox.size() != 1) throw Error("a steady job's plans have changed");
    outbox[0].incarnation = envelope.sender.incarnation;
  };
  return Exchange{encrypt, 1, 3000, [](size_t, size_t) { return Crowd::heartbeat(); }, answer}
      .seconds();
}

}  // namespace
}  // namespace oarlock

int main() try {
  oarlock::keep_freed_frames();
  oarlock::raise_descriptor_limit();
  for (const bool encrypt : {false, true}) {
    const std::string suffix = encrypt ? " encrypted" : "";
    oarlock::measure_messages(encrypt);
    oarlock::print("heartbeat" + suffix, oarlock::heartbeat_seconds(encrypt, true));
    oarlock::print("plan" + suffix, oarlock::heartbeat_seconds(encrypt, false));
  }
  oarlock::measure_rows();
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
