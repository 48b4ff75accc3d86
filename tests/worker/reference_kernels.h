#pragma once

#include <memory>

#include "worker/kernels/kernels.h"

namespace oarlock {

// Every kernel in its plainest form, on Eigen, in double precision. The tuned ones are compared
// with these.
std::unique_ptr<Kernels> make_reference_kernels();

}  // namespace oarlock
