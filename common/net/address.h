#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace oarlock {

// The host to listen on in order to accept connections on every interface.
inline constexpr std::string_view kAnyHost = "*";

struct Address {
  // HOST:PORT or [IPV6]:PORT, with or without "tcp://". Throws InputError.
  static Address parse(std::string_view text);
  std::string text() const;
  std::string endpoint() const { return "tcp://" + text(); }

  std::string host = "127.0.0.1";
  uint16_t port = 0;  // When listening, 0 means any free port.
};

// In this header's functions, a host is an IPv4 or IPv6 address in its usual text form.

// The addresses that a name or an address resolves to, best first. Empty if it is not known.
std::vector<std::string> resolve(const std::string& name);
bool is_loopback(const std::string& host);
// Whether a socket on this machine can listen on `host`.
bool is_local(const std::string& host);
// The addresses of the interfaces that are up, IPv4 first. Without `name`, all but loopback
// addresses. With `name`, that interface's addresses; it throws InputError if there are none.
std::vector<std::string> interface_hosts(const std::string& name = "");
// The local address from which `host` is reached. Nothing if there is no route.
std::optional<std::string> host_towards(const std::string& host);

}  // namespace oarlock
