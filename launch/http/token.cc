#include "launch/http/token.h"

#include <sodium.h>
#include <strings.h>

#include <algorithm>

#include "common/core/error.h"
#include "common/net/key.h"

namespace oarlock {

std::string read_token(const Path& path) {
  require_local(path, "the token file");
  std::string token = read_secret(path, "token");
  if (token.starts_with("\xEF\xBB\xBF")) token.erase(0, 3);  // Some editors start a file so.
  if (std::ranges::all_of(token, [](char c) { return c > ' ' && c < '\x7f'; })) return token;
  throw InputError("the token {} must be one word of ASCII; make one with `openssl rand -hex 32`",
                   path.string());
}

bool shows_token(std::string_view authorization, const std::string& token) {
  const auto take_scheme = [&](std::string_view scheme) {
    if (authorization.size() < scheme.size() ||
        strncasecmp(authorization.data(), scheme.data(), scheme.size()) != 0) {
      return false;
    }
    authorization.remove_prefix(scheme.size());
    return true;
  };
  std::string shown;
  if (take_scheme("Bearer ")) {
    shown = authorization;
  } else if (take_scheme("Basic ")) {
    shown.resize(authorization.size());
    size_t size = 0;
    if (sodium_base642bin(reinterpret_cast<unsigned char*>(shown.data()), shown.size(),
                          authorization.data(), authorization.size(), nullptr, &size, nullptr,
                          sodium_base64_VARIANT_ORIGINAL) != 0) {
      return false;
    }
    shown.resize(size);
    shown.erase(0, shown.find(':') + 1);
  }
  return shown.size() == token.size() &&
         sodium_memcmp(shown.data(), token.data(), token.size()) == 0;
}

}  // namespace oarlock
