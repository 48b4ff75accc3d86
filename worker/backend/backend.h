#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/core/thread_pool.h"
#include "common/core/update.h"
#include "common/protocol/messages.h"
#include "worker/graph/program.h"

namespace oarlock {

// "cpu", "cuda" for all GPUs, or "cuda:0,2" for those.
struct DeviceChoice {
  // Throws InputError.
  static DeviceChoice parse(const std::string& text);

  bool cuda = false;
  std::vector<size_t> ordinals;
};

struct BackendOptions {
  DeviceChoice device;
  Precision precision = Precision::kF32;
  // The chosen GPUs are dealt among this many workers.
  size_t rank = 0;
  size_t workers = 1;
  Millis nccl_deadline{60'000};  // 0: none.
  bool rounds_slices = false;    // Each slice's gradient, to bf16. Only the CPU can.
  bool in_shm = false;           // The dense gradient, to servers on this host.
};

// A worker's slices of one step.
struct StepWork {
  uint64_t step = 0;
  size_t slices = 1;  // Of the whole step.
  size_t first = 0;   // The slice of feeds[0].
  std::span<const Feed> feeds;

  // Each of these may be unset, and is called on the calling thread.
  std::function<void()> poll;  // Between slices. It may throw.
  // Once, if the host has to wait for a device. It may reuse the feeds' memory.
  std::function<void()> meanwhile;
  // With buckets of a push's dense array as they become final, from its end downwards.
  std::function<void(const GradientBucket&)> early;
};

// Where a worker computes. For one thread at a time.
class Backend {
 public:
  virtual ~Backend() = default;

  // From now on the dense parameters live here, in `planes` arrays, and `load` and the pushes go
  // without them. Null if the back end works in the host's memory, where that saves nothing.
  virtual ResidentDense* keep_dense(size_t /*planes*/) { return nullptr; }

  // The parameters for the calls that follow, with rows for `ids`. They must stay valid meanwhile.
  virtual void load(const ParameterView& parameters, std::span<const Array<Id>> ids) = 0;

  // Adds the slices' gradients up as far as the tree allows. Returns a push of the whole model for
  // each of the fewest runs that cover them.
  virtual std::vector<Push> gradient(const StepWork& work) = 0;

  // The values of the nodes in `fetch`. `training` turns dropout on.
  virtual std::vector<Tensor> compute(const Feed& feed, std::span<const size_t> fetch,
                                      bool training, uint64_t step) = 0;
};

// `program` and `pool` must outlive the back end. The program may gain nodes, but no parameters.
std::unique_ptr<Backend> make_backend(const BackendOptions& options, const Program& program,
                                      ThreadPool& pool);

// Throws, saying why, unless this machine can compute so. Returns how many GPUs were chosen.
size_t check_device(const DeviceChoice& device, Precision precision);

// Worker `rank`'s share of `gpus`, by position. If they are too few, workers share them.
Range assign_gpus(size_t gpus, size_t workers, size_t rank);

}  // namespace oarlock
