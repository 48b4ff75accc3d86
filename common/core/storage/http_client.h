#pragma once

// HTTP requests through libcurl, side by side and repeated until they succeed. The library is
// loaded on the first request, so that it costs other jobs nothing, and is the system's own, with
// the system's certificates.

#include <map>
#include <span>
#include <string>
#include <vector>

#include "common/core/storage/storage.h"

namespace oarlock::http {

struct Request {
  std::string method = "GET";
  std::string url;
  std::vector<std::string> headers;  // "name: value"
  Content body;
  Storage::Sink sink;        // If set, it gets the body of a successful reply.
  std::string certificates;  // A file of those to trust, in place of the system's.
};

struct Reply {
  bool is_success() const { return status >= 200 && status < 300; }
  // Empty if there is none. `name` is in lower case.
  std::string header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }

  long status = 0;
  std::map<std::string, std::string> headers;
  std::string body;
};

struct Exchange {
  std::function<Request()> prepare;  // Called for each try.
  // Why the request should be made again, or nothing if the reply is final. It may throw.
  std::function<std::optional<std::string>(const Reply&)> judge;
  Reply reply;
};

// Returns once each exchange has its final reply. Throws StoreUnreachable, naming `subject`, if
// none has succeeded for the patience of StorageWait, and InputError if the server cannot be
// trusted.
void perform(std::span<Exchange> exchanges, const std::string& subject);

// Escapes all but letters, digits, "-._~" and the characters of `kept`.
std::string escape(std::string_view text, std::string_view kept = "");
// Seconds since 1970, or nothing if `text` is no HTTP date.
std::optional<int64_t> parse_date(const std::string& text);

}  // namespace oarlock::http
