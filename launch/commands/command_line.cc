#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>

#include "common/core/limits.h"
#include "common/core/option_names.h"
#include "launch/commands/commands.h"
#include "launch/runtime/supervisor.h"

namespace oarlock {
namespace {

// Parses the command line and runs the chosen command. Each command's options live here until its
// callback has run. run_command_line owns it, on the main thread.
class CommandLine {
 public:
  explicit CommandLine(Log& log) : log_(log) {
    app_.set_version_flag("--version", "oarlock " OARLOCK_VERSION);
    app_.require_subcommand(0, 1);
    add_train();
    add_check();
    add_node();
    add_scale();
    add_scoring();
    add_serve();
    add_looking();
    add_child();
  }

  int run(int argc, const char* const* argv) {
    // A launched command is taken word for word; the parser would unpack one such as "[1,2]".
    const char* const* end = argv + argc;
    const char* const* dashes = std::find(argv, end, std::string_view("--"));
    if (dashes != end &&
        (argv[1] == std::string_view("launch") || argv[1] == std::string_view("node"))) {
      command_.assign(dashes + 1, end);
      argc = static_cast<int>(dashes - argv);
    }
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& request) {
      return app_.exit(request);
    } catch (const CLI::ParseError& error) {
      // The message for an option's value starts with the option.
      const std::string text = error.what();
      const std::string flag = text.substr(0, text.find(':'));
      if (const char* name = option_name(flag.c_str()); name != flag)
        throw InputError("{}{}", name, text.substr(flag.size()));
      const bool bare = argv[1] == std::string_view("launch") && command_.empty();
      throw InputError("{}; {}", error.what(), bare ? "the command goes after --" : "see --help");
    }
    if (!app_.get_subcommands().empty()) return status_;
    log_.info(app_.help());
    return kBadInput;
  }

 private:
  static void add_count(CLI::App* command, const char* name, size_t& count, size_t most,
                        const char* help) {
    command->add_option(name, count, help)->check(CLI::Range(size_t{1}, most))->option_text("N");
  }

  // An unset shell variable gives an empty path.
  static std::string not_empty(const std::string& text) {
    return text.empty() ? "the path is empty" : "";
  }

  static CLI::Option* add_out(CLI::App* command, Path& path, const char* help) {
    return command->add_option("--out", path, help)->check(not_empty);
  }

  static void add_token_file(CLI::App* command, Path& path) {
    command->add_option("--token-file", path, "The token that HTTP clients must show")
        ->option_text("FILE")
        ->check(not_empty);
  }

  void add_model(CLI::App* command) {
    command
        ->add_option("model", score_.model,
                     "A run folder, a checkpoint, a bundle or a published folder")
        ->required();
    command->add_flag("--last", score_.last,
                      "Take the run's newest checkpoint, even if it is not the best or the run has "
                      "not finished");
  }

  static void add_run_options(CLI::App* command, RunArguments& arguments) {
    add_out(command, arguments.run, "The run folder")->required();
    add_count(command, "--workers", arguments.workers, limits::kWorkers, "Worker processes");
    add_count(command, "--servers", arguments.servers, limits::kServers,
              "Shards of the model, each on a server");
    add_count(command, "--replicas", arguments.replicas, limits::kReplicas,
              "Servers that hold each shard");
    add_count(command, "--threads", arguments.threads, limits::kThreads,
              "Threads of each process; by default they share out the cores");
    command
        ->add_option(
            "--metrics", arguments.metrics,
            "Serve a status page and Prometheus metrics; on loopback, unless a host is given")
        ->option_text("[HOST:]PORT");
    add_token_file(command, arguments.token_file);
    command->add_flag("--trace", arguments.trace,
                      "Write a Chrome trace of a few steps, as RUN/trace.json");
    add_overrides(command, arguments);
  }

  static void add_overrides(CLI::App* command, RunArguments& arguments) {
    command->add_option("--set", arguments.overrides, "Set a key of the job file")
        ->option_text("table.key=VALUE")
        ->allow_extra_args(false);
    command
        ->add_option("--key-file", arguments.key_file,
                     "The key that nodes must show; by default the run makes one")
        ->option_text("FILE")
        ->check(not_empty);
    command->add_flag("--resume", arguments.resume,
                      "Continue the run, or start it if there is none");
    command
        ->add_option("--init-from", arguments.init_from,
                     "Start from a run, a checkpoint, a bundle or an export")
        ->option_text("MODEL")
        ->check(not_empty);
    command
        ->add_option("--init-skip", arguments.init_skip,
                     "Leave out this parameter; * matches any text")
        ->option_text("NAME")
        ->allow_extra_args(false);
    command->add_flag("--last", arguments.init_last, "Start from that run's newest checkpoint");
  }

  void add_train_options(CLI::App* command) {
    command->add_option("--device", train_.device, "cpu, cuda, or some GPUs as in cuda:0,1")
        ->option_text("DEVICE")
        ->check([](const std::string& text) { return text.empty() ? "it is empty" : ""; });
    command->add_option("--replay", train_.replay, "Train on the rows that this run has followed")
        ->option_text("RUN")
        ->check(not_empty);
    command->add_flag("--json", train_.json, "Print the result as JSON");
  }

  void add_train() {
    CLI::App* train = app_.add_subcommand("train", "Train the model that a job file describes");
    train->footer("Without --workers and --servers, it all runs in one process.");
    train->add_option("job", train_.job, "The job file, in TOML")->required();
    add_run_options(train, train_);
    add_train_options(train);
    train->callback([this] { train_command(train_, log_); });

    CLI::App* launch = app_.add_subcommand("launch", "Run a script as each worker of a cluster");
    launch->footer(
        "The command comes last: oarlock launch --out RUN --workers 2 -- python train.py");
    add_run_options(launch, train_);
    launch->callback([this] { launch_command(train_, command_, log_); });
  }

  void add_check() {
    CLI::App* check =
        app_.add_subcommand("check", "Show a job's first rows as parsed, and the memory it needs");
    check->add_option("job", train_.job, "The job file, in TOML")->required();
    add_overrides(check, train_);
    add_count(check, "--servers", train_.servers, limits::kServers, "Servers to share the memory");
    add_count(check, "--threads", train_.threads, limits::kThreads, "By default, all cores");
    check->add_flag("--json", train_.json, "Print as JSON");
    check->callback([this] { check_command(train_, log_); });
  }

  CLI::Option* add_role(CLI::App* command) {
    return command->add_option("--role", role_, "Without it, srun, mpirun or Kubernetes decides")
        ->check(CLI::IsMember({"coordinator", "pserver", "worker"}));
  }

  Role role() const {
    if (role_ == to_string(Role::kCoordinator)) return Role::kCoordinator;
    return role_ == to_string(Role::kServer) ? Role::kServer : Role::kWorker;
  }

  // A node that joins a running job takes the job as it is.
  static void refuse_options_of_a_start(const CLI::App& node) {
    const Names own = {"--out",         "--role",      "--rank",      "--threads",
                       "--coordinator", "--advertise", "--interface", "--port"};
    for (const CLI::Option* option : node.parse_order()) {
      if (std::ranges::count(own, option->get_name()) == 0) {
        throw InputError("{} is for the start of a job, and not for a node that joins one",
                         option->get_name());
      }
    }
  }

  void add_node() {
    CLI::App* node = app_.add_subcommand("node", "Be one node of a job on several hosts");
    node->footer(
        "srun -n 6 oarlock node JOB.toml --out RUN --servers 2\nA script comes last, after --. "
        "With neither, it joins a running job.");
    node->add_option("job", train_.job, "The job file, in TOML");
    add_run_options(node, train_);
    add_train_options(node);
    add_role(node);
    NetworkOptions& network = node_.network;
    node->add_option("--rank", node_.rank, "Among those of its role, from 0");
    node->add_flag("--colocate", node_.colocate,
                   "Servers run beside the workers, and not as nodes");
    node->add_option("--coordinator", coordinator_,
                     "Where that listens; by default the run folder says")
        ->option_text("HOST:PORT")
        ->check(not_empty);
    node->add_option("--advertise", network.advertise,
                     "The name or address by which others reach this host")
        ->option_text("HOST")
        ->check(not_empty);
    node->add_option("--interface", network.interface, "The network interface to use")
        ->option_text("NAME")
        ->check(not_empty);
    node->add_option("--port", network.port,
                     "For a server to listen on; by default any that is free")
        ->check(CLI::Range(1, 65535))
        ->option_text("PORT");
    node->callback([this, node] {
      if (!role_.empty()) node_.role = role();
      if (train_.job.empty() && command_.empty() && node_.role && node_.role != Role::kCoordinator)
        refuse_options_of_a_start(*node);
      if (!coordinator_.empty()) node_.network.coordinator = Address::parse(coordinator_);
      node_command(train_, node_, command_, log_);
    });
  }

  void add_scale() {
    CLI::App* scale = app_.add_subcommand("scale", "Change a running job's workers and servers");
    scale->add_option("run", path_, "The run folder")->required();
    add_count(scale, "--workers", train_.workers, limits::kWorkers, "Worker processes");
    add_count(scale, "--servers", train_.servers, limits::kServers,
              "Servers, not counting replicas");
    scale->callback([this] { scale_command(path_, train_.workers, train_.servers, log_); });
  }

  void add_scoring() {
    CLI::App* eval = app_.add_subcommand("eval", "Measure a model on labelled data");
    CLI::App* predict = app_.add_subcommand("predict", "Write a model's output for each row");
    CLI::App* recommend =
        app_.add_subcommand("recommend", "Write the best candidates for each query");
    CLI::App* embed = app_.add_subcommand("embed", "Write the vectors of queries or of candidates");
    for (CLI::App* command : {eval, predict, recommend, embed}) {
      add_model(command);
      command->add_option("--data", score_.data, "Files in the training data's format")->required();
      add_count(command, "--threads", score_.threads, limits::kThreads, "By default, all cores");
      command->add_option("--device", score_.device, "cpu, cuda, or one GPU as in cuda:1")
          ->option_text("DEVICE");
    }
    eval->add_option("--labels", score_.labels, "For IDX data, the label files");
    eval->add_option("--metrics", score_.metrics, "Measure these too, as in gauc,ndcg@10")
        ->option_text("NAMES")
        ->delimiter(',')
        ->allow_extra_args(false);
    eval->add_option("--group", score_.group, "Rank the rows within each value of this column")
        ->option_text("COLUMN")
        ->allow_extra_args(false);
    eval->add_option("--by", score_.by, "Measure again for each value of this column")
        ->option_text("COLUMN")
        ->allow_extra_args(false);
    eval->add_flag("--json", score_.json, "Print the result as JSON");
    eval->callback([this] { eval_command(score_, log_); });
    for (CLI::App* command : {predict, recommend}) {
      command->add_option("--keep", score_.keep, "Copy this column to the start of each line")
          ->option_text("COLUMN")
          ->allow_extra_args(false);
      add_out(command, score_.out, "Write here instead of to standard output");
    }
    predict->callback([this] { predict_command(score_, log_); });
    for (CLI::App* command : {eval, recommend}) {
      command->add_option("--candidates", score_.candidates, "Files with a row for each candidate")
          ->required(command == recommend);
      command->add_flag("--exclude-seen", score_.exclude_seen,
                        "Leave out the candidates that the query has had");
    }
    add_count(recommend, "--top", score_.top, limits::kBatch,
              "How many for each query; by default 10");
    recommend->callback([this] { recommend_command(score_, log_); });
    embed->add_option("--side", score_.side, "Which tower reads the rows")
        ->check(CLI::IsMember({"query", "candidate"}))
        ->required();
    add_out(embed, score_.out, "The .npy file to write")->required();
    embed->callback([this] { embed_command(score_, log_); });
  }

  void add_serve() {
    CLI::App* serve = app_.add_subcommand("serve", "Score rows over HTTP");
    add_model(serve);
    serve
        ->add_option("--host", serve_.address.host, "By default 127.0.0.1; any other needs a token")
        ->option_text("HOST")
        ->check([](const std::string& text) { return text.empty() ? "it is empty" : ""; });
    serve->add_option("--port", serve_.address.port, "By default 8000; 0 takes any that is free")
        ->check(CLI::Range(0, 65535))
        ->option_text("PORT");
    serve->add_option("--name", serve_.name, "The model's name in the Open Inference Protocol")
        ->option_text("NAME");
    add_count(serve, "--threads", score_.threads, limits::kThreads,
              "Requests that are scored at once; by default one for each core");
    add_token_file(serve, serve_.token_file);
    serve->add_option("--candidates", score_.candidates,
                      "For /recommend, files with a row for each candidate");
    serve->callback([this] { serve_command(score_, serve_, log_); });
  }

  void add_looking() {
    CLI::App* exporter = app_.add_subcommand("export", "Write a model as one file");
    add_model(exporter);
    exporter
        ->add_option("--format", format_,
                     "safetensors: the weights. bundle: all that serving needs")
        ->check(CLI::IsMember({"safetensors", "bundle"}));
    add_out(exporter, out_, "The file to write")->required();
    exporter->callback([this] { export_command(score_, out_, format_ == "bundle", log_); });

    CLI::App* inspect = app_.add_subcommand("inspect", "Verify a model and list its parameters");
    add_model(inspect);
    inspect->add_flag("--json", json_, "Print as JSON");
    inspect->callback([this] { inspect_command(score_, json_); });

    CLI::App* status = app_.add_subcommand("status", "Show what a run and its nodes are doing");
    status->add_option("run", path_, "The run folder")->required();
    CLI::Option* json = status->add_flag("--json", json_, "Print as JSON");
    status->add_flag("--html", html_, "Print a page with charts, for a browser")->excludes(json);
    status->callback([this] { status_command(path_, json_, html_); });
  }

  // Only launchers and agents run `oarlock child`, so it is hidden and may change.
  void add_child() {
    CLI::App* child = app_.add_subcommand("child")->group("");
    add_role(child)->required();
    child->add_option("--incarnation", child_.incarnation)->required();
    child->add_option("--rank", child_.node.rank)->required();
    child->add_option("--run", child_.run)->required();
    child->add_option("--coordinator", child_.coordinator)->required();
    child->add_option("--parent", child_.parent)->required();
    child->add_option("--threads", child_.threads);
    child->add_option("--listen", child_.listening.address.host);
    child->add_option("--port", child_.listening.address.port);
    child->add_option("--advertise", child_.listening.advertised);
    child->add_option("--place", child_.place);
    child->add_option("--sharers", child_.sharers);
    child->add_option("--job", child_.job_id)->required();
    child->add_option("--key-file", child_.key_file)->required();
    child->add_option("--encrypt", child_.encrypt);
    child->callback([this] {
      child_.node.role = role();
      status_ = run_child(child_);
    });
  }

  Log& log_;
  CLI::App app_{"Oarlock trains models on sharded parameter servers.", "oarlock"};
  TrainArguments train_;
  std::vector<std::string> command_;
  ScoreArguments score_;
  ServeArguments serve_;
  NodeArguments node_;
  ChildOptions child_;
  std::string role_;
  std::string coordinator_;
  std::string format_;
  Path path_;
  Path out_;
  bool json_ = false;
  bool html_ = false;
  int status_ = 0;
};

}  // namespace

int run_command_line(int argc, const char* const* argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A file past its size limit is then an error that we can name.
  Log log;
  try {
    return CommandLine(log).run(argc, argv);
  } catch (const Interrupted& interrupted) {
    return 128 + interrupted.signal;
  } catch (const std::exception&) {
    const Failure failure = current_failure();
    log.error(failure.message);
    return failure.bad_input ? kBadInput : kFailed;
  }
}

}  // namespace oarlock
