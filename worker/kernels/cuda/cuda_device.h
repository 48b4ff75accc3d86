#pragma once

#include <optional>

#include "worker/kernels/cuda/cublas.h"

namespace oarlock::gpu {

// While one lives, a device is this thread's current one. Other users of CUDA in the process, such
// as PyTorch, then find theirs again.
class Current {
 public:
  explicit Current(int ordinal);

 private:
  std::unique_ptr<void, int (*)(void*)> before_{nullptr, nullptr};  // The context to go back to.
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int ordinal);

  int ordinal() const { return ordinal_; }
  cudaStream_t stream() const { return compute_.get(); }

  std::string name() const override { return name_; }
  std::shared_ptr<void> allocate(size_t bytes) override;
  std::shared_ptr<void> allocate_pinned(size_t bytes) override;
  void upload(const void* pinned, void* to, size_t bytes) override;
  void run(std::span<const Command> commands) override;
  std::function<void()> capture(std::span<const Command> commands) override;
  Mark mark() override;
  Mark download(const void* from, void* pinned, size_t bytes) override;

 private:
  int ordinal_;
  std::string name_;
  Owned<cudaStream_t> compute_;
  Owned<cudaStream_t> downloads_;
  std::optional<Cublas> cublas_;
};

}  // namespace oarlock::gpu
