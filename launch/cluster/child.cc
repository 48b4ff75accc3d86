// A worker or a server as a process of its own, driven over ZeroMQ.

#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "common/net/socket.h"
#include "launch/cluster/cluster.h"
#include "launch/cluster/nodes.h"

namespace oarlock {
namespace {

constexpr Millis kBeat{50};
constexpr Millis kIdleWait{200};

// Beats and fetches plans on a thread of its own.
class HeartbeatThread {
 public:
  HeartbeatThread(Network& network, const std::string& coordinator, Mailbox& mailbox)
      : socket_(Socket::connect(network, coordinator)),
        mailbox_(mailbox),
        thread_([this] { run(); }) {}
  HeartbeatThread(const HeartbeatThread&) = delete;
  HeartbeatThread& operator=(const HeartbeatThread&) = delete;
  ~HeartbeatThread() {
    stopping_ = true;
    thread_.join();
  }

 private:
  void run() {
    Millis due{0};
    while (!stopping_) {
      if (mailbox_.take_news() || steady_now() >= due) {
        Heartbeat beat = mailbox_.heartbeat();
        beat.signal = terminated() ? SIGTERM : 0;
        socket_.send({}, beat);
        due = steady_now() + kBeat;
      }
      while (const std::optional<Envelope> envelope = socket_.receive()) {
        const auto* plan = std::get_if<Plan>(&envelope->message);
        if (plan == nullptr) continue;
        mailbox_.post_plan(*plan);
        if (plan->exit) return;
      }
      Socket::wait({&socket_, 1}, mailbox_.news_descriptor(),
                   std::max(due - steady_now(), Millis(0)));
    }
  }

  // The launcher starts us with the signal held back, so it stays pending.
  static bool terminated() {
    sigset_t pending;
    sigpending(&pending);
    return sigismember(&pending, SIGTERM) == 1;
  }

  Socket socket_;
  Mailbox& mailbox_;
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

void serve(const Setup& setup, size_t rank, Network& network, Mailbox& mailbox) {
  ThreadPool pool(setup.server_threads);
  ServerNode server(setup, rank, pool, mailbox);
  Socket socket = Socket::listen(network);
  mailbox.set_endpoint(socket.endpoint());
  Outbox outbox;
  while (true) {
    if (const std::optional<Plan> plan = mailbox.take_plan()) {
      if (plan->exit) return;
      server.shard().follow(*plan);
    }
    std::optional<Envelope> envelope = socket.receive();
    if (envelope)
      server.shard().handle(envelope->sender.node, std::move(envelope->message), outbox);
    for (const Outgoing& reply : outbox) socket.send(reply.to, reply.message);
    outbox.clear();
    server.settle(socket.dropped());
    if (!envelope) Socket::wait({&socket, 1}, mailbox.plan_descriptor(), kIdleWait);
  }
}

void work(const Setup& setup, Network& network, Mailbox& mailbox) {
  ThreadPool pool(setup.worker_threads);
  WorkerNode worker(setup, pool, mailbox);
  std::vector<Socket> servers;
  Outbox outbox;
  while (true) {
    if (const std::optional<Plan> plan = mailbox.take_plan()) {
      if (plan->exit) return;
      for (size_t i = servers.size(); i < plan->servers.size(); ++i) {
        servers.push_back(Socket::connect(network, plan->servers[i]));
      }
      worker.client().follow(*plan);
    }
    for (Socket& server : servers) {
      while (std::optional<Envelope> envelope = server.receive()) {
        worker.client().handle(envelope->sender.node, std::move(envelope->message), outbox);
      }
    }
    worker.client().tick(steady_now(), outbox);
    if (outbox.empty() && !worker.work(outbox)) {
      Socket::wait(servers, mailbox.plan_descriptor(), kIdleWait);
    }
    for (const Outgoing& request : outbox)
      servers[request.to.rank].send(request.to, request.message);
    outbox.clear();
  }
}

}  // namespace

int run_child(const ChildOptions& options) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != options.parent) return 1;  // It died before that took hold.
  prctl(PR_SET_NAME, "oarlock");              // Not "exe", in process listings.

  const Setup setup = read_setup(options.run);
  Network network({setup.job_id, setup.generation, static_cast<uint64_t>(getpid()), options.node});
  Mailbox mailbox;
  mailbox.set_progress({.step = setup.first_step, .samples = setup.first_samples});
  const HeartbeatThread heartbeats(network, options.coordinator, mailbox);
  try {
    if (options.node.role == Role::kServer) {
      serve(setup, options.node.rank, network, mailbox);
    } else {
      work(setup, network, mailbox);
    }
    return 0;
  } catch (const std::exception&) {
    // The coordinator reports it, once, and then ends us.
    Failure failure = current_failure();
    failure.message = to_string(options.node) + ": " + failure.message;
    mailbox.set_failure(failure);
    std::this_thread::sleep_for(std::chrono::seconds(10));
    return 1;
  }
}

}  // namespace oarlock
