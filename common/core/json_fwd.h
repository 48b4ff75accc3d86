#pragma once

// Declares Json for use in headers. The full library is slow to compile, so only source files
// include it.
#include <nlohmann/json_fwd.hpp>

namespace oarlock {

using Json = nlohmann::json;

}  // namespace oarlock
