#include "launch/monitor/metrics_server.h"

// Boost 1.74 uses <utility> without including it.
// clang-format off
#include <utility>
#include <boost/asio/io_context.hpp>
// clang-format on

#include <fcntl.h>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/read_until.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <list>
#include <sstream>
#include <thread>

#include "common/core/error.h"

namespace oarlock {
namespace {

using Tcp = boost::asio::ip::tcp;
using SocketError = boost::system::error_code;

constexpr size_t kMostRequestBytes = 16384;
constexpr size_t kMostScrapers = 32;

struct Scraper {
  // Ends any pending read or write. The shutdown reaches any copy of the socket that a child has
  // inherited.
  void drop() {
    SocketError ignored;
    socket.shutdown(Tcp::socket::shutdown_both, ignored);
    socket.close(ignored);
  }

  Tcp::socket socket;
  std::string buffer;  // The request, and then the response.
};

std::string http_response(const char* status, const std::string& body, bool with_body = true) {
  return fmt::format(
      "HTTP/1.1 {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: "
      "{}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n{}",
      status, body.size(), with_body ? body : "");
}

}  // namespace

class MetricsServer::State {
 public:
  State(const Address& address, std::function<std::string()> text) : text_(std::move(text)) {
    const std::vector<std::string> hosts =
        resolve(address.host == kAnyHost ? "0.0.0.0" : address.host);
    const auto refusal = [&](const std::string& reason) {
      return InputError("cannot serve metrics at {}: {}", address.text(), reason);
    };
    if (hosts.empty()) throw refusal("the host is not known");
    try {
      acceptor_ = Tcp::acceptor(io_, {boost::asio::ip::make_address(hosts[0]), address.port});
    } catch (const boost::system::system_error& error) {
      throw refusal(error.code().message());
    }
    fcntl(acceptor_.native_handle(), F_SETFD, FD_CLOEXEC);  // Or the nodes would hold the port.
    accept();
    thread_ = std::thread([this] { io_.run(); });
  }

  ~State() {
    io_.stop();
    thread_.join();
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

 private:
  void accept() {
    acceptor_.async_accept([this](const SocketError& error, Tcp::socket socket) {
      if (!error) admit(std::make_shared<Scraper>(Scraper{std::move(socket)}));
      // This bounds what a flood takes from the job, and outlasts a lack of descriptors.
      pause_.expires_after(std::chrono::milliseconds(error ? 100 : 2));
      pause_.async_wait([this](const SocketError&) { accept(); });
    });
  }

  void admit(const std::shared_ptr<Scraper>& scraper) {
    fcntl(scraper->socket.native_handle(), F_SETFD, FD_CLOEXEC);
    // The oldest connection makes room, so idle connections lock nobody out.
    if (scrapers_.size() == kMostScrapers) dismiss(scrapers_.front());
    scrapers_.push_back(scraper);
    boost::asio::async_read_until(
        scraper->socket, boost::asio::dynamic_buffer(scraper->buffer, kMostRequestBytes),
        "\r\n\r\n", [this, scraper](const SocketError& error, size_t) {
          if (error) return dismiss(scraper);
          scraper->buffer = answer(scraper->buffer);
          boost::asio::async_write(
              scraper->socket, boost::asio::buffer(scraper->buffer),
              [this, scraper](const SocketError&, size_t) { dismiss(scraper); });
        });
  }

  void dismiss(const std::shared_ptr<Scraper>& scraper) {
    scraper->drop();
    scrapers_.remove(scraper);
  }

  std::string answer(const std::string& request) const {
    std::string method;
    std::string target;
    std::string version;
    std::istringstream(request) >> method >> target >> version;
    if (!version.starts_with("HTTP/1.")) return http_response("400 Bad Request", "not HTTP\n");
    if (method != "GET" && method != "HEAD")
      return http_response("405 Method Not Allowed", "use GET\n");
    if (target.substr(0, target.find('?')) != "/metrics")
      return http_response("404 Not Found", "the metrics are at /metrics\n", method == "GET");
    return http_response("200 OK", text_(), method == "GET");
  }

  std::function<std::string()> text_;
  boost::asio::io_context io_;
  Tcp::acceptor acceptor_{io_};
  boost::asio::steady_timer pause_{io_};
  std::list<std::shared_ptr<Scraper>> scrapers_;  // Oldest first.
  std::thread thread_;
};

MetricsServer::MetricsServer(const Address& address, std::function<std::string()> text)
    : state_(std::make_unique<State>(address, std::move(text))) {}

MetricsServer::~MetricsServer() = default;

}  // namespace oarlock
