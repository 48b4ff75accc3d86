#include "tests/worker/gpu/platform.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>

namespace oarlock::gpu {
namespace {

struct ChoosePlugin : testing::Environment {
  void SetUp() override {
    const auto build = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
    setenv("OARLOCK_CUDA_PLUGIN", (build / "lib/liboarlock_host_gpu.so").c_str(), 0);
    setenv("OARLOCK_HOST_GPUS", "5", 0);
  }
};

[[maybe_unused]] const auto* const kChosen = testing::AddGlobalTestEnvironment(new ChoosePlugin);

}  // namespace

bool on_stand_in() { return load_platform()->open(0)->name().ends_with("(stand-in)"); }

size_t gpu_count() { return load_platform()->device_count(); }

std::unique_ptr<Backend> gpu_backend(const Program& program, ThreadPool& pool, size_t gpus,
                                     Precision precision, Millis deadline) {
  BackendOptions options{.device = {true}, .precision = precision, .nccl_deadline = deadline};
  for (size_t i = 0; i < gpus; ++i) options.device.ordinals.push_back(i);
  return make_backend(options, program, pool);
}

}  // namespace oarlock::gpu
