#include "launch/hosts/process_cluster.h"

#include <thread>

#include "launch/hosts/children.h"

namespace oarlock {
namespace {

class ProcessCluster final : public Cluster {
 public:
  explicit ProcessCluster(const Setup& setup)
      : run_(setup.run),
        network_(network_for(setup, {.job = setup.job_id})),
        socket_(Socket::listen(*network_)),
        children_(!setup.command.empty()) {}

  void carry_out(const ProcessAction& action) override {
    if (action.kind == ProcessAction::Kind::kKill) return children_.kill(action.incarnation);
    children_.start({.run = run_,
                     .node = action.node,
                     .coordinator = endpoint(),
                     .incarnation = action.incarnation});
  }

  int descriptor() const override { return socket_.descriptor(); }
  bool has_more() override { return socket_.has_more(); }
  std::string endpoint() const override { return socket_.endpoint(); }
  uint64_t dropped_messages() const override { return socket_.dropped(); }
  const Network* network() const override { return network_.get(); }
  void send(const Outgoing& outgoing) override { socket_.send(outgoing); }
  std::vector<ExitStatus> reap() override { return children_.reap(); }

  std::vector<Envelope> receive() override {
    std::vector<Envelope> messages;
    while (std::optional<Envelope> envelope = socket_.receive()) {
      messages.push_back(std::move(*envelope));
    }
    return messages;
  }

  void await_exit(Millis most) override {
    const Millis deadline = steady_now() + most;
    while (reap(), !children_.incarnations().empty() && steady_now() < deadline) {
      std::this_thread::sleep_for(Millis(1));
    }
  }

 private:
  Path run_;
  std::unique_ptr<Network> network_;
  Socket socket_;
  Children children_;
};

}  // namespace

std::unique_ptr<Cluster> start_process_cluster(const Setup& setup) {
  return std::make_unique<ProcessCluster>(setup);
}

}  // namespace oarlock
