#include "common/net/authenticator.h"

#include <fmt/format.h>
#include <sodium.h>

#include <algorithm>
#include <csignal>
#include <zmq_addon.hpp>

#include "common/core/error.h"

namespace oarlock {
namespace {

Key::Secret public_half(const Key::Secret& secret) {
  Key::Secret half;
  crypto_scalarmult_base(half.data(), secret.data());
  return half;
}

zmq::const_buffer bytes(const Key::Secret& secret) { return {secret.data(), secret.size()}; }

// Compares in a time that does not depend on where the bytes differ.
bool equal(const zmq::message_t& given, const auto& wanted) {
  return given.size() == wanted.size() &&
         sodium_memcmp(given.data(), wanted.data(), wanted.size()) == 0;
}

}  // namespace

Authenticator::Authenticator(zmq::context_t& context, const Key& key, uint64_t job, bool encrypt)
    : context_(context),
      key_(key),
      job_(job),
      encrypt_(encrypt),
      requests_(context, zmq::socket_type::rep) {
  if (sodium_init() < 0) throw Error("cannot start libsodium");
  // Without a handler, CURVE would admit any client.
  requests_.set(zmq::sockopt::linger, 0);
  requests_.bind("inproc://zeromq.zap.01");
  thread_ = std::thread([this] { answer(); });
}

Authenticator::~Authenticator() {
  context_.shutdown();
  thread_.join();
}

std::string Authenticator::password(uint16_t port) const {
  return fmt::format("{:02x}", fmt::join(key_.derive(job_, fmt::format("port {}", port)), ""));
}

void Authenticator::guard(zmq::socket_t& listener) const {
  listener.set(zmq::sockopt::zap_domain, "oarlock");
  if (!encrypt_) return listener.set(zmq::sockopt::plain_server, true);
  listener.set(zmq::sockopt::curve_server, true);
  listener.set(zmq::sockopt::curve_secretkey, bytes(key_.derive(job_, "listener")));
}

void Authenticator::open(uint16_t port) {
  const std::lock_guard lock(mutex_);
  ports_.push_back(port);
}

void Authenticator::identify(zmq::socket_t& socket, uint16_t port) const {
  if (!encrypt_) {
    socket.set(zmq::sockopt::plain_username, "oarlock");
    return socket.set(zmq::sockopt::plain_password, password(port));
  }
  const Key::Secret secret = key_.derive(job_, "client");
  socket.set(zmq::sockopt::curve_serverkey, bytes(public_half(key_.derive(job_, "listener"))));
  socket.set(zmq::sockopt::curve_publickey, bytes(public_half(secret)));
  socket.set(zmq::sockopt::curve_secretkey, bytes(secret));
}

// A request is a version, its number, the domain, an address, a routing id, the mechanism, and then
// the client's public key or its name and password.
bool Authenticator::admits(const std::vector<zmq::message_t>& request) {
  const std::string_view mechanism = request.at(5).to_string_view();
  if (encrypt_)
    return mechanism == "CURVE" && equal(request.back(), public_half(key_.derive(job_, "client")));
  const std::lock_guard lock(mutex_);
  return mechanism == "PLAIN" && std::ranges::any_of(ports_, [&](uint16_t port) {
           return equal(request.back(), password(port));
         });
}

void Authenticator::answer() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  while (true) {
    try {
      std::vector<zmq::message_t> request;
      if (!zmq::recv_multipart(requests_, std::back_inserter(request))) continue;
      const std::array<std::string_view, 6> reply = {
          "1.0", request.at(1).to_string_view(), admits(request) ? "200" : "400", "", "", ""};
      for (const std::string_view& part : reply) {
        requests_.send(zmq::buffer(part),
                       &part == &reply.back() ? zmq::send_flags::none : zmq::send_flags::sndmore);
      }
    } catch (const zmq::error_t& error) {
      if (error.num() != EINTR) return;  // The context is shutting down.
    }
  }
}

}  // namespace oarlock
