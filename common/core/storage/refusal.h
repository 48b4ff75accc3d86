#pragma once

#include "common/core/error.h"

namespace oarlock {

// An object store or the way to it is set up wrongly, as with a wrong secret. The command exits 2.
// It may happen to any file at any time, so it is no InputError, which would pass for damage.
class StoreRefused : public Error {
 public:
  using Error::Error;
};

}  // namespace oarlock
