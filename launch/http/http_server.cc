#include "launch/http/http_server.h"

// Boost 1.74 uses <utility> without including it.
// clang-format off
#include <utility>
#include <boost/asio/io_context.hpp>
// clang-format on

#include <fcntl.h>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <list>
#include <nlohmann/json.hpp>
#include <thread>

#include "common/core/error.h"
#include "common/core/text.h"
#include "common/protocol/messages.h"
#include "launch/http/token.h"

namespace oarlock {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using Tcp = asio::ip::tcp;
using SocketError = boost::system::error_code;

// A client has kRequestTime for a request's header. For a body, or to take a response, it has that
// long and a second for each kBytesPerSecond.
constexpr Millis kRequestTime{5000};
constexpr size_t kBytesPerSecond = size_t{1} << 20;
constexpr Millis kIdleTime{75'000};  // Longer than load balancers keep their connections.
// A request may already be on its way when the server starts to drain, or when it is refused.
constexpr Millis kLastCall{1000};

Millis time_for(size_t bytes) { return kRequestTime + Millis(1000 * bytes / kBytesPerSecond); }

std::string path_of(std::string_view target) {
  return unescape_percents(target.substr(0, target.find('?')));
}

std::vector<std::string> hosts_of(const Address& address) {
  return resolve(address.host == kAnyHost ? "0.0.0.0" : address.host);
}

}  // namespace

// All but `handler`, `pool` and `drained` is for the one thread that runs `io`.
class HttpServer::State {
 public:
  State(HttpOptions given, Handler given_handler);
  ~State();
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  void drain();
  void remove(const Connection& connection);

  HttpOptions options;
  Handler handler;
  asio::io_context io{1};
  std::optional<asio::thread_pool> pool;
  uint16_t port = 0;
  bool draining = false;
  std::atomic<bool> drained{false};
  size_t held_bytes = 0;  // The room that requests' bodies have been given.

 private:
  void accept();
  void admit(Tcp::socket socket);
  bool make_room();

  Tcp::acceptor acceptor_{io};
  asio::steady_timer pause_{io};
  std::list<std::shared_ptr<Connection>> connections_;
  std::thread thread_;
};

// One client. Its handlers keep it alive, and exactly one read, write or request is under way.
class HttpServer::Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(State& server, Tcp::socket socket)
      : server_(server), socket_(std::move(socket)), timer_(server.io) {}

  void await_request() {
    waiting_since_ = steady_now();
    if (buffer_.size() > 0) return read_header();
    is_idle_ = true;
    allow(server_.draining ? kLastCall : kIdleTime);
    socket_.async_wait(Tcp::socket::wait_read,
                       [self = shared_from_this()](const SocketError& error) {
                         self->is_idle_ = false;
                         error ? self->close() : self->read_header();
                       });
  }

  // Answers without reading the rest of the request, and so ends the connection.
  void refuse(HttpResponse response) {
    keep_alive_ = false;
    began_ = std::chrono::steady_clock::now();
    respond(std::move(response));
  }

  void hurry() {
    if (is_idle_) allow(kLastCall);
  }

  // Since when it has waited for its client's next header. Nothing while it has a request.
  std::optional<Millis> waiting_since() const { return waiting_since_; }

  void close() {
    const std::shared_ptr<Connection> self = shared_from_this();
    // The shutdown reaches any copy of the socket that a child process has inherited.
    SocketError ignored;
    socket_.shutdown(Tcp::socket::shutdown_both, ignored);
    socket_.close(ignored);
    timer_.cancel();
    release_room();
    server_.remove(*this);
  }

 private:
  // The read or write that is under way after this long fails.
  void allow(Millis time) {
    timer_.expires_after(time);
    timer_.async_wait([self = shared_from_this()](const SocketError& error) {
      if (error || self->timer_.expiry() > std::chrono::steady_clock::now()) return;
      SocketError ignored;
      self->socket_.cancel(ignored);
      // The operation may be between two of its parts, where it cannot be cancelled.
      if (self->socket_.is_open()) self->allow(Millis(10));
    });
  }

  void release_room() { server_.held_bytes -= std::exchange(room_, 0); }

  void read_header() {
    parser_.emplace();
    parser_->header_limit(limits::kRequestHeaderBytes);
    parser_->body_limit(server_.options.body_bytes);
    is_head_ = false;
    allow(kRequestTime);
    http::async_read_header(socket_, buffer_, *parser_,
                            [self = shared_from_this()](const SocketError& error, size_t) {
                              error ? self->fail(error) : self->take_header();
                            });
  }

  void fail(const SocketError& error) {
    if (!socket_.is_open()) return;
    if (error == asio::error::operation_aborted)
      return refuse(HttpResponse::error(408, "the request has not come in time"));
    if (error == http::error::body_limit) {
      return refuse(HttpResponse::error(
          413, fmt::format("the body passes the limit of {} bytes", server_.options.body_bytes)));
    }
    if (error == http::error::header_limit || error == http::error::buffer_overflow) {
      return refuse(HttpResponse::error(431, fmt::format("the header passes the limit of {} bytes",
                                                         limits::kRequestHeaderBytes)));
    }
    const bool is_malformed =
        error.category() == make_error_code(http::error::bad_method).category() &&
        error != http::error::end_of_stream && error != http::error::partial_message;
    is_malformed ? refuse(HttpResponse::error(400, "the request is not HTTP: " + error.message()))
                 : close();
  }

  void take_header() {
    if (!socket_.is_open()) return;  // It was closed to make room.
    waiting_since_.reset();
    const auto& head = parser_->get();
    is_head_ = head.method() == http::verb::head;
    request_ = {is_head_ ? "GET" : std::string(head.method_string()),
                path_of({head.target().data(), head.target().size()})};
    for (const auto& field : head) {
      std::string name(field.name_string());
      for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
      request_.headers[name] = std::string(field.value());
    }
    const HttpOptions& options = server_.options;
    is_public_ = options.is_public && options.is_public(request_.path) && parser_->is_done();
    if (!options.token.empty() && !is_public_ &&
        !shows_token(request_.headers["authorization"], options.token)) {
      HttpResponse response =
          HttpResponse::error(401, "send the header Authorization: Bearer TOKEN");
      response.headers["WWW-Authenticate"] = "Basic realm=\"oarlock\"";
      return refuse(std::move(response));
    }
    if (parser_->is_done()) return dispatch();
    // Beast compares the length with its limit too late for a body that is read apart.
    const size_t bytes = parser_->content_length().value_or(options.body_bytes);
    if (bytes > options.body_bytes) return fail(http::error::body_limit);
    if (!take_room(parser_->content_length().value_or(0))) return;
    allow(time_for(bytes));
    if (!boost::beast::iequals(head[http::field::expect], "100-continue")) return read_body();
    static constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
    asio::async_write(socket_, asio::buffer(kContinue.data(), kContinue.size()),
                      [self = shared_from_this()](const SocketError& error, size_t) {
                        error ? self->close() : self->read_body();
                      });
  }

  // Refuses the request unless its body may have this size.
  bool take_room(size_t bytes) {
    if (bytes <= room_) return true;
    if (server_.held_bytes - room_ + bytes > limits::kHeldRequestBytes) {
      refuse(HttpResponse::error(503, "the server holds too many large requests; try again"));
      return false;
    }
    release_room();
    server_.held_bytes += room_ = bytes;
    return true;
  }

  // In pieces, since a chunked body's size is known only as it comes.
  void read_body() {
    if (!take_room(parser_->get().body().size())) return;
    if (parser_->is_done()) return dispatch();
    parser_->eager(true);
    buffer_.reserve(kBufferBytes);  // Beast reads no more at once than the buffer has room for.
    http::async_read_some(socket_, buffer_, *parser_,
                          [self = shared_from_this()](const SocketError& error, size_t) {
                            error ? self->fail(error) : self->read_body();
                          });
  }

  void dispatch() {
    timer_.expires_at(asio::steady_timer::time_point::max());
    began_ = std::chrono::steady_clock::now();
    keep_alive_ = parser_->get().keep_alive();
    version_ = parser_->get().version();
    request_.body = std::move(parser_->get().body());
    if (!server_.pool || is_public_) return respond(answer());
    asio::post(*server_.pool, [self = shared_from_this()]() mutable {
      HttpResponse response = self->answer();
      asio::io_context& io = self->server_.io;
      asio::post(io, [self = std::move(self), response = std::move(response)]() mutable {
        self->respond(std::move(response));
      });
    });
  }

  HttpResponse answer() {
    HttpRequest request = std::move(request_);
    try {
      return server_.handler(request);
    } catch (const std::exception&) {
      const Failure failure = current_failure();
      return HttpResponse::error(failure.bad_input ? 400 : 500, failure.message);
    }
  }

  void respond(HttpResponse given) {
    waiting_since_.reset();
    release_room();
    keep_alive_ &= !server_.draining;
    response_ = {static_cast<http::status>(given.status), version_};
    response_.set(http::field::content_type, given.type);
    response_.set("X-Content-Type-Options", "nosniff");
    for (const auto& [name, value] : given.headers) response_.set(name, value);
    response_.keep_alive(keep_alive_);
    response_.content_length(given.body.size());
    if (!is_head_) response_.body() = std::move(given.body);
    if (server_.options.answered)
      server_.options.answered(given.status, std::chrono::steady_clock::now() - began_);
    allow(time_for(response_.body().size()));
    http::async_write(socket_, response_,
                      [self = shared_from_this()](const SocketError& error, size_t) {
                        self->response_ = {};
                        if (error) return self->close();
                        self->keep_alive_ ? self->await_request() : self->linger();
                      });
  }

  // Closing a socket with unread bytes resets it, and its client might never see the response.
  void linger() {
    SocketError ignored;
    socket_.shutdown(Tcp::socket::shutdown_send, ignored);
    waiting_since_ = Millis(0);
    allow(kLastCall);
    discard();
  }

  void discard() {
    buffer_.clear();
    socket_.async_read_some(
        buffer_.prepare(kBufferBytes / 4),
        [self = shared_from_this(), end = timer_.expiry()](const SocketError& error, size_t) {
          error || std::chrono::steady_clock::now() >= end ? self->close() : self->discard();
        });
  }

  static constexpr size_t kBufferBytes = size_t{1} << 16;

  State& server_;
  Tcp::socket socket_;
  asio::steady_timer timer_;
  boost::beast::flat_buffer buffer_{kBufferBytes};
  std::optional<http::request_parser<http::string_body>> parser_;
  HttpRequest request_;
  http::response<http::string_body> response_;
  std::optional<Millis> waiting_since_;
  std::chrono::steady_clock::time_point began_;
  size_t room_ = 0;  // Its share of State::held_bytes.
  unsigned version_ = 11;
  bool is_idle_ = false;  // No byte of the next request has come.
  bool is_head_ = false;
  bool is_public_ = false;
  bool keep_alive_ = false;
};

HttpServer::State::State(HttpOptions given, Handler given_handler)
    : options(std::move(given)), handler(std::move(given_handler)) {
  const std::vector<std::string> hosts = hosts_of(options.address);
  if (hosts.empty()) throw InputError("the host is not known");
  try {
    acceptor_ = Tcp::acceptor(io, {asio::ip::make_address(hosts[0]), options.address.port});
  } catch (const boost::system::system_error& error) {
    throw InputError("{}", error.code().message());
  }
  fcntl(acceptor_.native_handle(), F_SETFD, FD_CLOEXEC);  // Or a job's nodes would hold the port.
  port = acceptor_.local_endpoint().port();
  if (options.threads > 0) pool.emplace(options.threads);
  accept();
  thread_ = std::thread([this, work = asio::make_work_guard(io)] { io.run(); });
}

HttpServer::State::~State() {
  io.stop();
  thread_.join();
  if (pool) pool->stop();
  pool.reset();
}

void HttpServer::State::accept() {
  acceptor_.async_accept([this](const SocketError& error, Tcp::socket socket) {
    if (!error) admit(std::move(socket));
    if (draining) return;
    // The pause outlasts a lack of descriptors. On a job's port it also bounds what a flood takes
    // from the job.
    if (error) make_room();
    pause_.expires_after(Millis(error ? 20 : pool ? 0 : 2));
    pause_.async_wait([this](const SocketError&) { accept(); });
  });
}

// Closes the connection that has waited the longest for its client, so that idle and slow clients
// lock nobody out.
bool HttpServer::State::make_room() {
  const auto since = [](const auto& each) { return each->waiting_since().value_or(Millis::max()); };
  const auto oldest = std::ranges::min_element(connections_, {}, since);
  if (oldest == connections_.end() || !(*oldest)->waiting_since()) return false;
  (*oldest)->close();
  return true;
}

void HttpServer::State::admit(Tcp::socket socket) {
  fcntl(socket.native_handle(), F_SETFD, FD_CLOEXEC);
  SocketError ignored;
  socket.set_option(Tcp::no_delay(true), ignored);
  bool has_room = true;
  while (has_room && connections_.size() >= options.connections) has_room = make_room();
  const auto connection = std::make_shared<Connection>(*this, std::move(socket));
  connections_.push_back(connection);
  drained = false;
  if (has_room) return connection->await_request();
  connection->refuse(HttpResponse::error(
      503, fmt::format("the server has its limit of {} connections", options.connections)));
}

void HttpServer::State::remove(const Connection& connection) {
  connections_.remove_if([&](const auto& each) { return each.get() == &connection; });
  drained = draining && connections_.empty();
}

// Clients that the system has already connected are served too.
void HttpServer::State::drain() {
  draining = true;
  SocketError error;
  acceptor_.non_blocking(true, error);
  for (size_t left = options.connections; !error && left > 0; --left) {
    Tcp::socket socket = acceptor_.accept(error);
    if (!error) admit(std::move(socket));
  }
  acceptor_.close(error);
  for (const std::shared_ptr<Connection>& connection : connections_) connection->hurry();
  drained = connections_.empty();
}

HttpResponse HttpResponse::error(unsigned status, std::string_view message) {
  using nlohmann::json;
  return {status, json{{"error", message}}.dump(-1, ' ', false, json::error_handler_t::replace)};
}

HttpServer::HttpServer(HttpOptions options, Handler handler)
    : state_(std::make_unique<State>(std::move(options), std::move(handler))) {}

HttpServer::~HttpServer() = default;

uint16_t HttpServer::port() const { return state_->port; }
bool HttpServer::is_drained() const { return state_->drained; }

void HttpServer::drain() {
  asio::post(state_->io, [this] { state_->drain(); });
}

bool is_private_address(const Address& address) {
  const std::vector<std::string> hosts = hosts_of(address);
  return hosts.empty() || is_loopback(hosts[0]);
}

}  // namespace oarlock
