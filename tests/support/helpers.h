#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

#include "common/core/error.h"
#include "common/core/file.h"

namespace oarlock {

// A fresh folder that goes away with the object.
class TempFolder {
 public:
  TempFolder() {
    std::string name = (std::filesystem::temp_directory_path() / "oarlock-test-XXXXXX").string();
    if (mkdtemp(name.data()) == nullptr) throw Error("cannot create {}", name);
    path_ = name;
  }
  ~TempFolder() { std::filesystem::remove_all(path_); }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;

  const Path& path() const { return path_; }
  Path write(std::string_view name, std::string_view content) const {
    write_file(path_ / name, content, Durability::kVisible);
    return path_ / name;
  }

 private:
  Path path_;
};

// EXPECT_THAT([&] { ... }, refuses("a.csv:3", "price")): throws InputError that says all of these.
template <typename... Parts>
auto refuses(const Parts&... parts) {
  return testing::ThrowsMessage<InputError>(testing::AllOf(testing::HasSubstr(parts)...));
}

}  // namespace oarlock
