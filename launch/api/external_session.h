#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "common/core/storage/late_writer.h"
#include "launch/api/service.h"
#include "launch/run/prepare.h"
#include "worker/node/external_gradient.h"

namespace oarlock {

struct ExternalOptions {
  Path run;  // `run` and `resume` are ignored under `oarlock launch`.
  bool resume = false;
  std::vector<std::string> overrides;  // [checkpoint] keys. Those of `oarlock launch` come first.
  ParameterSpecs specs;                // A run keeps the seed that its worker 0 first gave.
  Attributes table_optimizer;
  size_t threads = 1;
  Poll poll;  // Called during waits. It may throw.
};

// A model whose gradients a script computes, and whose dense parameters the script steps with an
// optimizer of its own. The tables are in this process or, under `oarlock launch`, on the servers,
// which also average the dense gradients. Every worker must then make the same calls, apart from
// `read` and those that are const. The Python class `oarlock.torch.Optimizer` owns it. For one
// thread at a time, except where noted.
class ExternalSession {
 public:
  // Holds the run folder, or joins the job. If the run has a resume point, it is loaded.
  explicit ExternalSession(ExternalOptions options);
  ~ExternalSession();
  ExternalSession(const ExternalSession&) = delete;
  ExternalSession& operator=(const ExternalSession&) = delete;

  const Path& run() const { return options_.run; }
  const ParameterSpecs& specs() const { return options_.specs; }
  uint64_t step() const { return step_; }
  // Whether the run had any checkpoint, even one that is no resume point.
  bool had_checkpoints() const { return had_checkpoints_; }
  // What the script gave to the save that has been loaded. Empty if none has, or on a second call.
  std::string take_script_state() { return std::exchange(script_state_, {}); }
  Range share(size_t slices) const { return service_->share(slices); }

  // Fills in the look-ups' rows, in one round trip.
  void read(std::span<const Lookup> lookups, bool training);
  // Laid out by Layout, and valid until the next call. After a step with a dense gradient, a
  // parameter that is not assigned has its clipped mean gradient here, or kNoGradient. Otherwise it
  // has the weights that were last assigned or loaded.
  const float* dense() { return service_->dense(); }
  ParameterService& service() { return *service_; }

  // The script adds its slices to this, and then calls `train`.
  ExternalGradient& gradient() { return gradient_; }
  // Makes the step. `fingerprint` is of all that the workers must have alike. Returns whether a
  // checkpoint is due. Throws NotFinite instead of a bad update.
  bool train(size_t slices, uint64_t fingerprint, double clip_norm, uint64_t samples);
  // Whether a checkpoint is due between two epochs.
  bool ends_epoch();
  // Waits for all scripts to end their work, without a deadline. Returns worker 0's `has_changed`.
  bool ends_script(bool has_changed);
  // The dense weights must have been assigned since the last step. Without `script_state` the
  // checkpoint is no resume point, and unless the script `can_repeat` its loop from an earlier one
  // or from the top, the run cannot be resumed. Returns the signal with which the script is to end
  // now, or 0.
  int save(std::string_view script_state, bool can_repeat);

  void request_stop(int signal);  // Thread-safe.
  void show_progress();           // Holds the stall deadline off. Thread-safe.
  // Writes the last status, and lets another job have the run folder. The tables can still be read.
  void release(const std::string& state);

 private:
  bool is_first() const { return !launched_ || launched_->node.rank == 0; }
  void join();
  void load_resume_point();
  [[noreturn]] void refuse(const std::string& message) const;
  int stop_signal();
  bool is_late_for_save(Millis period) const;
  void report(const std::string& state);

  ExternalOptions options_;
  std::optional<ChildOptions> launched_;
  std::optional<Setup> setup_;  // Set if `launched_` is.
  CheckpointOptions checkpoints_;
  std::optional<RunClaim> claim_;          // Only if nothing has launched the script.
  std::optional<ReportFile> status_file_;  // Set if `claim_` is.
  Program program_;
  ThreadPool pool_;
  ExternalGradient gradient_;
  std::unique_ptr<ParameterService> service_;

  uint64_t step_ = 0;
  uint64_t samples_ = 0;  // Only those of this process, for its status.
  bool had_checkpoints_ = false;
  std::string script_state_;
  std::optional<uint64_t>
      resume_point_;  // The number of the newest. Only worker 0 keeps it current.
  Millis saved_at_ = steady_now();
  Millis save_time_{0};  // How long the last save took.
  Millis reported_at_{0};
  bool is_ending_ = false;
  std::atomic<int> signal_{0};
};

}  // namespace oarlock
