#include "launch/runtime/local_cluster.h"

#include <poll.h>

#include <array>
#include <thread>

namespace oarlock {
namespace {

class LocalTraining final : public LocalCluster {
 public:
  explicit LocalTraining(Setup setup) : setup_(std::move(setup)), thread_([this] { run(); }) {}
  ~LocalTraining() override {
    dismiss();
    thread_.join();
  }

 private:
  void run() {
    try {
      ThreadPool pool(setup_.worker_threads);
      WorkerNode worker(setup_, 0, pool, worker_box(), true);
      const std::unique_ptr<ServerNode> server = make_server(setup_, pool, worker.resident());
      Outbox requests;
      for (bool failed = false; !exchange(*server, worker.worker(), requests);) {
        try {
          if (requests.empty() && (failed || !worker.work(requests))) wait(Millis(-1));
        } catch (const std::exception&) {
          // The server can still save, unless its parameters are on the worker's GPU.
          if (worker.resident() != nullptr) throw;
          failed = true;
          worker_box().set_failure(current_failure());
        }
      }
    } catch (const std::exception&) {
      server_box().set_failure(current_failure());
    }
  }

  Setup setup_;
  std::thread thread_;
};

}  // namespace

void LocalCluster::carry_out(const ProcessAction& action) {
  (action.node.role == Role::kServer ? server_ : worker_) = {0, action.incarnation, action.node};
  started_ = server_.incarnation != 0 && worker_.incarnation != 0;
  started_.notify_all();
}

std::vector<Envelope> LocalCluster::receive() {
  server_box_.take_urgent();
  return {{server_, {}, server_box_.heartbeat()}, {worker_, {}, worker_box_.heartbeat()}};
}

void LocalCluster::send(const Outgoing& outgoing) {
  (outgoing.to == server_.node ? server_box_ : worker_box_)
      .post_plan(std::get<Plan>(outgoing.message));
}

void LocalCluster::dismiss() {
  server_box_.post_plan({.version = UINT64_MAX, .exit = true});
  started_ = true;
  started_.notify_all();
}

std::unique_ptr<ServerNode> LocalCluster::make_server(const Setup& setup, ThreadPool& pool,
                                                      ResidentDense* resident) {
  started_.wait(false);
  server_box_.start_monitoring(setup, {Role::kServer});
  worker_box_.start_monitoring(setup, {Role::kWorker});
  auto server = std::make_unique<ServerNode>(setup, server_, pool, server_box_, resident);
  server_box_.set_endpoint("in process");
  return server;
}

std::optional<Plan> LocalCluster::exchange(ServerNode& server, Worker& worker, Outbox& requests) {
  worker.add_token(requests);
  for (Outgoing& request : requests) {
    // The worker waits while the server does its part on this thread.
    worker_box_.timer().handle(request.message);
    server_box_.timer().handle(request.message);
    server.server().handle({worker_, request.token, std::move(request.message)}, replies_);
  }
  requests.clear();
  if (std::optional<Plan> plan = server_box_.take_plan()) {
    if (plan->exit) {
      worker_box_.sign_off();
      return plan;
    }
    server.server().follow(*plan);
  }
  if (const std::optional<Plan> plan = worker_box_.take_plan()) worker.follow(*plan);
  server.process_pending(replies_);
  server_box_.timer().enter(Usage::kWaiting);
  for (Outgoing& reply : replies_) {
    worker.handle({server_, reply.token, std::move(reply.message)}, requests);
  }
  replies_.clear();
  return std::nullopt;
}

void LocalCluster::wait(Millis most) {
  std::array<pollfd, 2> wakes = {
      {{server_box_.wake_descriptor(), POLLIN}, {worker_box_.wake_descriptor(), POLLIN}}};
  poll(wakes.data(), wakes.size(), static_cast<int>(most.count()));
}

std::unique_ptr<Cluster> start_local_cluster(const Setup& setup) {
  return std::make_unique<LocalTraining>(setup);
}

}  // namespace oarlock
