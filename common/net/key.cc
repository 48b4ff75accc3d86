#include "common/net/key.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sodium.h>
#include <unistd.h>

#include "common/core/error.h"

namespace oarlock {

Key Key::random() {
  Secret bytes;
  randombytes_buf(bytes.data(), bytes.size());
  return Key(fmt::format("{:02x}", fmt::join(bytes, "")));
}

std::string read_secret(const Path& path, const char* kind) {
  namespace fs = std::filesystem;
  constexpr size_t kLeast = 16;
  constexpr size_t kMost = 4096;
  std::string text = read_file(path, kMost);
  const fs::perms exposed = (is_url(path) ? fs::perms::none : fs::status(path).permissions()) &
                            (fs::perms::others_read | fs::perms::others_write);
  if (exposed != fs::perms::none) {
    throw InputError("anyone may {} the {} {}; run chmod o-rw on it",
                     exposed == fs::perms::others_write ? "replace" : "read", kind, path.string());
  }
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  if (text.size() < kLeast) {
    throw InputError("the {} {} has fewer than {} bytes; make one with `openssl rand -hex 32`",
                     kind, path.string(), kLeast);
  }
  return text;
}

Key Key::read(const Path& path) { return Key(read_secret(path, "key")); }

void Key::write(const Path& path) const {
  const std::string text = text_ + "\n";
  if (is_url(path)) return write_file(path, text, Durability::kVisible);
  // mkostemp creates the file with mode 0600, so nobody else can ever open it.
  std::string temporary = path.string() + ".XXXXXX";
  const int descriptor = mkostemp(temporary.data(), O_CLOEXEC);
  const bool written = descriptor >= 0 && ::write(descriptor, text.data(), text.size()) ==
                                              static_cast<ssize_t>(text.size());
  if (descriptor >= 0 && close(descriptor) == 0 && written &&
      rename(temporary.c_str(), path.c_str()) == 0)
    return;
  const std::string reason = system_reason();
  unlink(temporary.c_str());
  throw Error("cannot write {}: {}", path.string(), reason);
}

Key::Secret Key::derive(uint64_t job, std::string_view purpose) const {
  const std::string text = fmt::format("oarlock/{}/{}/{}", job, purpose, text_);
  Secret secret;
  crypto_generichash(secret.data(), secret.size(), reinterpret_cast<const uint8_t*>(text.data()),
                     text.size(), nullptr, 0);
  return secret;
}

}  // namespace oarlock
