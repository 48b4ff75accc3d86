#pragma once

#include <fmt/core.h>

#include <stdexcept>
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

}  // namespace oarlock
