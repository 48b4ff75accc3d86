#include "launch/hosts/rendezvous.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <thread>

#include "common/core/process.h"
#include "common/core/text.h"
#include "common/formats/run_lock.h"
#include "launch/run/status.h"

namespace oarlock {
namespace {

// How long a shared run folder may take to show what the coordinator has just written there.
constexpr Millis kFolderDelay{4000};
// How long the coordinator gets to answer on the interface that the user has chosen.
constexpr Millis kPreference{4000};

bool is_wildcard(const std::string& host) { return host == "0.0.0.0" || host == "::"; }

// A name need not be known here, or yet.
bool may_be_a_host(const std::string& name) {
  const std::vector<std::string> hosts = resolve(name);
  if (!hosts.empty()) return std::ranges::none_of(hosts, is_wildcard);
  return std::isalnum(static_cast<unsigned char>(name[0])) != 0 &&
         std::ranges::all_of(name, [](unsigned char c) {
           return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_';
         });
}

// A name that stands for the loopback here, as Debian has a host's own, means more to other hosts.
std::string host_to_bind(const std::string& name) {
  const std::vector<std::string> hosts = resolve(name);
  const auto local = std::ranges::find_if(hosts, is_local);
  const bool exact =
      local != hosts.end() && (*local == name || name == "localhost" || !is_loopback(*local));
  return exact && !is_wildcard(*local) ? *local : std::string(kAnyHost);
}

std::optional<Listening> listening_as_told(const NetworkOptions& network) {
  if (!network.advertise.empty() && !may_be_a_host(network.advertise)) {
    throw InputError("--advertise takes one host's name or address, with no port; not {}",
                     quote(network.advertise));
  }
  if (!network.interface.empty()) {
    const std::string host = interface_hosts(network.interface)[0];
    return Listening{{host, network.port}, network.advertise.empty() ? host : network.advertise};
  }
  if (network.advertise.empty()) return std::nullopt;
  return Listening{{host_to_bind(network.advertise), network.port}, network.advertise};
}

// By default, where the route to the coordinator leaves this host.
Listening listening_towards(const std::string& coordinator, const CoordinatorInfo& info,
                            uint16_t port) {
  if (!is_local(coordinator)) return {{host_towards(coordinator).value_or(coordinator), port}};
  return {{info.any_host ? std::string(kAnyHost) : coordinator, port}};
}

// Tries a coordinator's addresses side by side. await_rendezvous owns it and polls it.
class Search {
 public:
  // Without `info` the search has no key, and can only learn that someone is there.
  Search(const std::optional<CoordinatorInfo>& info, const NetworkOptions& network)
      : network_({.job = info ? info->job_id : 0}, key_of(info), !info || info->encrypt) {
    if (network.coordinator) {
      names_ = {network.coordinator->host};
      port_ = network.coordinator->port;
    } else if (info) {
      names_ = info->hosts;
      port_ = info->port;
      // Addresses that every host has, such as the loopback, lead to someone else here.
      if (info->host_name != host_name() && !std::ranges::all_of(names_, is_local))
        std::erase_if(names_, is_local);
    }
    if (!network.interface.empty()) own_hosts_ = interface_hosts(network.interface);
  }

  std::optional<Address> accepted() {
    if (steady_now() >= renewal_) renew();
    for (auto& [address, socket] : probes_) {
      const Socket::Handshake handshake = socket.handshake();
      if (handshake == Socket::Handshake::kAccepted) return address;
      if (handshake == Socket::Handshake::kRefused && !refused_since_)
        refused_since_ = steady_now();
    }
    return std::nullopt;
  }

  bool is_refused() const {
    return refused_since_ && steady_now() - *refused_since_ > kFolderDelay;
  }

  // Why the coordinator's key file could not be read, or empty.
  const std::string& key_fault() const { return key_fault_; }

  std::string describe() const {
    return fmt::format("port {} of {}{}", port_, fmt::join(names_, " or "),
                       probes_.empty() ? ", which has no address here" : "");
  }

 private:
  // coordinator.json may be left from an earlier start, and its key be gone. That is no error yet.
  Key key_of(const std::optional<CoordinatorInfo>& info) {
    try {
      if (info) return Key::read(info->key_file);
    } catch (const InputError& error) {
      key_fault_ = error.what();
    }
    return Key::random();
  }

  // A name may become known late, and ZeroMQ does not try again after a refusal.
  void renew() {
    renewal_ = steady_now() + Millis(500);
    if (std::erase_if(probes_, [](auto& probe) {
          return const_cast<Socket&>(probe.second).handshake() == Socket::Handshake::kRefused;
        }) == 0) {
      refused_since_.reset();
    }
    std::vector<std::string> hosts;
    for (const std::string& name : names_)
      std::ranges::copy(resolve(name), std::back_inserter(hosts));
    const auto by_another_interface = [&](const std::string& host) {
      return std::ranges::count(own_hosts_, host_towards(host).value_or("")) == 0;
    };
    // The chosen interface is preferred only at first, since the coordinator need not be on that
    // network at all.
    if (steady_now() - start_ < kPreference && !std::ranges::all_of(hosts, by_another_interface))
      std::erase_if(hosts, by_another_interface);
    for (const std::string& host : hosts) {
      if (std::ranges::any_of(probes_, [&](const auto& probe) { return probe.first.host == host; }))
        continue;
      const Address address{host, port_};
      probes_.emplace_back(address, Socket::probe(network_, address.endpoint()));
    }
  }

  std::string key_fault_;
  Network network_;
  std::vector<std::string> names_;
  uint16_t port_ = 0;
  std::vector<std::string> own_hosts_;
  std::vector<std::pair<Address, Socket>> probes_;
  Millis start_ = steady_now();
  Millis renewal_{0};
  std::optional<Millis> refused_since_;
};

// The instructions for bf16 are used only by a job that asks for that precision.
bool computes_alike(const CoordinatorInfo& info) {
  const auto precision = info.job.find("train.precision");
  const bool bf16 = precision != info.job.end() &&
                    precision->second.items == std::vector<Scalar>{std::string("bf16")};
  const auto used = [&](const std::string& instructions) {
    return bf16 ? instructions : instructions.substr(0, instructions.find(" with bf16"));
  };
  return used(info.instructions) == used(instruction_set());
}

void require_fit(const Path& run, const CoordinatorInfo& info) {
  if (info.build != own_build()) {
    throw InputError("the job in {} runs another build of Oarlock, whose bits may differ",
                     run.string());
  }
  if (!computes_alike(info)) {
    throw InputError(
        "this node computes with {} and the coordinator of {} with {}, which gives other bits; set "
        "OARLOCK_MAX_ISA=avx2 on every host, or use hosts of one kind",
        instruction_set(), run.string(), info.instructions);
  }
  if (!is_same_file(run, info.run)) {
    throw InputError(
        "the coordinator has the run folder at {}, and {} here is not that; every host must share "
        "it, under one path, unless it is in S3",
        info.run.string(), run.string());
  }
}

// Throws InputError to say why the key was refused. Returns, instead, if whoever refuses may just
// have got the port of an earlier start.
void explain_refusal(const Path& run, const NetworkOptions& network,
                     const std::optional<CoordinatorInfo>& info, const Search& search) {
  const bool is_current = info && RunLock::is_held(run);
  if (is_current && !search.key_fault().empty()) throw InputError("{}", search.key_fault());
  if (is_current && (!network.coordinator || network.coordinator->port == info->port)) {
    throw InputError(
        "what listens on {} refuses the key in {}: that file differs between the hosts, or it is "
        "another job's coordinator",
        search.describe(), info->key_file.string());
  }
  if (!network.coordinator) return;
  throw InputError(
      "what listens at {} is not the coordinator of {}: it belongs to another job, or that folder "
      "is not shared with its host",
      network.coordinator->text(), run.string());
}

}  // namespace

Address place_coordinator(const NetworkOptions& network, uint16_t port, CoordinatorInfo& info) {
  const std::optional<Listening> told = listening_as_told(network);
  Address address{std::string(kAnyHost), port};
  if (network.coordinator) {
    address = {host_to_bind(network.coordinator->host), network.coordinator->port};
    info.hosts = {network.coordinator->host};
  } else if (told) {
    address.host = told->address.host;
    info.hosts = {told->advertised};
  }
  info.any_host = address.host == kAnyHost;
  if (info.any_host) {
    std::ranges::copy(interface_hosts(), std::back_inserter(info.hosts));
    info.hosts.emplace_back("127.0.0.1");
  }
  return address;
}

std::optional<Rendezvous> await_rendezvous(const Path& run, const NetworkOptions& network,
                                           Millis patience, const Poll& poll, Log& log) {
  const std::optional<Listening> told = listening_as_told(network);
  if (!network.advertise.empty() && resolve(network.advertise).empty()) {
    log.warning(fmt::format("{} is not known here; if it is not to other hosts, the job will stall",
                            network.advertise));
  }
  const Millis start = steady_now();
  std::optional<CoordinatorInfo> info = read_coordinator_info(run);
  const uint64_t first_job = info ? info->job_id : 0;
  std::optional<Search> search(std::in_place, info, network);
  const Millis pause(is_url(run) ? 250 : 25);
  for (bool said = false;; std::this_thread::sleep_for(pause)) {
    poll();
    if (const std::optional<Address> address = search->accepted()) {
      require_fit(run, *info);
      if (told && is_loopback(told->address.host) && !is_local(address->host)) {
        throw InputError("the job has other hosts, and they cannot reach this one at {}",
                         told->advertised);
      }
      return Rendezvous{*info, address->endpoint(),
                        told.value_or(listening_towards(address->host, *info, network.port))};
    }
    // coordinator.json may be left from an earlier start.
    if (std::optional<CoordinatorInfo> now = read_coordinator_info(run); now) {
      if (!info || now->job_id != info->job_id) search.emplace(now, network);
      info = std::move(now);
    }
    if (info && info->job_id != first_job && info->end && !info->end->reason.empty()) {
      if (info->end->status == kBadInput) throw InputError("{}", info->end->reason);
      throw Error("{}", info->end->reason);
    }
    if (search->is_refused()) explain_refusal(run, network, info, *search);
    const Millis waited = steady_now() - start;
    if (waited > Millis(3000) && !std::exchange(said, true))
      log.info("waiting for the coordinator");
    if (patience.count() == 0 || waited < patience) continue;
    if (info && path_exists(status_path(run)) && read_status(run).state == "finished")
      return std::nullopt;
    const double seconds = static_cast<double>(patience.count()) / 1000;
    if (info || network.coordinator) {
      throw NoCoordinator(
          "no coordinator of {} has answered on {} within {} s (cluster.start_seconds); {}",
          run.string(), search->describe(), seconds,
          info && info->end && !info->end->reason.empty()
              ? "the last one said: " + info->end->reason
              : "if one was started, see its error");
    }
    throw NoCoordinator(
        "no coordinator has come to {} within {} s (cluster.start_seconds); is that folder shared "
        "or in S3, and has task 0 or a node with --role coordinator started without an error?",
        run.string(), seconds);
  }
}

}  // namespace oarlock
