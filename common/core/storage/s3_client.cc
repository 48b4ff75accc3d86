#include "common/core/storage/s3_client.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "common/core/storage/aws_config.h"
#include "common/core/storage/refusal.h"
#include "common/core/text.h"

namespace oarlock::s3 {
namespace {

// The regions of buckets that have turned out to lie in another than the configured one.
class Regions {
 public:
  static Regions& all() {
    static auto& regions = *new Regions();  // Threads may use it while the process exits.
    return regions;
  }

  std::string of(const std::string& bucket, const std::string& usual) {
    const std::lock_guard lock(mutex_);
    return regions_.contains(bucket) ? regions_[bucket] : usual;
  }
  void set(const std::string& bucket, const std::string& region) {
    const std::lock_guard lock(mutex_);
    regions_[bucket] = region;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::string> regions_;
};

bool is_plain_name(std::string_view name) { return !name.empty() && http::escape(name) == name; }

// One request, through all its tries.
class Attempts {
 public:
  Attempts(const Request& request, aws::Config& config, const std::string& subject)
      : request_(request), config_(config), subject_(subject) {}

  http::Request prepare() {
    const Object& object = request_.object;
    region_ = Regions::all().of(object.bucket, config_.region());
    aws::Call call{request_.method, config_.s3_endpoint(), "/" + object.bucket,
                   request_.query,  request_.headers,      request_.body};
    if (!object.key.empty()) call.path += "/" + object.key;
    if (call.endpoint.empty()) {
      // AWS's certificate covers no name with more dots.
      const bool in_host = std::ranges::all_of(object.bucket, [](char c) {
        return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-';
      });
      call.endpoint = fmt::format("https://{}s3.{}.{}", in_host ? object.bucket + '.' : "", region_,
                                  aws::domain_of(region_));
      if (in_host) call.path = "/" + object.key;
    }
    endpoint_ = call.endpoint;
    credentials_ = request_.anonymous ? aws::Credentials() : config_.credentials();
    http::Request signed_request = aws::sign(call, credentials_, region_, "s3", time(nullptr));
    signed_request.sink = request_.sink;
    signed_request.certificates = config_.certificates();
    return signed_request;
  }

  std::optional<std::string> judge(const http::Reply& reply) {
    // A copy, or the end of an upload, can fail after its status has been sent.
    const bool fails_late =
        request_.method == "POST" || request_.headers.contains("x-amz-copy-source");
    if (reply.is_success() && !fails_late) return std::nullopt;
    const XmlElement error = XmlElement::parse(reply.body);
    if (reply.is_success() && error.name != "Error")
      return error.name.empty() ? std::optional("its answer was cut short") : std::nullopt;
    const std::string code = error.find("Code");
    const std::string said = fmt::format("{} answers with status {}{}{}", endpoint_, reply.status,
                                         code.empty() ? "" : ", ", http::escape(code));
    if (code == "NoSuchBucket") {
      throw InputError("cannot {}: {} has no bucket {}", subject_, endpoint_,
                       quote(request_.object.bucket));
    }
    if (request_.answers.contains(reply.status)) return std::nullopt;
    std::string region = reply.header("x-amz-bucket-region");
    if (region.empty()) region = error.find("Region");
    if (is_plain_name(region) && region != region_ && !std::exchange(has_moved_, true)) {
      Regions::all().set(request_.object.bucket, region);
      return said;
    }
    if ((code == "ExpiredToken" || code == "TokenRefreshRequired") &&
        !std::exchange(has_renewed_, true)) {
      config_.forget_credentials();
      return said;
    }
    if ((reply.status >= 500 && reply.status != 501) || reply.status == 429 ||
        reply.status == 408 || reply.is_success() || code == "RequestTimeout" ||
        code == "ConditionalRequestConflict" || code == "OperationAborted" ||
        code == "IncompleteBody" || code == "XAmzContentSHA256Mismatch") {
      return said;
    }
    refuse(reply.status, code, said);
  }

 private:
  // The store's own message is left out: for a bad signature it quotes the request, token and all.
  [[noreturn]] void refuse(long status, const std::string& code, const std::string& said) const {
    const auto fail = [&](const std::string& cause) {
      return InputError("cannot {}: {} ({})", subject_, cause, said);
    };
    const std::string& source = credentials_.source;
    if (code == "SignatureDoesNotMatch") throw fail("the secret key is wrong, in " + source);
    if (code == "InvalidAccessKeyId") throw fail("the access key is not known, in " + source);
    if (code == "ExpiredToken" || code == "InvalidToken")
      throw fail("the session token is wrong or has expired, for " + source);
    if (code == "RequestTimeTooSkewed") throw fail("this host's clock is wrong");
    if (status == 401 || status == 403) {
      throw fail(credentials_.empty()
                     ? "there are no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                       "AWS_PROFILE, or AWS_WEB_IDENTITY_TOKEN_FILE and AWS_ROLE_ARN"
                     : "access is denied to the credentials of " + source);
    }
    throw Error("cannot {}: {}", subject_, said);
  }

  const Request& request_;
  aws::Config& config_;
  const std::string& subject_;
  std::string region_;
  std::string endpoint_;
  aws::Credentials credentials_;
  bool has_moved_ = false;
  bool has_renewed_ = false;
};

}  // namespace

Object Object::of(const Path& path) {
  const std::string url = absolute_path(path);
  const std::string rest = url.substr(url.find("//") + 2);
  const size_t slash = std::min(rest.find('/'), rest.size());
  Object object{rest.substr(0, slash), rest.substr(std::min(slash + 1, rest.size()))};
  if (!is_plain_name(object.bucket))
    throw InputError("{} names no bucket; write s3://BUCKET/PATH", quote(path.native()));
  return object;
}

std::vector<http::Reply> send_all(std::span<const Request> requests,
                                  const std::string& subject) try {
  const std::shared_ptr<aws::Config> config = aws::Config::current();
  std::vector<http::Exchange> exchanges;
  for (const Request& request : requests) {
    const auto attempts = std::make_shared<Attempts>(request, *config, subject);
    exchanges.push_back({[attempts] { return attempts->prepare(); },
                         [attempts](const http::Reply& reply) { return attempts->judge(reply); }});
  }
  http::perform(exchanges, subject);
  std::vector<http::Reply> replies;
  replies.reserve(exchanges.size());
  for (http::Exchange& exchange : exchanges) replies.push_back(std::move(exchange.reply));
  return replies;
} catch (const InputError& error) {
  throw StoreRefused("{}", error.what());
}

http::Reply send(const Request& request, const std::string& subject) {
  return std::move(send_all({&request, 1}, subject)[0]);
}

}  // namespace oarlock::s3
