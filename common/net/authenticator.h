#pragma once

#include <mutex>
#include <string>
#include <thread>
#include <vector>
#include <zmq.hpp>

#include "common/net/key.h"

namespace oarlock {

// Has a context's sockets show the key, and admits only peers that do. With encryption that is by
// CURVE, with both sides' key pairs derived from it. Without, it is by a derived password, which
// differs for each port, so that whoever takes over a dead node's port learns nothing that opens
// another.
class Authenticator {
 public:
  // It answers ZeroMQ's authentication requests on a thread of its own, and shuts the context down
  // when it goes.
  Authenticator(zmq::context_t& context, const Key& key, uint64_t job, bool encrypt);
  ~Authenticator();
  Authenticator(const Authenticator&) = delete;
  Authenticator& operator=(const Authenticator&) = delete;

  // Before it binds, and then once its port is known.
  void guard(zmq::socket_t& listener) const;
  void open(uint16_t port);
  // Before it connects.
  void identify(zmq::socket_t& socket, uint16_t port) const;

 private:
  std::string password(uint16_t port) const;
  bool admits(const std::vector<zmq::message_t>& request);
  void answer();

  zmq::context_t& context_;
  Key key_;
  uint64_t job_;
  bool encrypt_;
  zmq::socket_t requests_;
  std::mutex mutex_;
  std::vector<uint16_t> ports_;
  std::thread thread_;
};

}  // namespace oarlock
