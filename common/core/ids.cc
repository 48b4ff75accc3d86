#include "common/core/ids.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace oarlock {

Id hash_text(std::string_view text) { return XXH3_64bits(text.data(), text.size()); }

}  // namespace oarlock
