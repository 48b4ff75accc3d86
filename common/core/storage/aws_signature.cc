#include "common/core/storage/aws_signature.h"

#include <fmt/format.h>
#include <sodium.h>

#include <array>

namespace oarlock::aws {
namespace {

constexpr size_t kMostSignedBytes = size_t{1} << 20;

using Digest = std::array<unsigned char, crypto_hash_sha256_BYTES>;

const unsigned char* bytes_in(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

std::string hex_of(std::span<const unsigned char> bytes) {
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

std::string sha256(std::string_view text) {
  Digest digest;
  crypto_hash_sha256(digest.data(), bytes_in(text), text.size());
  return hex_of(digest);
}

Digest hmac(std::span<const unsigned char> key, std::string_view text) {
  crypto_auth_hmacsha256_state state;
  crypto_auth_hmacsha256_init(&state, key.data(), key.size());
  crypto_auth_hmacsha256_update(&state, bytes_in(text), text.size());
  Digest digest;
  crypto_auth_hmacsha256_final(&state, digest.data());
  return digest;
}

std::string hash_of_body(const Content& body) {
  if (body.bytes > kMostSignedBytes) return "UNSIGNED-PAYLOAD";
  std::string text(body.bytes, '\0');
  if (body.bytes > 0) body.read(0, text);
  return sha256(text);
}

}  // namespace

http::Request sign(Call call, const Credentials& credentials, const std::string& region,
                   const std::string& service, time_t now) {
  const std::string path = http::escape(call.path, "/");
  std::vector<std::string> pairs;
  for (const auto& [name, value] : call.query) pairs.push_back(name + '=' + http::escape(value));
  const std::string query = fmt::to_string(fmt::join(pairs, "&"));
  auto& headers = call.headers;
  headers["host"] = call.endpoint.substr(call.endpoint.find("//") + 2);
  if (!credentials.empty()) {
    tm parts{};
    std::array<char, 32> time{};
    std::strftime(time.data(), time.size(), "%Y%m%dT%H%M%SZ", gmtime_r(&now, &parts));
    const std::string day(time.data(), std::size("YYYYMMDD") - 1);
    const std::string payload = headers["x-amz-content-sha256"] = hash_of_body(call.body);
    headers["x-amz-date"] = time.data();
    if (!credentials.token.empty()) headers["x-amz-security-token"] = credentials.token;
    std::string lines;
    std::string names;
    for (const auto& [name, value] : headers) {
      lines += fmt::format("{}:{}\n", name, value);
      names += (names.empty() ? "" : ";") + name;
    }
    const std::string scope = fmt::format("{}/{}/{}/aws4_request", day, region, service);
    const std::string secret = "AWS4" + credentials.secret;
    const Digest key = hmac(
        hmac(hmac(hmac({bytes_in(secret), secret.size()}, day), region), service), "aws4_request");
    const std::string canonical =
        fmt::format("{}\n{}\n{}\n{}\n{}\n{}", call.method, path, query, lines, names, payload);
    const Digest signature = hmac(
        key, fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time.data(), scope, sha256(canonical)));
    headers["authorization"] =
        fmt::format("AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}",
                    credentials.id, scope, names, hex_of(signature));
  }
  http::Request request{call.method, call.endpoint + path + (query.empty() ? "" : "?") + query};
  for (const auto& [name, value] : headers)
    request.headers.push_back(fmt::format("{}: {}", name, value));
  request.body = std::move(call.body);
  return request;
}

}  // namespace oarlock::aws
