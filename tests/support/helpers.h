#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "common/core/error.h"
#include "common/core/file.h"

namespace oarlock {

struct TempFolder : ScratchFolder {
  Path write(std::string_view name, std::string_view content) const {
    write_file(path() / name, content, Durability::kVisible);
    return path() / name;
  }
};

// EXPECT_THAT([&] { ... }, refuses("a.csv:3", "price")): throws InputError that says all of these.
template <typename... Parts>
auto refuses(const Parts&... parts) {
  return testing::ThrowsMessage<InputError>(testing::AllOf(testing::HasSubstr(parts)...));
}

}  // namespace oarlock
