// Draws a job and its faults from a seed, and judges the outcome.

#include "tests/sim/simulation.h"

#include "common/core/error.h"
#include "tests/sim/job.h"

namespace oarlock::sim {
namespace {

constexpr Millis kFaultsEnd{6000};
constexpr Millis kTimeToPublish{3000};
constexpr Millis kMostTime{1'000'000};

// The kinds of schedule. All but kAnything and kAsync promise more than the right bits.
enum class Kind {
  kAnything,
  kWorkersFail,   // Nothing may roll back.
  kReplicasFail,  // One at a time, so nothing may roll back.
  kBitsFlip,      // In one replica. It must be noticed.
  kNan,           // It must end the job, with nothing of its step applied anywhere.
  kAsync,
  kSlowSlice,  // Its step ends when the first worker has computed it.
  kLinksCut,  // For good. The job trains on if it can, and otherwise ends with its last step saved.
  kNoRestarts,    // The job ends with its last worker, with its last step saved.
  kScriptsLeave,  // Declared scripts break out of their loop, and that very step is saved.
};

class Schedule {
 public:
  Schedule(uint64_t seed, Tally& tally, bool trace)
      : world_(seed),
        kind_(draw_kind()),
        model_(draw_model(seed)),
        job_(world_, model_, tally, trace),
        tally_(tally) {}

  void run() {
    draw_conditions();
    if (model_.seed % 3 == 0) draw_stream();
    options_.servers_verify = model_.seed % 3 == 1 && options_.is(WorkerKind::kNative);
    if (model_.seed % 12 == 1 && kind_ != Kind::kSlowSlice && kind_ != Kind::kLinksCut)
      plan_outage();
    resume();
    for (uint64_t n = world_.between(0, 25); n > 0; --n) {
      world_.after(world_.time_between(0, kFaultsEnd.count()), [this] { strike(); });
    }
    world_.after(kFaultsEnd, [this] {
      job_.conditions.loss = job_.conditions.long_delays = 0;
      world_.disk_full = false;
    });
    while (!finished_ && !(job_.coordinator().over() && judge())) {
      if (world_.now() > kMostTime) throw Error("the job never ends");
      world_.run_next();
    }
    if (kind_ == Kind::kSlowSlice) judge_slow_slice();
    if (is_steady() && job_.coordinator().plan().generation != options_.generation) {
      throw Error("the job rolled back");
    }
    ++tally_[model_.async ? "asynchronous schedules" : "synchronous schedules"];
    if (model_.delays) ++tally_["schedules with a delay"];
    if (options_.is(WorkerKind::kScript)) ++tally_["schedules of declared scripts"];
  }

 private:
  // No server is harmed, or only one that has a replica.
  bool is_steady() const {
    return kind_ == Kind::kWorkersFail || kind_ == Kind::kReplicasFail || kind_ >= Kind::kSlowSlice;
  }

  Kind draw_kind() {
    const uint64_t draw = world_.between(0, 14);
    return draw <= 9 ? static_cast<Kind>(draw) : Kind::kAnything;
  }

  Model draw_model(uint64_t seed) {
    Model model{seed, world_.between(1, 9), world_.between(10, 60)};
    model.async = kind_ == Kind::kAsync ||
                  ((kind_ == Kind::kLinksCut || kind_ == Kind::kNoRestarts) && world_.chance(20));
    if (model.async && world_.chance(70)) model.staleness = world_.between(0, 3);
    if (!model.async && world_.chance(60)) model.clip_norm = 3;
    if (!model.async && world_.chance(40)) {
      model.bounds = {static_cast<uint32_t>(world_.between(1, 3)), world_.between(0, 6),
                      world_.between(0, 2) * 600};
    }
    model.delays =
        !model.async && seed % 5 < 2 && kind_ != Kind::kScriptsLeave && kind_ != Kind::kSlowSlice;
    if (kind_ == Kind::kNan) model.nan_step = world_.between(0, model.steps - 1);
    return model;
  }

  void draw_conditions() {
    Conditions& c = job_.conditions;
    // Where nothing may roll back, a server's heartbeats must get through in time.
    const bool mild = is_steady();
    c = {.loss = world_.chance(30) ? 0 : world_.between(1, mild ? 5 : 15),
         .doubling = world_.between(0, 10),
         .long_delays = world_.between(0, 3),
         .slice_time = world_.between(2, 30),
         .disk_time = world_.between(1, 400),
         .resync_bytes = world_.chance(50) ? 2000 : SIZE_MAX};
    c.spills = model_.seed % 16 == 5;
    draw_slow_slices();
    if (world_.chance(60)) job_.save_periods = {world_.between(1, 15)};
    // Without a deadline for silence no replica is dropped, so a sound one is there to compare
    // with.
    const Millis suspect(kind_ == Kind::kBitsFlip ? 0 : (mild ? 1500 : 300));
    options_ = {.slices = model_.slices,
                .steps = model_.steps,
                .save_periods = job_.save_periods,
                .save_every = world_.chance(30) ? world_.time_between(200, 2000) : Millis(0),
                .keep = 3,
                .deadlines = {Millis(30'000), suspect, Millis(3000), Millis(40'000)},
                .max_restarts = kind_ == Kind::kNoRestarts ? 0U : 100U,
                .async = model_.async,
                .staleness = model_.staleness};
    if (kind_ == Kind::kScriptsLeave) job_.leave_step = world_.between(1, model_.steps - 1);
    if (job_.leave_step || (world_.chance(35) && !model_.delays))
      options_.worker_kind = WorkerKind::kScript;
    if (!model_.async && model_.seed % 7 < 3) options_.spares = 1 + model_.seed % 2;
    // Making up for a lost evaluation is a rollback.
    const bool loses_replicas = kind_ == Kind::kReplicasFail || kind_ == Kind::kLinksCut;
    if (!job_.save_periods.empty() && !loses_replicas && world_.chance(50)) {
      job_.eval_period = options_.eval_period = job_.save_periods[0];
    }
  }

  // The job's rows come a few steps at a time, it publishes its model, or both.
  void draw_stream() {
    if (model_.async || options_.is(WorkerKind::kScript) || kind_ == Kind::kSlowSlice) return;
    if (kind_ != Kind::kBitsFlip && world_.chance(80)) {
      job_.publishes = true;
      if (world_.chance(50)) {
        options_.publish_period = world_.between(1, 8);
      } else {
        options_.publish_every = world_.time_between(1, 800);
      }
    }
    if (job_.publishes && world_.chance(30)) return;
    job_.available = 0;
    supply();
  }

  // Once the faults have ended, one wait is longer than the deadline for a stall. By its end the
  // last step must have been applied, and published if that is due.
  void supply() {
    job_.available = std::min(model_.steps, job_.available + world_.between(1, 12));
    if (job_.available == model_.steps) return;
    const bool is_long = world_.now() > kFaultsEnd && kind_ != Kind::kLinksCut &&
                         !model_.nan_step && !std::exchange(has_idled_, true);
    world_.after(is_long ? Millis(45'000) : world_.time_between(0, 2500), [this, is_long] {
      // A node that hung may have kept the job from that step until just now.
      if (is_long && job_.coordinator().settled() && job_.coordinator().waits_for_rows() &&
          world_.now() - job_.reached().rbegin()->second > kTimeToPublish) {
        ++tally_["long waits for rows"];
        if (options_.publish_every.count() > 0 && job_.published_step() != job_.available)
          throw Error("step {} was not published while the job waited", job_.available);
      }
      supply();
    });
  }

  // It is longer than the deadline for a stall.
  void plan_outage() {
    world_.after(world_.time_between(0, 1500), [this] {
      happens("outages of the store");
      world_.store_down_until = world_.now() + Millis(60'000);
    });
  }

  void draw_slow_slices() {
    const auto draw = [&](uint64_t step, uint64_t most) {
      job_.slow_slices.push_back(
          {step, world_.between(0, model_.slices - 1), world_.time_between(most / 3, most)});
    };
    const uint64_t step = world_.between(1, model_.steps - 1);
    if (kind_ == Kind::kSlowSlice) {
      draw(step, 12'000);
      // The step's time is judged, so nothing else may delay it.
      job_.conditions.loss = job_.conditions.long_delays = 0;
      job_.conditions.in_order = true;
    } else if (kind_ != Kind::kLinksCut && world_.chance(25)) {
      for (uint64_t n = world_.between(1, 4); n > 0; --n) draw(step, 3000);
    }
  }

  void judge_slow_slice() const {
    const auto& [step, slice, time] = job_.slow_slices[0];
    const Millis took = job_.reached().at(step + 1) - job_.reached().at(step);
    if (took > time + Millis(1500))
      throw Error("a slice of {} ms held up step {} for {} ms", time.count(), step, took.count());
  }

  // The job has ended before its length, while its servers were sound.
  void judge_early_end(const std::string& failure) {
    const auto& [furthest, reached_at] = *job_.reached().rbegin();
    const uint64_t saved = world_.checkpoints.empty() ? 0 : world_.checkpoints.rbegin()->first;
    const uint64_t held = job_.went_with_a_replica(furthest) ? furthest - 1 : furthest;
    if (saved != (model_.async ? job_.coordinator().progress().step : held))
      throw Error("the job got to step {}, and saved step {}", furthest, saved);
    if (job_.coordinator().plan().halts()) ++tally_["last steps saved without the workers"];
    if (!failure.starts_with("no progress")) return;
    ++tally_["stalls"];
    const auto is_cut = [&](const Process* worker) {
      return job_.has_lasting_cut(worker->self.node);
    };
    if (!std::ranges::all_of(job_.living(Role::kWorker), is_cut))
      throw Error("a worker reached every server, but: {}", failure);
    if (!model_.async && world_.now() - reached_at > options_.deadlines.stall * 3 / 2)
      throw Error("the job stood at step {} for {} ms", furthest,
                  (world_.now() - reached_at).count());
  }

  void resume() {
    const bool replicated = kind_ == Kind::kReplicasFail || kind_ == Kind::kBitsFlip;
    options_.workers = world_.between(1, 5);
    options_.shards = world_.between(1, 3);
    options_.replicas =
        model_.async ? 1 : world_.between(replicated ? 2 : 1, world_.chance(80) ? 2 : 3);
    const auto last = world_.checkpoints.find(model_.steps);
    finished_ = last != world_.checkpoints.end() && !last->second.torn;
    if (finished_) return;
    job_.note(fmt::format("starting {} workers, {} shards, {} replicas", options_.workers,
                          options_.shards, options_.replicas));
    job_.resume(options_);
    options_.generation = job_.coordinator().plan().generation;
  }

  // The coordinator says that the job is over. Returns whether the schedule is too.
  bool judge() {
    const Coordinator& coordinator = job_.coordinator();
    const std::string failure = coordinator.failure().value_or(Failure()).message;
    const auto says = [&](const char* text) { return failure.find(text) != std::string::npos; };
    if (says("not finite") && model_.nan_step) {
      job_.expect_servers_at(*model_.nan_step);
      return true;
    }
    // Random kills may well hit the workers of one slice three times.
    const bool foreseen = says("the disk is full") || says("workers have died") ||
                          (says("no progress") && kind_ == Kind::kLinksCut) ||
                          (says("max_restarts") && kind_ == Kind::kNoRestarts);
    if (!failure.empty() && !foreseen) throw Error("the job failed: {}", failure);
    if (is_steady() && (!failure.empty() || coordinator.stop_signal() != 0))
      judge_early_end(failure);
    if (job_.saved_part_of_a_step()) return true;  // No serial run can say what follows from that.
    if (failure.empty() && coordinator.progress().step > 0 &&
        !world_.checkpoints.contains(coordinator.progress().step)) {
      throw Error("the job ended at step {} without a checkpoint", coordinator.progress().step);
    }
    if (failure.empty() && coordinator.stop_signal() == 0) {
      if (coordinator.progress().step != job_.leave_step.value_or(model_.steps))
        throw Error("the job ended at step {}", coordinator.progress().step);
      return true;
    }
    ++tally_[failure.empty() ? "stops" : (says("disk") ? "full disks" : "other failures")];
    resume();
    return false;
  }

  Process* any(std::optional<Role> role = std::nullopt) {
    const std::vector<Process*> all = job_.living(role);
    return all.empty() ? nullptr : all[world_.between(0, all.size() - 1)];
  }

  void happens(const char* what, const Process* to = nullptr) {
    ++tally_[what];
    job_.note(fmt::format("FAULT: {} {}", what, to != nullptr ? to_string(to->self.node) : ""));
  }

  void harm(Process* process) {
    if (process == nullptr) return;
    const uint64_t draw = world_.between(0, 9);
    if (draw < 5) {
      happens("kills", process);
      job_.kill(*process);
    } else if (draw < 8 || (process->server && kind_ == Kind::kReplicasFail)) {
      happens("pauses", process);
      process->paused_until = world_.now() + world_.time_between(0, 4000);
    } else {
      happens(draw == 8 ? "slowdowns" : "hangs", process);
      (draw == 8 ? process->slow : process->hung) = true;
    }
  }

  void partition() {
    happens("partitions");
    const Millis time = world_.time_between(0, 4000);
    const bool one_way = world_.chance(30);
    std::array<std::vector<uint64_t>, 2> sides = {{{0}, {}}};
    for (const Process* process : job_.living())
      sides[world_.chance(30) ? 1 : 0].push_back(process->self.incarnation);
    if (world_.chance(50)) sides[0].erase(sides[0].begin());  // The coordinator still sees all.
    if (world_.chance(50)) std::swap(sides[0], sides[1]);
    for (const uint64_t one : sides[0]) {
      for (const uint64_t other : sides[1]) {
        job_.cut(one, other, time);
        if (!one_way) job_.cut(other, one, time);
      }
    }
  }

  void cut_link() {
    const Process* worker = any(Role::kWorker);
    const Process* server = any(Role::kServer);
    if (worker == nullptr || server == nullptr) return;
    happens("lasting cuts", worker);
    job_.cut_for_good(worker->self.node, server->self.node);
  }

  // For ever after, the coordinator now and then hears nothing from a worker, and deals anew.
  void hiccup() {
    if (const Process* worker = any(Role::kWorker)) {
      happens("hiccups", worker);
      job_.cut(worker->self.incarnation, 0, Millis(2000));
    }
    world_.after(Millis(15'000), [this] { hiccup(); });
  }

  void strike_links() {
    const uint64_t draw = world_.between(0, 29);
    if (draw < 10) return cut_link();
    if (draw < 12) return change_workers();
    if (draw < 14 && !std::exchange(has_hiccups_, true)) return hiccup();
    if (draw == 14) {
      happens("signals");
      job_.coordinator().request_stop(15);
    }
  }

  void change_workers() {
    if (world_.chance(50) && options_.is(WorkerKind::kNative)) {
      happens("resizes");
      job_.coordinator().resize(world_.between(1, 7), 0);
    } else {
      happens("joins", &job_.join({Role::kWorker, static_cast<uint32_t>(world_.between(0, 8))}));
    }
  }

  void flip_bits() {
    Process* process = any(Role::kServer);
    Store* store = process != nullptr ? process->server->store() : nullptr;
    // In one rank only, and not so that two flips undo each other.
    if (store == nullptr || store->blocks().empty() ||
        process->self.node.rank % options_.replicas != 0)
      return;
    happens("flips", process);
    store->writable_dense_plane(0)[world_.between(0, kAlignedFloats - 1)] += 1;
  }

  void strike_anything() {
    const uint64_t draw = world_.between(0, 29);
    if (draw < 15) return harm(any());
    if (draw < 19) return partition();
    if (draw < 21) return change_workers();
    if (draw < 23 && options_.is(WorkerKind::kNative)) {
      happens("resizes");
      job_.coordinator().resize(0, world_.between(1, 4));
    } else if (draw < 24) {
      const size_t rank = job_.coordinator().membership().count(Role::kServer);
      happens("joins", &job_.join({Role::kServer, static_cast<uint32_t>(rank)}));
    } else if (draw < 25) {
      happens("coordinator pauses");
      job_.pause_coordinator(world_.time_between(0, 5000));
    } else if (Process* process = any(); draw < 26 && process != nullptr) {
      happens("signals", process);
      process->heartbeat.signal = 15;
    } else if (draw == 29) {
      happens("slow evaluations");
      job_.coordinator().hold(true);
      world_.after(world_.time_between(0, 3000), [this] { job_.coordinator().hold(false); });
    } else if (draw < 27) {
      world_.disk_full = true;
      world_.after(world_.time_between(0, 300), [this] { world_.disk_full = false; });
    } else {
      happens("power cuts");
      if (!world_.checkpoints.empty() && world_.chance(40))
        world_.checkpoints.rbegin()->second.torn = true;
      resume();
    }
  }

  void strike() {
    switch (kind_) {
      case Kind::kSlowSlice:
        return;
      case Kind::kLinksCut:
        return strike_links();
      case Kind::kNoRestarts:
      case Kind::kScriptsLeave:
        return harm(any(Role::kWorker));
      case Kind::kWorkersFail:
        return world_.chance(75) ? harm(any(Role::kWorker)) : change_workers();
      case Kind::kReplicasFail: {
        const Plan& plan = job_.coordinator().plan();
        const std::vector<Process*> servers = job_.living(Role::kServer);
        const auto awake = [&](const Process* p) {
          return p->paused_until + Millis(500) < world_.now();
        };
        // A server that a worker's last report names may yet be dropped, so its fault is not over.
        const auto misses_a_server = [](const auto& entry) {
          return !entry.second.progress().worker.unreached.empty();
        };
        const bool whole =
            job_.coordinator().settled() && servers.size() == plan.servers.size() &&
            std::all_of(servers.begin(), servers.end(), awake) &&
            std::ranges::none_of(job_.coordinator().membership().members(), misses_a_server);
        return harm(any(whole ? Role::kServer : Role::kWorker));
      }
      case Kind::kBitsFlip:
        return flip_bits();
      default:
        return strike_anything();
    }
  }

  World world_;
  Kind kind_;
  Model model_;
  Job job_;
  Tally& tally_;
  CoordinatorOptions options_;
  bool finished_ = false;
  bool has_hiccups_ = false;
  bool has_idled_ = false;
};

}  // namespace

void simulate(uint64_t seed, Tally& tally, bool trace) {
  constexpr uint64_t kLockstepEvery = 8;
  if (seed % kLockstepEvery == 0) return simulate_lockstep(seed, tally, trace);
  Schedule(seed, tally, trace).run();
}

}  // namespace oarlock::sim
