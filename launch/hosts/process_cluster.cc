#include "launch/hosts/process_cluster.h"

#include <thread>

#include "launch/hosts/children.h"
#include "launch/runtime/note_client.h"

namespace oarlock {
namespace {

class ProcessCluster final : public Cluster {
 public:
  ProcessCluster(const Setup& setup, NoteBoard& notes)
      : notes_(notes),
        network_(network_for(setup, {.job = setup.job_id})),
        socket_(Socket::listen(*network_)),
        common_{.run = setup.run,
                .coordinator = socket_.endpoint(),
                .job_id = setup.job_id,
                .key_file = setup.key_file,
                .encrypt = setup.encrypt},
        children_(!setup.command.empty()) {}

  void carry_out(const ProcessAction& action) override {
    if (action.kind == ProcessAction::Kind::kKill) return children_.kill(action.incarnation);
    ChildOptions options = common_;
    options.node = action.node;
    options.incarnation = action.incarnation;
    children_.start(options);
  }

  int descriptor() const override { return socket_.descriptor(); }
  bool has_more() override { return socket_.has_more(); }
  std::string endpoint() const override { return socket_.endpoint(); }
  uint64_t dropped_messages() const override { return socket_.dropped(); }
  const Network* network() const override { return network_.get(); }
  NoteBoard* notes() override { return &notes_; }
  void send(const Outgoing& outgoing) override { socket_.send(outgoing); }
  std::vector<ExitStatus> reap() override { return children_.reap(); }

  std::vector<Envelope> receive() override {
    std::vector<Envelope> messages;
    while (std::optional<Envelope> envelope = receive_past_notes(socket_, notes_)) {
      messages.push_back(std::move(*envelope));
    }
    return messages;
  }

  void await_exit(Millis most) override {
    const Millis deadline = steady_now() + most;
    while (reap(), !children_.incarnations().empty() && steady_now() < deadline) {
      receive();
      std::this_thread::sleep_for(Millis(1));
    }
  }

 private:
  NoteBoard& notes_;
  std::unique_ptr<Network> network_;
  Socket socket_;
  ChildOptions common_;
  Children children_;
};

}  // namespace

std::unique_ptr<Cluster> start_process_cluster(const Setup& setup, NoteBoard& notes) {
  return std::make_unique<ProcessCluster>(setup, notes);
}

}  // namespace oarlock
