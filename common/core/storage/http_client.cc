#include "common/core/storage/http_client.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cctype>
#include <cstdio>
#include <list>
#include <mutex>
#include <utility>

#include "common/core/process.h"

namespace oarlock::http {
namespace {

constexpr size_t kParallel = 8;
constexpr long kBufferBytes = 1 << 19;
constexpr Millis kPollEvery{100};
constexpr Millis kFirstBackOff{50};
constexpr Millis kLongestBackOff{2000};
// A store that has never answered is more likely misnamed than down.
constexpr Millis kPatienceAtFirst{10'000};
constexpr Millis kUsualPatience{120'000};
constexpr Millis kWarnAfter{5000};
constexpr Millis kWarnEvery{30'000};

std::atomic<bool> has_answered{false};

// This process's failures since its last success. One outage counts against all requests, so that a
// job that gives up does not wait anew for each. Thread-safe.
class Outage {
 public:
  static Outage& own() {
    static Outage& outage = *new Outage();  // Threads may use it while the process exits.
    return outage;
  }

  // Returns when the outage began.
  Millis note_failure() {
    constexpr Millis kLongestGap{30'000};
    const std::lock_guard lock(mutex_);
    if (!latest_ || steady_now() - *latest_ > kLongestGap) began_ = steady_now();
    latest_ = steady_now();
    return began_;
  }

  void note_success() {
    const std::lock_guard lock(mutex_);
    latest_.reset();
  }

 private:
  std::mutex mutex_;
  Millis began_{0};
  std::optional<Millis> latest_;
};

class Curl {
 public:
  static const Curl& get() {
    static const Curl curl;
    return curl;
  }

 private:
  Curl() { global_init(CURL_GLOBAL_DEFAULT); }

  static void* load() {
    if (void* library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL)) return library;
    throw InputError("S3 needs libcurl, which on Debian is the package libcurl4: {}", dlerror());
  }

  void* library_ = load();

 public:
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a member's name
#define OARLOCK_CURL(name)      \
  decltype(&curl_##name) name = \
      reinterpret_cast<decltype(&curl_##name)>(dlsym(library_, "curl_" #name))
  OARLOCK_CURL(global_init);
  OARLOCK_CURL(getdate);
  OARLOCK_CURL(slist_append);
  OARLOCK_CURL(slist_free_all);
  OARLOCK_CURL(easy_init);
  OARLOCK_CURL(easy_setopt);
  OARLOCK_CURL(easy_getinfo);
  OARLOCK_CURL(easy_cleanup);
  OARLOCK_CURL(easy_strerror);
  OARLOCK_CURL(multi_init);
  OARLOCK_CURL(multi_add_handle);
  OARLOCK_CURL(multi_remove_handle);
  OARLOCK_CURL(multi_perform);
  OARLOCK_CURL(multi_poll);
  OARLOCK_CURL(multi_info_read);
  OARLOCK_CURL(multi_cleanup);
#undef OARLOCK_CURL
  // NOLINTEND(bugprone-macro-parentheses)
};

// A thread's open connections, lent to one `perform` at a time. Renewing credentials performs
// within another, and a forked child must leave its parent's connections alone.
class Connections {
 public:
  Connections() {
    if (idle().process == getpid()) multi_ = std::exchange(idle().multi, nullptr);
    if (multi_ == nullptr) multi_ = Curl::get().multi_init();
  }
  ~Connections() {
    idle().close();
    idle().multi = multi_;
    idle().process = getpid();
  }
  Connections(const Connections&) = delete;
  Connections& operator=(const Connections&) = delete;

  CURLM* multi() const { return multi_; }

 private:
  struct Idle {
    ~Idle() { close(); }
    void close() {
      if (multi != nullptr && process == getpid())
        Curl::get().multi_cleanup(std::exchange(multi, nullptr));
    }

    CURLM* multi = nullptr;
    pid_t process = 0;
  };

  static Idle& idle() {
    thread_local Idle idle;
    return idle;
  }

  CURLM* multi_ = nullptr;
};

// One try at an exchange.
class Transfer {
 public:
  Transfer(CURLM* multi, size_t number, Request request, Millis patience)
      : multi_(multi), number_(number), request_(std::move(request)) {
    const long silence = std::clamp<long>(patience.count() / 1000, 2, 20);
    request_.headers.emplace_back("Expect:");
    for (const std::string& header : request_.headers)
      headers_ = curl_.slist_append(headers_, header.c_str());
    set(CURLOPT_URL, request_.url.c_str());
    set(CURLOPT_HTTPHEADER, headers_);
    set(CURLOPT_USERAGENT, "oarlock");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_PATH_AS_IS, 1L);
    set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});  // One connection would be the limit.
    set(CURLOPT_CONNECTTIMEOUT, std::min(silence, 5L));
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, silence);
    set(CURLOPT_ERRORBUFFER, error_.data());
    set(CURLOPT_HEADERFUNCTION, &on_header);
    set(CURLOPT_WRITEFUNCTION, &on_body);
    for (const CURLoption data :
         {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_READDATA, CURLOPT_SEEKDATA})
      set(data, this);
    if (request_.sink) set(CURLOPT_BUFFERSIZE, kBufferBytes);
    if (!request_.certificates.empty()) set(CURLOPT_CAINFO, request_.certificates.c_str());
    set(CURLOPT_CUSTOMREQUEST, request_.method.c_str());
    if (request_.method == "HEAD") set(CURLOPT_NOBODY, 1L);
    if (request_.method == "PUT" || request_.method == "POST") {
      set(CURLOPT_UPLOAD, 1L);
      set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(request_.body.bytes));
      set(CURLOPT_UPLOAD_BUFFERSIZE, std::min<long>(kBufferBytes, request_.body.bytes));
      set(CURLOPT_READFUNCTION, &on_upload);
      set(CURLOPT_SEEKFUNCTION, &on_seek);
    }
    curl_.multi_add_handle(multi_, easy_);
  }
  ~Transfer() {
    curl_.multi_remove_handle(multi_, easy_);
    curl_.easy_cleanup(easy_);
    curl_.slist_free_all(headers_);
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  size_t number() const { return number_; }
  CURL* easy() const { return easy_; }
  uint64_t bytes() const { return sent_ + received_ + reply_.body.size(); }

  // Returns why the transfer has broken, or else fills in `reply`.
  std::optional<std::string> finish(CURLcode result, Reply& reply) {
    if (failure_) std::rethrow_exception(failure_);
    reply = std::move(reply_);
    reply.status = status();
    if (result == CURLE_OK) return std::nullopt;
    std::string reason = error_[0] != '\0' ? error_.data() : curl_.easy_strerror(result);
    if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE) {
      throw InputError("cannot trust {}: {}; name its certificates in AWS_CA_BUNDLE",
                       request_.url.substr(0, request_.url.find('/', std::size("https://"))),
                       reason);
    }
    return reason;
  }

 private:
  void set(CURLoption option, auto value) { curl_.easy_setopt(easy_, option, value); }

  long status() const {
    long status = 0;
    curl_.easy_getinfo(easy_, CURLINFO_RESPONSE_CODE, &status);
    return status;
  }

  // No exception may pass through libcurl.
  bool succeeds(const auto& work) noexcept {
    try {
      work();
    } catch (...) {
      failure_ = std::current_exception();
    }
    return !failure_;
  }

  static size_t on_header(char* data, size_t /*one*/, size_t size, Transfer* self) {
    const std::string_view line(data, size);
    if (const size_t colon = line.find(':'); colon != line.npos) {
      std::string name(line.substr(0, colon));
      for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
      const size_t first = std::min(line.find_first_not_of(" \t", colon + 1), size);
      self->reply_.headers[name] = line.substr(first, line.find_first_of("\r\n", first) - first);
    }
    return size;
  }

  static size_t on_body(char* data, size_t /*one*/, size_t size, Transfer* self) {
    const auto take = [&] {
      if (!self->request_.sink || self->status() / 100 != 2) {
        self->reply_.body.append(data, size);
        return;
      }
      self->request_.sink(self->received_, {data, size});
      self->received_ += size;
    };
    return self->succeeds(take) ? size : 0;
  }

  static size_t on_upload(char* data, size_t /*one*/, size_t room, Transfer* self) {
    const size_t size = std::min<uint64_t>(room, self->request_.body.bytes - self->sent_);
    if (size > 0 && !self->succeeds([&] { self->request_.body.read(self->sent_, {data, size}); }))
      return CURL_READFUNC_ABORT;
    self->sent_ += size;
    return size;
  }

  // libcurl itself sends a request again if a kept connection turns out to be closed.
  static int on_seek(Transfer* self, curl_off_t offset, int /*origin*/) {
    self->sent_ = offset;
    return CURL_SEEKFUNC_OK;
  }

  const Curl& curl_ = Curl::get();
  CURLM* multi_;
  size_t number_;
  Request request_;
  CURL* easy_ = curl_.easy_init();
  curl_slist* headers_ = nullptr;
  std::array<char, CURL_ERROR_SIZE> error_{};
  Reply reply_;
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
  std::exception_ptr failure_;
};

// The state of one call of `perform`.
class Performance {
 public:
  Performance(std::span<Exchange> exchanges, const std::string& subject)
      : exchanges_(exchanges), subject_(subject), tries_(exchanges.size()) {
    for (size_t i = 0; i < exchanges.size(); ++i) waiting_.emplace(Millis(0), i);
  }

  void run() {
    Millis poll_due = steady_now() + kPollEvery;
    while (true) {
      start_due();
      int running = 0;
      curl_.multi_perform(connections_.multi(), &running);
      const bool any_ended = finish_ended();
      if (transfers_.empty() && waiting_.empty()) return;
      if (steady_now() >= poll_due) {
        warn_of_silence();
        StorageWait::poll();
        poll_due = steady_now() + kPollEvery;
      }
      if (!any_ended)
        curl_.multi_poll(connections_.multi(), nullptr, 0, kFirstBackOff.count(), nullptr);
    }
  }

 private:
  // An exchange that is backing off keeps its place, so that a throttled store gets fewer requests.
  void start_due() {
    const auto may_start = [&](const auto& entry) {
      return tries_[entry.second] > 0 ? entry.first <= steady_now() : under_way_ < kParallel;
    };
    for (auto next = waiting_.begin(); next != waiting_.end();) {
      if (!may_start(*next)) {
        next = tries_[next->second] == 0 ? waiting_.upper_bound(Millis(0)) : waiting_.end();
        continue;
      }
      const size_t number = next->second;
      next = waiting_.erase(next);
      if (tries_[number]++ == 0) ++under_way_;
      transfers_.emplace_back(connections_.multi(), number, exchanges_[number].prepare(),
                              patience_);
    }
  }

  bool finish_ended() {
    bool any = false;
    int left = 0;
    while (const CURLMsg* message = curl_.multi_info_read(connections_.multi(), &left)) {
      const auto transfer = std::ranges::find(transfers_, message->easy_handle, &Transfer::easy);
      const size_t number = transfer->number();
      Exchange& exchange = exchanges_[number];
      std::optional<std::string> reason = transfer->finish(message->data.result, exchange.reply);
      transfers_.erase(transfer);
      if (!reason) reason = exchange.judge(exchange.reply);
      reason ? try_again(number, *reason) : note_success();
      any = true;
    }
    return any;
  }

  void note_success() {
    --under_way_;
    has_answered = true;
    Outage::own().note_success();
    succeeded_at_ = steady_now();
  }

  void warn(const std::string& reason) const {
    static std::atomic<Millis> next_warning{Millis(0)};
    if (steady_now() < next_warning.load()) return;
    next_warning = steady_now() + kWarnEvery;
    std::fputs(
        fmt::format("warning: cannot {} for now: {}; trying again\n", subject_, reason).c_str(),
        stderr);
  }

  void warn_of_silence() {
    uint64_t bytes = 0;
    for (const Transfer& transfer : transfers_) bytes += transfer.bytes();
    if (std::exchange(bytes_, bytes) != bytes || transfers_.empty()) moved_at_ = steady_now();
    if (steady_now() - std::max(moved_at_, succeeded_at_) >= kWarnAfter) warn("there is no answer");
  }

  void try_again(size_t number, const std::string& reason) {
    const Millis failing = steady_now() - std::min(succeeded_at_, Outage::own().note_failure());
    if (failing >= patience_) {
      throw StoreUnreachable("cannot {}: {}; gave up after {} s", subject_, reason,
                             failing.count() / 1000);
    }
    if (failing >= kWarnAfter) warn(reason);
    // At random, so that the nodes of a job do not all come back at once.
    const Millis most =
        std::min(kFirstBackOff * (1 << std::min(tries_[number], 8)), kLongestBackOff);
    waiting_.emplace(steady_now() + most / 2 + Millis(random_id() % (most.count() / 2)), number);
  }

  const Curl& curl_ = Curl::get();
  std::span<Exchange> exchanges_;
  const std::string& subject_;
  Millis patience_ =
      StorageWait::patience().value_or(has_answered ? kUsualPatience : kPatienceAtFirst);
  Millis succeeded_at_ = steady_now();
  Millis moved_at_ = succeeded_at_;
  uint64_t bytes_ = 0;  // Those of the transfers under way, at that time.
  std::vector<int> tries_;
  std::multimap<Millis, size_t> waiting_;  // By when each is due. Those not yet tried are at 0.
  size_t under_way_ = 0;                   // Tried, and without a final reply.
  Connections connections_;
  std::list<Transfer> transfers_;
};

}  // namespace

void perform(std::span<Exchange> exchanges, const std::string& subject) {
  Performance(exchanges, subject).run();
}

std::string escape(std::string_view text, std::string_view kept) {
  std::string escaped;
  for (const char c : text) {
    const bool plain = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
                       std::string_view("-._~").find(c) != text.npos || kept.find(c) != text.npos;
    escaped += plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return escaped;
}

std::optional<int64_t> parse_date(const std::string& text) {
  const time_t time = Curl::get().getdate(text.c_str(), nullptr);
  return time < 0 ? std::nullopt : std::optional<int64_t>(time);
}

}  // namespace oarlock::http
