#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace oarlock {

// As a host: every interface of this one.
inline constexpr std::string_view kAnyHost = "*";

struct Address {
  // HOST:PORT or [IPV6]:PORT, with or without "tcp://". Throws InputError.
  static Address parse(std::string_view text);
  std::string text() const;
  std::string endpoint() const { return "tcp://" + text(); }

  std::string host = "127.0.0.1";
  uint16_t port = 0;  // To listen on: any that is free.
};

// In these, a host is an IPv4 or IPv6 address in its usual text.

// What a name or an address stands for, best first. Empty if it is not known.
std::vector<std::string> resolve(const std::string& name);
bool is_loopback(const std::string& host);
// Whether a socket here can listen on it.
bool is_local(const std::string& host);
// Of the interfaces that are up, IPv4 first. Without a name, all but the loopback's; with one, that
// interface's, and it throws InputError if there are none.
std::vector<std::string> interface_hosts(const std::string& name = "");
// Our own end of the route there. Nothing if there is no route.
std::optional<std::string> host_towards(const std::string& host);

}  // namespace oarlock
