#include <utility>

#include "common/core/storage/storage.h"
#include "common/formats/checkpoint_folder.h"
#include "launch/api/service.h"
#include "launch/api/start.h"
#include "launch/runtime/note_client.h"
#include "launch/runtime/worker_driver.h"
#include "serving/parameter_reader.h"

namespace oarlock {
namespace {

// ServerNode reads the file.
void write_assignments(std::span<const Assignment> assignments, const Path& path) {
  std::vector<TensorInfo> tensors;
  Metadata names;
  for (const auto& [name, values, ids] : assignments) {
    const std::string tensor = std::to_string(names.size());
    names[tensor] = name;
    tensors.push_back({tensor, DType::kF32, {values.size()}});
    if (ids) tensors.push_back({tensor + ".ids", DType::kU64, {ids->size()}});
  }
  SafetensorsWriter writer(path, tensors, names);
  size_t tensor = 0;
  for (const auto& [name, values, ids] : assignments) {
    writer.append(tensor++, values);
    if (ids) writer.append(tensor++, *ids);
  }
  writer.commit();
}

// The ParameterService of a launched session: a worker in lockstep with the others. Each call
// returns when the shards have done their part, so a script may stop between any two. The session
// owns it, and the session's caller is the worker's working thread.
class ClusterService final : public ParameterService {
 public:
  ClusterService(const Program& program, const Setup& setup, const ChildOptions& self,
                 ThreadPool& pool, std::function<void()> poll)
      : self_(self),
        pool_(pool),
        workers_(setup.workers),
        tables_(program.specs().tables.size()),
        specs_(program.specs()),
        scripts_save_(optimizers_of(program.optimizer()).scripts_save()),
        notes_(self),
        link_(setup, self),
        transport_(link_),
        driver_({.specs = program.specs(), .lockstep = true}, transport_, {std::move(poll)}) {
    const std::string text = program_to_json(program);
    if (first()) {
      const StorageWait wait(count_progress_);
      prepare_start(setup, program, notes_, count_progress_);
      notes_.post(notes::kProgram, text);
    }
    wait_in([&] { driver_.next_work(); });
    // An ExternalSession compares the programs itself, since it adopts worker 0's seed.
    if (!scripts_save_ && notes_.read(notes::kProgram) != text) {
      throw InputError(
          "{} built another program than worker 0; seed any random initial values alike",
          to_string(self.node));
    }
    pool_.set_progress_counter(&link_.mailbox().progress_counter());
  }
  ~ClusterService() override { pool_.set_progress_counter(nullptr); }

  Range share(size_t slices) const override { return even_part(slices, workers_, self_.node.rank); }

  const ParameterView& read(std::vector<Array<Id>> ids, Purpose purpose) override {
    require_running();
    driver_.client().pull_again();
    driver_.timer().enter(Usage::kPull, driver_.client().step());
    pull(std::move(ids), purpose);
    if (!is_scoring(purpose)) driver_.timer().enter(Usage::kCompute);
    require_running();
    return driver_.client().parameters();
  }

  const float* dense() override {
    if (has_dense_) return driver_.client().parameters().dense;
    return read(std::vector<Array<Id>>(tables_), Purpose::kScoring).dense;
  }

  CommitDecision train(std::vector<Push> pushes, const StepTerms& terms) override {
    require_running();
    // A script's step need not have read anything.
    if (driver_.client().need() != Client::Need::kGradient)
      read(std::vector<Array<Id>>(tables_), Purpose::kTrainingRows);
    // The dense gradient's mean comes back with the commit, which saves a round trip.
    const bool with_dense = scripts_save_ && !std::ranges::all_of(pushes, &Push::omits_dense);
    if (pushes.empty()) pushes.emplace_back();
    for (Push& push : pushes) {
      push.step = driver_.client().step();
      push.slices = terms.slices;
      push.batch = terms.batch;
      push.save = terms.save;
    }
    driver_.client().set_clip_norm(terms.clip_norm);
    driver_.push(pushes);
    pull(std::vector<Array<Id>>(tables_), with_dense ? Purpose::kScoring : Purpose::kTrainingRows);
    has_dense_ = with_dense && driver_.client().need() == Client::Need::kGradient;
    return *driver_.client().previous();
  }

  void require_running() override {
    if (waiting_) throw Error("an earlier call was interrupted, so this worker is out of step");
    if (driver_.client().previous()->stop && driver_.client().previous()->apply)
      throw JobStopped("the job has been stopped");
  }

  void assign(std::span<const Assignment> assignments) override {
    // The file is named by its content, so that workers who disagree give different commands.
    Id hash = 0;
    for (const auto& [name, values, ids] : assignments) {
      hash = key_of(hash) ^ hash_text(name);
      if (!scripts_save_)
        hash ^= hash_text({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
    }
    const Path path = scripts_save_
                          ? next_file(fmt::format("{:016x}", hash))
                          : script_folder(self_.run) / fmt::format("{:016x}.safetensors", hash);
    const StorageWait wait(count_progress_);
    if (first()) write_assignments(assignments, path);
    command(Command::Kind::kAssign, path);
    if (first()) remove_file(path);
  }

  void set_rates(const Rates& rates) override {
    command({.kind = Command::Kind::kSetRates, .rates = rates});
  }

  void save(const Path& folder, Manifest manifest, const SaveOptions& options) override {
    command(Command::Kind::kWait, folder);  // Others may still be reading what is there.
    const StorageWait wait(count_progress_);
    std::optional<SaveFolder> held;
    if (first()) held.emplace(folder);
    command(Command::Kind::kSave, SaveFolder::pending(folder));
    for (const CommandAck& ack : driver_.worker().acks())
      manifest.parts.push_back({ack.bytes, ack.checksum});
    if (held) held->commit(manifest, options);
    held.reset();
    command(Command::Kind::kWait, folder);
  }

  void load(const Checkpoint& checkpoint, bool with_state,
            const std::set<std::string>& skipped) override {
    command({.kind = with_state ? Command::Kind::kRestore : Command::Kind::kRestoreWeights,
             .path = absolute_path(checkpoint.folder()),
             .skipped = {skipped.begin(), skipped.end()}});
  }

  // No message lists ids, so they come by way of a checkpoint.
  std::vector<Buffer<Id>> ids() override {
    const Path folder = next_file("ids");
    save(folder, {}, {});
    std::vector<Buffer<Id>> all(tables_);
    {
      const Checkpoint checkpoint(CheckpointFolder(folder).finished(0));
      const ParameterReader reader(weights_of(checkpoint), specs_);
      for (size_t t = 0; t < tables_; ++t) {
        if (specs_.tables[t].rows > 0) continue;
        all[t].append(reader.table(t).ids());
      }
    }
    command(Command::Kind::kWait, folder);
    if (first()) remove_tree(folder);
    return all;
  }

  std::string broadcast(const std::string& text) override {
    const Path path = next_file("text");
    const bool tells = first() && workers_ > 1;
    if (tells) notes_.post(path.filename(), text);
    command(Command::Kind::kWait, path);
    std::string given = first() ? text : notes_.read(path.filename()).value();
    command(Command::Kind::kWait, path);
    if (tells) notes_.remove(path.filename());
    return given;
  }

  Mailbox* mailbox() override { return &link_.mailbox(); }
  bool is_stopping() override { return driver_.worker().plan().stops(); }

 private:
  bool first() const { return self_.node.rank == 0; }

  // A name that all workers come to alike, and that no earlier call or generation has used.
  Path next_file(const std::string& kind) {
    return script_folder(self_.run) /
           fmt::format("{}-{}-{}", driver_.worker().plan().generation, ++files_, kind);
  }

  void pull(std::vector<Array<Id>> ids, Purpose purpose) {
    wait_in([&] { driver_.pull(std::move(ids), purpose); });
  }

  void command(Command::Kind kind, const Path& path) {
    command({.kind = kind, .path = absolute_path(path)});
  }

  void command(Command given) {
    require_running();
    driver_.worker().command(std::move(given));
    wait_in([&] { driver_.run_until([&] { return driver_.worker().command_is_done(); }); });
  }

  // If the call throws, `waiting_` stays set, since the other workers have gone on without this
  // one.
  void wait_in(const std::function<void()>& call) {
    waiting_ = true;
    has_dense_ = false;
    call();
    if (driver_.dismissal()) throw JobStopped("the job has been stopped");
    driver_.timer().enter(Usage::kData);  // The script has its turn.
    waiting_ = false;
  }

  ChildOptions self_;
  ThreadPool& pool_;
  size_t workers_;
  size_t tables_;
  ParameterSpecs specs_;
  bool scripts_save_;
  NoteClient notes_;
  CoordinatorLink link_;
  RemoteTransport transport_;
  WorkerDriver driver_;
  Poll count_progress_ = [this] { ++link_.mailbox().progress_counter(); };
  bool waiting_ = false;
  bool has_dense_ = false;  // The latest exchange has brought the dense parameters.
  uint64_t files_ = 0;
};

}  // namespace

std::unique_ptr<ParameterService> make_cluster_service(const Program& program, const Setup& setup,
                                                       const ChildOptions& self, ThreadPool& pool,
                                                       std::function<void()> poll) {
  return std::make_unique<ClusterService>(program, setup, self, pool, std::move(poll));
}

}  // namespace oarlock
