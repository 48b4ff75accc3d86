#pragma once

// S3's requests: where they go, and which of their failures pass.

#include <set>

#include "common/core/storage/aws_signature.h"
#include "common/core/storage/xml.h"

namespace oarlock::s3 {

struct Object {
  // Throws InputError unless `path` has a bucket's name.
  static Object of(const Path& path);

  std::string url() const { return fmt::format("s3://{}/{}", bucket, key); }

  std::string bucket;
  std::string key;  // Empty for the bucket itself.
};

struct Request {
  std::string method = "GET";
  Object object;
  std::map<std::string, std::string> query;
  std::map<std::string, std::string> headers;
  Content body;
  Storage::Sink sink;
  std::set<long> answers;  // The statuses, other than those of success, that the caller handles.
  bool anonymous = false;
};

// Makes the requests side by side. Throttling, broken transfers and a store that is down are waited
// out as StorageWait says. Any other failure throws, with a message that begins "cannot `subject`".
std::vector<http::Reply> send_all(std::span<const Request> requests, const std::string& subject);
http::Reply send(const Request& request, const std::string& subject);

}  // namespace oarlock::s3
