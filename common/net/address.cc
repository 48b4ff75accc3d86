#include "common/net/address.h"

#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>
#include <set>

#include "common/core/error.h"
#include "common/core/file.h"
#include "common/core/text.h"

namespace oarlock {
namespace {

using Found = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Found look_up(const std::string& name, const char* port, int flags) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  return {getaddrinfo(name.c_str(), port, &hints, &found) == 0 ? found : nullptr, freeaddrinfo};
}

std::string host_of(const sockaddr* address) {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(address, address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6),
              host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return host.data();
}

// Binds or connects a datagram socket, which sends nothing, and gives its own address.
std::optional<std::string> try_socket(const std::string& host, const char* port,
                                      int (*call)(int, const sockaddr*, socklen_t)) {
  const Found found = look_up(host, port, AI_NUMERICHOST);
  const int descriptor = found ? socket(found->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
  if (descriptor < 0) return std::nullopt;
  sockaddr_storage storage{};
  auto* own = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  const bool done = call(descriptor, found->ai_addr, found->ai_addrlen) == 0 &&
                    getsockname(descriptor, own, &size) == 0;
  close(descriptor);
  return done ? std::optional(host_of(own)) : std::nullopt;
}

bool is_ipv4(const std::string& host) { return host.find(':') == std::string::npos; }

}  // namespace

Address Address::parse(std::string_view text) {
  std::string_view host = text.substr(text.starts_with("tcp://") ? 6 : 0);
  const size_t colon = host.rfind(':');
  const std::string_view port = colon == std::string_view::npos ? "" : host.substr(colon + 1);
  host = host.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  Address address{std::string(bracketed ? host.substr(1, host.size() - 2) : host)};
  const auto [end, error] = std::from_chars(port.data(), port.data() + port.size(), address.port);
  if (error != std::errc() || end != port.data() + port.size() || address.port == 0 ||
      address.host.empty() || (!bracketed && !is_ipv4(address.host))) {
    throw InputError("an address is HOST:PORT or [IPV6]:PORT, with a port from 1 to 65535; not {}",
                     quote(text));
  }
  return address;
}

std::string Address::text() const {
  return fmt::format("{}:{}", is_ipv4(host) ? host : "[" + host + "]",
                     port > 0 ? std::to_string(port) : "*");
}

std::vector<std::string> resolve(const std::string& name) {
  std::vector<std::string> hosts;
  const Found found = look_up(name, nullptr, 0);
  for (const addrinfo* each = found.get(); each != nullptr; each = each->ai_next) {
    std::string host = host_of(each->ai_addr);
    if (std::ranges::count(hosts, host) == 0) hosts.push_back(std::move(host));
  }
  return hosts;
}

bool is_loopback(const std::string& host) { return host.starts_with("127.") || host == "::1"; }

bool is_local(const std::string& host) { return try_socket(host, nullptr, bind).has_value(); }

std::optional<std::string> host_towards(const std::string& host) {
  return try_socket(host, "9", connect);
}

std::vector<std::string> interface_hosts(const std::string& name) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0)
    throw Error("cannot list the network's interfaces: {}", system_reason());
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::vector<std::string> hosts;
  std::set<std::string> names;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const int family = each->ifa_addr != nullptr ? each->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) || (each->ifa_flags & IFF_UP) == 0) continue;
    std::string host = host_of(each->ifa_addr);
    // A link-local address is of no use to other networks.
    if (host.find('%') != std::string::npos) continue;
    names.insert(each->ifa_name);
    if (name.empty() ? !is_loopback(host) : name == each->ifa_name)
      hosts.push_back(std::move(host));
  }
  if (hosts.empty() && !name.empty()) {
    throw InputError("this host has no interface {} with an address; it has {}", quote(name),
                     fmt::join(names, ", "));
  }
  std::stable_partition(hosts.begin(), hosts.end(), is_ipv4);
  return hosts;
}

}  // namespace oarlock
