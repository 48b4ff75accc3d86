#pragma once

// One function for each command. Results go to standard output and everything else to the log.
// Each throws InputError, Error or Interrupted.

#include <cstddef>
#include <string>
#include <vector>

#include "common/core/file.h"
#include "common/core/log.h"
#include "common/protocol/messages.h"
#include "launch/config/job.h"
#include "launch/hosts/rendezvous.h"
#include "serving/saved_model.h"

namespace oarlock {

// The options of a job whose processes agents start.
struct Spread {
  NetworkOptions network;
  std::optional<NodeId> home;  // The node that this process is the agent of, if it is one too.
  bool colocate = false;       // The workers' agents run the servers.
};

// What `train` and `launch` have in common.
struct RunArguments {
  Path run;
  size_t workers = 0;  // Both 0: local mode.
  size_t servers = 0;
  size_t replicas = 1;
  size_t threads = 0;  // Threads of each node. 0: share out the cores.
  std::vector<std::string> overrides;
  bool resume = false;
  Path init_from;
  std::vector<std::string> init_skip;
  bool init_last = false;
  Path key_file;
  std::optional<std::string> metrics;
  Path token_file;
  bool trace = false;
  std::optional<Spread> spread;
};

struct TrainArguments : RunArguments {
  Path job;
  std::string device;  // Empty: that of the run that is resumed, or else the CPU.
  Path replay;
  bool json = false;
};

// The overrides of --set, of the flags that stand for a key, and on a resume of the run's earlier
// starts.
std::vector<std::string> all_overrides(const TrainArguments& arguments);
// The job that the job file and all_overrides describe.
Job read_job(const TrainArguments& arguments);

void train_command(const TrainArguments& arguments, Log& log);
// The job of `oarlock launch`, as parse_lockstep_job reads it. The job file is optional. An agent
// uses this too, for the [cluster] keys.
Job launch_job(const TrainArguments& arguments);
void launch_command(const TrainArguments& arguments, const std::vector<std::string>& command,
                    Log& log);

// Of the arguments it takes job, overrides, servers, threads and json.
void check_command(const TrainArguments& arguments, Log& log);

// Resizes a running job; 0 leaves a count as it is. It returns when the job runs at the new size.
void scale_command(const Path& run, size_t workers, size_t servers, Log& log);

struct NodeArguments {
  std::optional<Role> role;
  std::optional<uint32_t> rank;
  NetworkOptions network;
  bool colocate = false;
};

// Runs one node of the job that a job file or a command describes. With neither, it joins a job
// that is running. It returns when the job ends or lets the node go.
void node_command(TrainArguments arguments, const NodeArguments& node,
                  const std::vector<std::string>& command, Log& log);

struct ModelArguments {
  Pick pick() const { return last ? Pick::kLast : Pick::kBest; }

  Path model;
  bool last = false;
};

struct ScoreArguments : ModelArguments {
  std::vector<std::string> data;
  std::vector<std::string> labels;  // For IDX.
  size_t threads = 0;
  std::string device = "cpu";
  bool json = false;  // eval
  // eval. These replace the [eval] keys of the model's job.
  std::vector<std::string> metrics;
  std::vector<std::string> group;
  std::vector<std::string> by;
  std::vector<std::string> candidates;  // eval and recommend
  bool exclude_seen = false;            // eval and recommend
  size_t top = 10;                      // recommend
  std::string side;                     // embed
  std::vector<std::string> keep;        // predict and recommend
  Path out;                             // Empty for standard output.
};

void eval_command(const ScoreArguments& arguments, Log& log);
void predict_command(const ScoreArguments& arguments, Log& log);
void recommend_command(const ScoreArguments& arguments, Log& log);
void embed_command(const ScoreArguments& arguments, Log& log);

struct ServeArguments {
  Address address{.port = 8000};
  std::string name;  // Empty: that of the model's file or folder.
  Path token_file;
};

// Of `scoring` it takes the model, threads and candidates. It returns once a signal has come, and
// every request has its answer.
void serve_command(const ScoreArguments& scoring, const ServeArguments& arguments, Log& log);

void inspect_command(const ModelArguments& arguments, bool json);
void export_command(const ModelArguments& arguments, const Path& out, bool bundle, Log& log);
void status_command(const Path& run, bool json, bool html);

// Parses the command line and runs the command. Returns the exit status.
int run_command_line(int argc, const char* const* argv);

}  // namespace oarlock
