#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string_view>
#include <utility>

namespace oarlock {

// A failure that is not the input's fault. The command exits 1.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// Something the user gave us is wrong; the message says where and why. The command exits 2.
class InputError : public Error {
 public:
  using Error::Error;
};

// A step's loss or gradient is not finite, and the step changed nothing.
class NotFinite : public Error {
 public:
  using Error::Error;
};

// `oarlock launch` has checkpointed on a signal. The program should exit, with status 0.
class JobStopped : public Error {
 public:
  using Error::Error;
};

// A stored file is sound, but from a later release. A reader may fall back from a damaged
// checkpoint to an older one, but never from one that throws this.
class NewerFormat : public InputError {
 public:
  using InputError::InputError;
};

inline void require_version(std::string_view what, int version, int newest) {
  if (version > newest) {
    throw NewerFormat("{} has format version {}, and this Oarlock reads up to {}; upgrade it", what,
                      version, newest);
  }
}

}  // namespace oarlock
