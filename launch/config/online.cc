#include "common/core/limits.h"
#include "launch/config/sections.h"
#include "worker/data/source.h"

namespace oarlock {
namespace {

// A step of an asynchronous job is no one state of the model, and has no one set of rows before it.
void require_exact_steps(const Settings& s, const Job& job, const char* key) {
  if (job.is(WorkerKind::kScript)) throw s.error(key, "is not for a script's model");
  if (job.async) throw s.error(key, "needs train.mode = \"sync\"");
}

void refuse_what_needs_an_end(const Settings& s, const Job& job) {
  for (const char* key : {"data.valid_fraction", "data.valid_from"}) {
    if (s.has(key) && job.holds_out())
      throw s.error(key, "needs data with an end; with data.follow, name files in data.valid");
  }
  if (s.has("train.epochs"))
    throw s.error("train.epochs", "does not go with data.follow, which uses each row once");
  if (job.checkpoint.every_epochs > 0) {
    throw s.error("checkpoint.every_epochs",
                  "does not go with data.follow; set checkpoint.every_steps or every_seconds");
  }
  if (job.evaluation.every_epochs > 0)
    throw s.error("data.follow", "has no epochs to evaluate after; set train.eval_every_steps");
  if (job.optimizers.span_run())
    throw s.error("data.follow", "has no set length, so a schedule needs optimizer.decay_steps");
  if (job.cache) throw s.error("data.cache", "has no effect with data.follow; remove the key");
}

}  // namespace

void parse_follow(Settings& s, Job& job) {
  if (!s.has("data.follow") || !s.flag("data.follow", false)) {
    if (s.has("train.replay")) throw s.error("train.replay", "needs a job with data.follow");
    return;
  }
  require_exact_steps(s, job, "data.follow");
  refuse_what_needs_an_end(s, job);
  if (job.train_files.files.size() != 1)
    throw s.error("data.train", "must name one folder, pattern or pipe for data.follow");
  if (job.data.format == DataFormat::kIdx)
    throw s.error("data.follow", "cannot read IDX, whose labels are in other files");
  FollowOptions& follow = job.follow.emplace(FollowOptions{job.train_files.files[0]});
  follow.max_wait = parse_seconds(s, "data.max_wait_seconds", 0.25);
  follow.window_rows = s.whole("eval.window", 100'000, 1, limits::kScoreWindow);
  if (s.has("train.replay")) follow.replay = s.text("train.replay", {});
  if (is_pipe(follow.source)) {
    // Nobody could mend a piece of a pipe, so setting one aside would lose its sound rows.
    if (!s.has("data.max_bad_rows")) job.data.max_bad_rows = limits::kSteps;
    follow.spool_bytes = parse_size(s, "data.spool_size", int64_t{10'000'000'000});
  } else {
    follow.settle = parse_seconds(s, "data.settle_seconds", 5);
  }
}

void parse_publish(Settings& s, Job& job) {
  if (!s.has("publish.to")) return;
  require_exact_steps(s, job, "publish.to");
  PublishOptions& publish = job.publish.emplace(PublishOptions{s.text("publish.to", {})});
  const auto resolved = [](const Path& path) { return canonical_path(path) / ""; };
  if (job.follow && !is_pipe(job.follow->source) &&
      resolved(publish.to) == resolved(job.follow->source))
    throw s.error("publish.to", "is the followed folder; name another");
  if (s.has("publish.every_steps") && s.has("publish.every_seconds"))
    throw s.error("publish.every_steps", "and publish.every_seconds are both set; keep one");
  if (s.has("publish.every_steps")) {
    publish.every_steps = s.whole("publish.every_steps", {}, 1, limits::kSteps);
  } else {
    publish.every = std::max(Millis(1), parse_seconds(s, "publish.every_seconds", 10));
  }
  if (!s.flag("publish.hold_back", true)) return;
  publish.tolerance = s.number("publish.tolerance", 0.2, kNotNegative);
  if (job.follow && job.valid_files.files.empty())
    publish.hold = parse_seconds(s, "publish.hold_seconds", 600);
}

}  // namespace oarlock
