#include <poll.h>

#include <array>
#include <thread>

#include "launch/cluster/cluster.h"
#include "launch/cluster/nodes.h"

namespace oarlock {
namespace {

class LocalCluster final : public Cluster {
 public:
  explicit LocalCluster(Setup setup) : setup_(std::move(setup)) {}

  ~LocalCluster() override {
    server_box_.post_plan({.version = UINT64_MAX, .exit = true});
    if (thread_.joinable()) thread_.join();
  }

  // Its nodes cannot be lost, so the only orders are the two starts.
  void carry_out(const ProcessOrder& order) override {
    (order.node.role == Role::kServer ? server_ : worker_) = {0, order.incarnation, order.node};
    if (server_.incarnation != 0 && worker_.incarnation != 0)
      thread_ = std::thread([this] { run(); });
  }

  int descriptor() const override { return server_box_.news_descriptor(); }

  std::vector<Envelope> receive() override {
    server_box_.take_news();
    return {{server_, {}, server_box_.heartbeat()}, {worker_, {}, worker_box_.heartbeat()}};
  }

  void send(const Outgoing& outgoing) override {
    (outgoing.to == server_.node ? server_box_ : worker_box_)
        .post_plan(std::get<Plan>(outgoing.message));
  }

 private:
  void run() {
    try {
      ThreadPool pool(setup_.worker_threads);
      WorkerNode worker(setup_, 0, pool, worker_box_, true);
      ServerNode server(setup_, server_, pool, server_box_, worker.resident());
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
        server.server().follow(*plan);
      }
      if (const std::optional<Plan> plan = worker_box_.take_plan()) worker.worker().follow(*plan);
      server.settle(replies);
      for (Outgoing& reply : replies) {
        worker.worker().handle({server_, reply.stamp, std::move(reply.message)}, requests);
      }
      replies.clear();
      if (requests.empty() && !worker.work(requests)) {
        std::array<pollfd, 2> wakes = {
            {{server_box_.wake_descriptor(), POLLIN}, {worker_box_.wake_descriptor(), POLLIN}}};
        poll(wakes.data(), wakes.size(), -1);
      }
      worker.worker().stamp(requests);
      for (Outgoing& request : requests) {
        server.server().handle({worker_, request.stamp, std::move(request.message)}, replies);
      }
      requests.clear();
    }
  }

  Setup setup_;
  Identity server_;
  Identity worker_;
  Mailbox server_box_;
  Mailbox worker_box_{&server_box_};
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Cluster> start_local_cluster(const Setup& setup) {
  return std::make_unique<LocalCluster>(setup);
}

}  // namespace oarlock
