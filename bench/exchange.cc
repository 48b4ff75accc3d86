// Pulls and pushes with no model round them, and their limits. Prints one JSON object.
//
//   bench_exchange table local|tcp|bare ROWS DIM THREADS
//   bench_exchange dense tcp|host|echo MEGABYTES
//   bench_exchange round-trip

#include "bench/exchange.h"

#include <fmt/format.h>

#include <fstream>
#include <numeric>

#include "common/net/socket.h"
#include "pserver/shard/shard.h"
#include "worker/backend/unique_ids.h"

namespace oarlock::bench {
namespace {

constexpr Identity kWorker{1, 2, {Role::kWorker}};
constexpr Identity kServer{1, 1, {Role::kServer}};

Envelope await(Socket& socket) {
  for (int second = 0; second < 600; ++second) {
    if (std::optional<Envelope> envelope = socket.receive()) return std::move(*envelope);
    Socket::wait(std::array{&socket}, -1, Millis(1000));
  }
  throw Error("the other process does not answer");
}

// One worker's link to a lone shard, in this process or in another.
class Link {
 public:
  Link(const StoreOptions& options, size_t threads, std::optional<Transport> transport) {
    if (!transport) {
      own_.emplace(options, threads);
      return;
    }
    const Key key = Key::random();
    process_.emplace([&](const auto& tell) {
      Server server(options, threads);
      Network network(kServer, key, false, *transport);
      Socket socket = Socket::listen(network);
      tell(Address::parse(socket.endpoint()).port);
      for (Outbox outbox;; outbox.clear()) {
        server.shard.handle(kWorker.node, await(socket).message, outbox);
        for (const Outgoing& reply : outbox) socket.send(reply);
      }
    });
    network_.emplace(kWorker, key, false, *transport);
    socket_ = Socket::connect(*network_, Address{.port = process_->port()}.endpoint());
  }

  void ask(std::vector<Array<Id>> ids) { send(Pull{.step = step_, .ids = std::move(ids)}); }
  Params answer() {
    if (socket_) return std::get<Params>(await(*socket_).message);
    return std::get<Params>(std::exchange(replies_, {}).at(0).message);
  }
  void push(Array<float> dense, std::vector<SparseRows> tables) {
    send(Push{step_++, {0, 1}, {.count = 1, .samples = 1}, std::move(dense), std::move(tables)});
  }

  // Of the process that holds the shard.
  size_t peak_bytes() const {
    std::ifstream status(fmt::format("/proc/{}/status", process_ ? process_->pid() : getpid()));
    for (std::string word; status >> word && word != "VmHWM:";) continue;
    size_t kilobytes = 0;
    status >> kilobytes;
    return 1024 * kilobytes;
  }

 private:
  struct Server {
    Server(const StoreOptions& options, size_t threads)
        : pool(threads), store(options, pool), shard({}, store, pool) {}
    ThreadPool pool;
    Store store;
    Shard shard;
  };

  void send(Message message) {
    if (socket_) return socket_->send({kServer.node, std::move(message)});
    own_->shard.handle(kWorker.node, std::move(message), replies_);
  }

  std::optional<Server> own_;
  Outbox replies_;
  std::optional<ServerProcess> process_;
  std::optional<Network> network_;
  std::optional<Socket> socket_;
  uint64_t step_ = 0;
};

// Not a value that bf16 holds, which would travel as half the bytes.
Array<float> some_gradient(size_t floats, bool in_shm = false) {
  const auto values = std::make_shared<ShmFloats>(floats, in_shm);
  std::fill_n(values->data(), floats, 0.1F);
  return values->share(values);
}

// A round removes a batch's repeats, pulls its rows and pushes a gradient for them. The next batch
// is made ready while the server works, as a worker does.
void measure_table(bool tcp, size_t rows, size_t dim, size_t threads) {
  const OptimizerOptions adagrad{.type = OptimizerType::kAdagrad};
  Link link({{1, {}, {{"table", dim, {.spread = 0.01F}}}}, adagrad, adagrad}, threads,
            tcp ? std::optional(Transport{.shared_memory = false}) : std::nullopt);
  const Array<float> gradient = some_gradient(kIdsInBatch * dim);
  UniqueIds unique;
  Array<Id> asked;
  const auto round = [&](std::span<const Id> next) {
    const Array<Id> ids = unique.find({&next, 1});
    if (!asked.empty()) {
      link.answer();
      link.push({}, {{asked, gradient.slice(0, asked.size() * dim)}});
    }
    link.ask({asked = ids});
  };
  std::vector<Id> fresh;
  for (size_t first = 0; first < rows + 2 * kIdsInBatch; first += kIdsInBatch) {
    fresh.resize(first < rows ? std::min(kIdsInBatch, rows - first) : 1);
    std::iota(fresh.begin(), fresh.end(), first < rows ? first : 0);
    round(fresh);
  }
  const size_t peak = link.peak_bytes();  // Before the batches below count towards it.
  const std::vector<std::vector<Id>> batches = uniform_batches(rows);
  size_t next = 0;
  const double seconds = seconds_each([&] { round(batches[next++ % batches.size()]); });
  fmt::print("{{\"rows_per_second\": {}, \"peak_bytes_per_row\": {}}}\n", kIdsInBatch / seconds,
             static_cast<double>(peak) / static_cast<double>(rows));
}

// A round pushes a gradient, which the server checks and applies by SGD, and pulls the weights.
double dense_seconds(bool shared_memory, size_t bytes) {
  const size_t floats = bytes / sizeof(float);
  Link link({.specs = {1, {{"weights", {floats}, {.spread = 1}}}}, .in_shm = shared_memory},
            available_cores(), Transport{shared_memory});
  const Array<float> gradient = some_gradient(round_up(floats, kAlignedFloats), shared_memory);
  return seconds_each([&] {
    link.push(gradient, {});
    link.ask({});
    link.answer();
  });
}

bool run(const std::vector<std::string>& words) {
  const auto is = [&](size_t count, const char* first) {
    return words.size() == count && words[0] == first;
  };
  if (is(1, "round-trip")) {
    fmt::print("{{\"seconds\": {}}}\n", echo_seconds(64));
  } else if (is(3, "dense")) {
    const size_t bytes = std::stoul(words[2]) << 20;
    const double seconds =
        words[1] == "echo" ? echo_seconds(bytes) : dense_seconds(words[1] == "host", bytes);
    fmt::print("{{\"bytes_per_second\": {}}}\n", 2 * static_cast<double>(bytes) / seconds);
  } else if (is(5, "table")) {
    const size_t rows = std::stoul(words[2]);
    const size_t dim = std::stoul(words[3]);
    const size_t threads = std::stoul(words[4]);
    if (words[1] != "bare") return measure_table(words[1] == "tcp", rows, dim, threads), true;
    fmt::print("{{\"rows_per_second\": {}, \"peak_bytes_per_row\": {}}}\n",
               kIdsInBatch / bare_table_seconds(rows, dim, threads), 2 * dim * sizeof(float));
  } else {
    return false;
  }
  return true;
}

}  // namespace
}  // namespace oarlock::bench

int main(int argc, char** argv) try {
  oarlock::keep_freed_frames();  // For the echo too.
  if (oarlock::bench::run({argv + 1, argv + argc})) return 0;
  fmt::print(stderr, "see the head of bench/exchange.cc for its arguments\n");
  return 2;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
