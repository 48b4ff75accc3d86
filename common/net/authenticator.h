#pragma once

#include <mutex>
#include <string>
#include <thread>
#include <vector>
#include <zmq.hpp>

#include "common/net/key.h"

namespace oarlock {

// The ZAP handler of one ZeroMQ context. It makes the context's sockets prove that they have the
// run's key, and admits only peers that do. With encryption the proof is CURVE, with both sides'
// key pairs derived from the key. Without, it is a derived password, which differs for each port,
// so that whoever takes over a dead node's port learns nothing that opens another.
//
// A Network owns it. Any thread may call it.
class Authenticator {
 public:
  // Starts a thread that answers ZeroMQ's authentication requests. The destructor shuts the context
  // down, which ends that thread.
  Authenticator(zmq::context_t& context, const Key& key, uint64_t job, bool encrypt);
  ~Authenticator();
  Authenticator(const Authenticator&) = delete;
  Authenticator& operator=(const Authenticator&) = delete;

  // Makes `listener` demand the key. Call it before the socket binds.
  void guard(zmq::socket_t& listener) const;
  // Accepts the password of `port` from now on. Call it once a listener has bound that port.
  void open(uint16_t port);
  // Gives `socket` the credentials for the listener at `port`. Call it before the socket connects.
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
