#include <poll.h>

#include <array>
#include <thread>

#include "launch/cluster/cluster.h"
#include "launch/cluster/nodes.h"

namespace oarlock {
namespace {

constexpr NodeId kServer{Role::kServer, 0};
constexpr NodeId kWorker{Role::kWorker, 0};

class LocalCluster final : public Cluster {
 public:
  explicit LocalCluster(const Setup& setup) : thread_([this, setup] { run(setup); }) {}

  ~LocalCluster() override {
    server_box_.post_plan({.version = UINT64_MAX, .exit = true});
    thread_.join();
  }

  int descriptor() const override { return server_box_.news_descriptor(); }

  std::vector<Incoming> receive() override {
    server_box_.take_news();
    return {{kServer, server_box_.heartbeat()}, {kWorker, worker_box_.heartbeat()}};
  }

  void send(const Outgoing& outgoing) override {
    (outgoing.to == kServer ? server_box_ : worker_box_)
        .post_plan(std::get<Plan>(outgoing.message));
  }

 private:
  void run(const Setup& setup) {
    try {
      ThreadPool pool(setup.worker_threads);
      ServerNode server(setup, 0, pool, server_box_);
      WorkerNode worker(setup, 0, pool, worker_box_, &server.store());
      server_box_.set_endpoint("in process");
      exchange(server, worker);
    } catch (const std::exception&) {
      server_box_.set_failure(current_failure());
    }
  }

  void exchange(ServerNode& server, WorkerNode& worker) {
    Outbox requests;
    Outbox replies;
    while (true) {
      if (const std::optional<Plan> plan = server_box_.take_plan()) {
        if (plan->exit) return;
        server.shard().follow(*plan);
      }
      if (const std::optional<Plan> plan = worker_box_.take_plan()) worker.client().follow(*plan);
      if (requests.empty() && !worker.work(requests)) {
        std::array<pollfd, 2> plans = {
            {{server_box_.plan_descriptor(), POLLIN}, {worker_box_.plan_descriptor(), POLLIN}}};
        poll(plans.data(), plans.size(), -1);
      }
      for (Outgoing& request : requests) {
        server.shard().handle(kWorker, std::move(request.message), replies);
        server.settle();
      }
      requests.clear();
      for (Outgoing& reply : replies) {
        worker.client().handle(kServer, std::move(reply.message), requests);
      }
      replies.clear();
    }
  }

  Mailbox server_box_;
  Mailbox worker_box_;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Cluster> start_local_cluster(const Setup& setup) {
  return std::make_unique<LocalCluster>(setup);
}

}  // namespace oarlock
