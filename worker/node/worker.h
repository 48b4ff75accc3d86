#pragma once

#include <optional>

#include "worker/node/client.h"

namespace oarlock {

// A worker process from start to end: it has a Client for each generation, and lets through to it
// only the replies that fit its plan. It owns no socket, clock, thread or model.
class Worker {
 public:
  // Plans give the first step.
  explicit Worker(ClientOptions options) : options_(std::move(options)) {}

  void follow(const Plan& plan);
  void handle(Envelope envelope, Outbox& outbox);
  void tick(Millis now, Outbox& outbox);

  const Plan& plan() const { return plan_; }
  // From the first plan on.
  Client& client() { return *client_; }
  // If it has a need. After meeting that, call `served` with the time that it took.
  Client* pending_client();
  void served(Client::Need need, double milliseconds);

  // In lockstep. The next ticks send the command to every server, until each has acknowledged it.
  void command(Command::Kind kind, std::string path);
  bool command_is_done() const;
  const std::vector<CommandAck>& acks() const { return acks_; }  // By the servers' ranks.

  // The outbox must get this before it is delivered, and before the next plan.
  void add_token(Outbox& outbox) const;
  Progress progress() const;

 private:
  ClientOptions options_;
  Plan plan_;
  std::optional<Client> client_;
  double spent_ = 0;   // On this step so far.
  size_t slices_ = 1;  // That it is spent on.
  double pace_ = 0;

  Command command_;  // The latest.
  std::vector<CommandAck> acks_;
  Millis command_due_{0};
};

}  // namespace oarlock
