#include "launch/runtime/local_cluster.h"

#include <thread>

#include "common/core/storage/storage.h"
#include "launch/runtime/native_worker.h"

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
    const StorageWait wait([this] {
      ++server_box().progress_counter();
      ++worker_box().progress_counter();
    });
    try {
      ThreadPool pool(setup_.worker_threads);
      NativeWorker worker(setup_, 0, pool, true);
      InProcessTransport transport(*this, setup_, pool, worker.resident());
      std::optional<Failure> failure;
      WorkerDriver driver(worker.client_options(), transport,
                          {.amend_report = [&](Heartbeat& report) { report.failure = failure; }});
      try {
        worker.run(driver);
      } catch (const std::exception&) {
        // The server can still save, unless its parameters are on the worker's GPU.
        if (worker.resident() != nullptr) throw;
        failure = current_failure();
        driver.run_until([] { return false; });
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
  (outgoing.to == server_.node ? server_box_ : worker_box_).post(outgoing.message);
}

void LocalCluster::dismiss() {
  server_box_.post(Dismissal());
  started_ = true;
  started_.notify_all();
}

std::unique_ptr<Cluster> start_local_cluster(const Setup& setup) {
  return std::make_unique<LocalTraining>(setup);
}

}  // namespace oarlock
