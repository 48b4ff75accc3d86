#include <sys/resource.h>

#include <csignal>
#include <thread>

#include "common/core/storage/storage.h"
#include "common/core/text.h"
#include "launch/commands/commands.h"
#include "launch/http/token.h"
#include "launch/run/interruption.h"
#include "launch/runtime/supervisor.h"
#include "launch/serve/scoring_service.h"
#include "worker/data/file_patterns.h"

namespace oarlock {
namespace {

// Requests that are under way when a signal comes get this long.
constexpr Millis kDrainTime{25'000};
constexpr Millis kServeTurn{20};

std::string served_name(const Path& model, const std::string& given) {
  const Path path = canonical_path(model / "");
  const Path own = path.has_filename() ? path : path.parent_path();
  std::string name =
      !given.empty() ? given : (file_info(own) ? own.stem() : own.filename()).string();
  if (name.find('/') != name.npos)
    throw InputError("--name {}: a model's name has no slash", quote(name));
  return name;
}

HttpOptions http_options(const ScoreArguments& scoring, const ServeArguments& arguments) {
  HttpOptions options{.address = arguments.address,
                      .threads = scoring.threads > 0 ? scoring.threads : available_cores(),
                      .is_public = ScoringService::is_health};
  if (!arguments.token_file.empty()) options.token = read_token(arguments.token_file);
  if (options.token.empty() && !is_private_address(options.address)) {
    throw InputError(
        "--host {}: other machines could reach the model there, so it needs a token; "
        "give --token-file",
        options.address.host);
  }
  return options;
}

// The usual limit on descriptors is lower than ours on connections.
void allow_all_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Logs the first step that is served, and whatever keeps a later one from being served.
class ServingReport {
 public:
  void update(const LiveModel& model, Log& log) {
    const std::shared_ptr<const ServedModel> served = model.current();
    const std::string problem = model.problem();
    if (!problem.empty() && problem != problem_) {
      log.warning(served ? fmt::format("{}; still serving step {}", problem, served->model.step())
                         : problem);
    }
    if (served && problem.empty() && (!has_served_ || !problem_.empty()))
      log.info(fmt::format("serving step {}", served->model.step()));
    has_served_ = served != nullptr;
    problem_ = problem;
  }

 private:
  bool has_served_ = false;
  std::string problem_;
};

}  // namespace

void serve_command(const ScoreArguments& scoring, const ServeArguments& arguments, Log& log) {
  std::signal(SIGPIPE, SIG_IGN);  // Whoever reads the log may go.
  Supervisor signals;
  HttpOptions options = http_options(scoring, arguments);
  const std::string name = served_name(scoring.model, arguments.name);
  const LiveModel model(scoring.model, scoring.pick(), expand_patterns(scoring.candidates),
                        [&] { signals.poll(); });
  if (const auto interruption = scoring.last ? std::nullopt : find_interruption(scoring.model))
    log.info(interruption->message);
  ScoringService service(model, name);
  options.answered = [&](unsigned status, std::chrono::nanoseconds time) {
    service.count_response(status, time);
  };
  allow_all_descriptors();
  std::optional<HttpServer> server;
  try {
    server.emplace(std::move(options),
                   [&](HttpRequest& request) { return service.answer(request); });
  } catch (const InputError& error) {
    throw InputError("cannot serve at {}: {}", arguments.address.text(), error.what());
  }
  log.info(fmt::format("listening at http://{}, for the model {}",
                       Address{arguments.address.host, server->port()}.text(), quote(name)));
  if (!model.current()) log.info("waiting for a model in " + scoring.model.string());

  try {
    for (ServingReport report;; std::this_thread::sleep_for(kServeTurn)) {
      report.update(model, log);
      signals.poll();
    }
  } catch (const Interrupted&) {
    log.info("stopping, once the requests under way have their answers");
  }
  service.stop_being_ready();
  server->drain();
  for (const Millis end = steady_now() + kDrainTime; !server->is_drained();
       std::this_thread::sleep_for(kServeTurn)) {
    if (steady_now() > end)
      throw Error("requests were still under way after {} s", in_seconds(kDrainTime));
  }
}

}  // namespace oarlock
