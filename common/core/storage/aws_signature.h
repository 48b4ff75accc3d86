#pragma once

// AWS's Signature Version 4. Debian 12's libcurl has one too, but signs paths and queries wrongly.

#include <ctime>
#include <map>
#include <string>

#include "common/core/storage/http_client.h"

namespace oarlock::aws {

struct Credentials {
  bool empty() const { return id.empty(); }

  std::string id;
  std::string secret;
  std::string token;
  std::string source;  // Where they came from, for messages.
  time_t expires = 0;  // 0 if they do not.
};

struct Call {
  std::string method = "GET";
  std::string endpoint;                        // "https://host:port"
  std::string path = "/";                      // Not escaped.
  std::map<std::string, std::string> query;    // Not escaped.
  std::map<std::string, std::string> headers;  // Their names are in lower case.
  Content body;
};

// The request for `call`, which is not signed if `credentials` are empty. The signature covers a
// small body. Hashing a large one would halve an upload's speed, and what we store has checksums.
http::Request sign(Call call, const Credentials& credentials, const std::string& region,
                   const std::string& service, time_t now);

}  // namespace oarlock::aws
