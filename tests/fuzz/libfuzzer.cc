// libFuzzer's entry points. It passes over flags with two dashes, which are ours:
//   --target=NAME    which target to run
//   --seeds=FOLDER   write that target's seeds there first

#include <cstdint>
#include <cstdlib>

#include "common/core/file.h"
#include "tests/fuzz/targets.h"

namespace oarlock::fuzz {
namespace {

Target chosen;

std::string_view flag(std::span<char*> arguments, std::string_view prefix) {
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(prefix)) return argument.substr(prefix.size());
  }
  return {};
}

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  const std::span arguments(*argv, *argc);
  for (const Target& target : all_targets()) {
    if (target.name == flag(arguments, "--target=")) chosen = target;
  }
  if (chosen.run == nullptr) {
    fmt::print(stderr, "Give one of these:\n");
    for (const Target& target : all_targets()) fmt::print(stderr, "  --target={}\n", target.name);
    std::exit(2);
  }
  if (const Path folder = flag(arguments, "--seeds="); !folder.empty()) {
    size_t count = 0;
    for (const std::string& seed : chosen.seeds()) {
      write_file(folder / fmt::format("seed-{}", count++), seed, Durability::kVisible);
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen.run({reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  if (seed % 2 == 0 || size == 0) return LLVMFuzzerMutate(data, size, max_size);
  std::string input(reinterpret_cast<const char*>(data), size);
  std::mt19937 random(seed);
  mutate(input, random);
  return input.copy(reinterpret_cast<char*>(data), max_size);
}

}  // namespace oarlock::fuzz
