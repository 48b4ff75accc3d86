#include "common/core/instructions.h"

#include <hwy/targets.h>

#include <cstdlib>

#include "common/core/error.h"
#include "common/core/text.h"

namespace oarlock {

namespace {

int64_t choose_targets() {
  const char* const most = std::getenv("OARLOCK_MAX_ISA");
  const std::string_view name = most != nullptr ? most : "";
  if (name == "avx2") {
    hwy::DisableTargets(HWY_AVX3 | HWY_AVX3_DL);
  } else if (!name.empty() && name != "avx512") {
    throw InputError("OARLOCK_MAX_ISA is avx2 or avx512, not {}", quote(name));
  }
  const int64_t targets = hwy::SupportedTargets();
  hwy::GetChosenTarget().Update(targets);
  return targets;
}

int64_t chosen_targets() {
  static const int64_t targets = choose_targets();
  return targets;
}

}  // namespace

void limit_instructions() { chosen_targets(); }

bool has_bf16_products() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

std::string instruction_set() {
#if defined(__x86_64__)
  const int64_t targets = chosen_targets();
  if ((targets & HWY_AVX3) != 0) return has_bf16_products() ? "AVX-512 with bf16" : "AVX-512";
  if ((targets & HWY_AVX2) != 0) return "AVX2";
#endif
  return "no AVX";
}

}  // namespace oarlock
