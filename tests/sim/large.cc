// One job on many nodes. Its faults go by the step, since each step takes so many messages.

#include <bit>

#include "common/core/error.h"
#include "tests/sim/job.h"

namespace oarlock::sim {
namespace {

using std::chrono::seconds;

constexpr Millis kLongestJob = seconds(120);
constexpr uint64_t kSavedStep = 3;

class LargeJob {
 public:
  LargeJob(size_t workers, size_t shards, size_t replicas, Tally& tally)
      // A resync takes some steps to complete.
      : model_{.slices = std::bit_ceil(workers),
               .steps = replicas > 1 ? 12U : 5U,
               .clip_norm = 0.1,
               .first_ids = 20 * shards},
        job_(world_, model_, tally, false),
        tally_(tally) {
    job_.conditions = {.slice_time = 200, .retry = seconds(1), .buckets = false};
    job_.save_periods = {kSavedStep};
    job_.resume({.workers = workers,
                 .shards = shards,
                 .replicas = replicas,
                 .slices = model_.slices,
                 .steps = model_.steps,
                 .save_periods = job_.save_periods,
                 .deadlines = {seconds(60), seconds(2), seconds(15), seconds(600)}});
  }

  void run() {
    const Coordinator& coordinator = job_.coordinator();
    const std::vector<Process*> workers = job_.living(Role::kWorker);
    Process& server = *job_.living(Role::kServer).back();
    const uint64_t& step = server.heartbeat.progress.step;

    run_until([&] { return step >= 1; });
    for (size_t i = 0; i < workers.size(); i += 400) kill(*workers[i]);

    run_until([&] { return step >= 2; });
    workers.back()->paused_until = world_.now() + seconds(3);
    ++tally_["pauses"];

    run_until([&] { return step > kSavedStep && world_.checkpoints.contains(kSavedStep); });
    if (coordinator.plan().generation != 0) throw Error("the job rolled back for a worker");
    kill(server);

    run_until([&] { return coordinator.over(); });
    if (!world_.checkpoints.contains(model_.steps)) throw Error("the job ended early");
    if (coordinator.plan().generation != (coordinator.plan().replicas > 1 ? 0 : 1)) {
      throw Error("the job ended in generation {}", coordinator.plan().generation);
    }
    job_.expect_servers_at(model_.steps);
    job_.tally_messages();
    tally_["steps"] = model_.steps;
    tally_["simulated milliseconds"] = world_.now().count();
  }

 private:
  void run_until(const auto& reached) {
    while (!reached()) {
      const std::optional<Failure>& failure = job_.coordinator().failure();
      if (failure) throw Error("the job failed: {}", failure->message);
      if (world_.now() >= kLongestJob) throw Error("the job never ends");
      world_.run_next();
    }
  }

  void kill(Process& process) {
    ++tally_["kills"];
    job_.kill(process);
  }

  World world_{1};
  Model model_;
  Job job_;
  Tally& tally_;
};

}  // namespace

void simulate_large(size_t workers, size_t shards, size_t replicas, Tally& tally) {
  if (workers < 2 || shards == 0 || replicas == 0) {
    throw InputError("it takes at least 2 workers, 1 shard and 1 replica of it");
  }
  LargeJob(workers, shards, replicas, tally).run();
}

}  // namespace oarlock::sim
