#include "launch/online/publisher.h"

#include <cinttypes>
#include <cstdio>
#include <cstring>

namespace oarlock {
namespace {

constexpr Millis kTidyEvery{50};
constexpr Millis kHarmCheckEvery{1000};
constexpr Millis kRetryAfter{5000};

Delta copy_of(const Delta& delta) {
  Delta copy{delta.from, delta.step, delta.samples};
  copy.dense.append(delta.dense);
  for (const TableDelta& table : delta.tables) {
    TableDelta& own = copy.tables.emplace_back();
    own.ids.append(table.ids);
    own.weights.append(table.weights);
    own.removed.append(table.removed);
  }
  return copy;
}

Buffer<float> flat_dense(const OpenModel& model) {
  const std::vector<DenseSpec>& specs = model.program().specs().dense;
  const Layout layout(specs);
  const StoredWeights weights = model.weights();
  Buffer<float> dense;
  dense.assign(layout.floats(), 0);
  for (size_t p = 0; p < specs.size(); ++p)
    weights.read_dense(specs[p], 0, {&dense[layout.offset(p)], element_count(specs[p].shape)});
  return dense;
}

bool have_same_bits(const float* a, const float* b, size_t count) {
  return count == 0 || std::memcmp(static_cast<const void*>(a), b, count * sizeof(float)) == 0;
}

// What takes `before` to `after`. Nothing if they are of different kinds, or if a new base would be
// about as small.
std::optional<Delta> difference(const OpenModel& before, const OpenModel& after, const Poll& poll) {
  constexpr uint64_t kPollRows = 1 << 16;
  if (before.program_text() != after.program_text() ||
      before.schema_text() != after.schema_text() ||
      before.notes().reading != after.notes().reading) {
    return std::nullopt;
  }
  const std::vector<TableSpec>& tables = after.program().specs().tables;
  uint64_t room = 0;  // In floats.
  for (const TableSpec& spec : tables) room += after.row_count(spec) * spec.dim / 2;
  Delta delta{before.notes().step, after.notes().step, after.notes().samples, flat_dense(after)};
  const StoredWeights earlier = before.weights();
  const StoredWeights later = after.weights();
  for (const TableSpec& spec : tables) {
    const TableRows old_rows = earlier.table(spec);
    const TableRows new_rows = later.table(spec);
    TableDelta& table = delta.tables.emplace_back();
    uint64_t seen = 0;
    uint64_t kept = 0;
    new_rows.for_each([&](Id id, const float* weights) {
      if (++seen % kPollRows == 0) poll();
      if (table.weights.size() > room) return;
      const float* old = old_rows.find(id);
      kept += old != nullptr ? 1 : 0;
      if (old != nullptr && have_same_bits(old, weights, spec.dim)) return;
      table.ids.push_back(id);
      table.weights.append({weights, spec.dim});
    });
    if (table.weights.size() > room) return std::nullopt;
    room -= table.weights.size();
    if (kept == old_rows.count()) continue;
    old_rows.for_each([&](Id id, const float* /*weights*/) {
      if (new_rows.find(id) == nullptr) table.removed.push_back(id);
    });
  }
  for (const StoredWeights* weights : {&earlier, &later}) {
    weights->require_unchanged();
    weights->forget();
  }
  return delta;
}

bool changes_nothing(const Delta& delta, const OpenModel& model) {
  return delta.step == delta.from &&
         std::ranges::all_of(delta.tables,
                             [](const TableDelta& table) { return table.size() == 0; }) &&
         have_same_bits(delta.dense.data(), flat_dense(model).data(), delta.dense.size());
}

}  // namespace

Publisher::Publisher(const Setup& setup, PublishedFolder& folder, bool resumed)
    : setup_(setup),
      folder_(folder),
      resumed_(resumed),
      checkpoints_(setup.run),
      specs_(program_of(setup).specs()),
      gate_(setup),
      worked_generation_(setup.generation),
      generation_(setup.generation),
      status_{folder.path()},
      thread_([this] { run(); }) {}

Publisher::~Publisher() { stop(); }

void Publisher::stop() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void Publisher::begin(uint64_t generation) {
  const std::lock_guard lock(mutex_);
  generation_ = generation;
  wanted_checkpoint_ = 0;
}

void Publisher::add(Coordinator::Publication publication) {
  const std::lock_guard lock(mutex_);
  added_.push_back(std::move(publication));
  woken_ = true;
  changed_.notify_all();
}

void Publisher::saved() {
  const std::lock_guard lock(mutex_);
  woken_ = true;
  changed_.notify_all();
}

bool Publisher::is_behind() const {
  const std::lock_guard lock(mutex_);
  return added_.size() > 1 || wanted_checkpoint_ > 0 || failing_;
}

uint64_t Publisher::wanted_checkpoint() const {
  const std::lock_guard lock(mutex_);
  return wanted_checkpoint_;
}

PublishStatus Publisher::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

std::vector<Notice> Publisher::take_notices() {
  const std::lock_guard lock(mutex_);
  return std::exchange(notices_, {});
}

void Publisher::tell(Notice notice) {
  const std::lock_guard lock(mutex_);
  notices_.push_back(std::move(notice));
}

void Publisher::show(const std::string& held_back) {
  const PublishedIndex& index = folder_.index();
  const std::lock_guard lock(mutex_);
  status_.held_back = held_back;
  if (index.files.empty()) return;
  status_.step = index.step();
  status_.time = index.time;
  status_.deltas = index.files.size() - 1;
  status_.last_bytes = index.files.back().bytes;
}

// A failure to publish, such as a full disk, does not end the training.
void Publisher::run() {
  const Poll poll = [this] {
    if (closing_) throw Error("it was cancelled");
  };
  const StorageWait wait(poll);
  Millis harm_check_due{0};
  for (std::unique_lock lock(mutex_); !closing_;) {
    changed_.wait_for(lock, failing_ ? kRetryAfter : kTidyEvery,
                      [&] { return closing_ || (woken_ && !failing_); });
    if (closing_) return;
    woken_ = false;
    lock.unlock();
    std::string failure;
    try {
      open_folder(poll);
      if (steady_now() >= harm_check_due) {
        harm_check_due = steady_now() + kHarmCheckEvery;
        if (const std::optional<Path> harmed = folder_.find_harm()) {
          tell({"publishing a new base", harmed->string() + " is missing or has been changed"});
          floor_ -= std::min<uint64_t>(floor_, 1);
          step_.reset();
        }
      }
      advance(poll);
      if (step_ && *step_ > floor_ && !is_judged_) publish(poll);
      folder_.tidy();
      if (folder_.model()) standard_ = folder_.model();  // A fold replaces it.
      show(status().held_back);
    } catch (const std::exception&) {
      failure = current_failure().message;
      if (!closing_ && failure != failure_) tell({"cannot publish for now", failure});
      if (!closing_) show("publishing fails; see the log");
    }
    failure_ = failure;
    lock.lock();
    failing_ = !failure.empty();
  }
}

void Publisher::open_folder(const Poll& poll) {
  if (opened_) return;
  try {
    folder_.open(poll);
    if (!resumed_) folder_.disown();
    if (folder_.is_from_this_run()) floor_ = folder_.index().step();
    standard_ = folder_.model();
  } catch (const NewerFormat&) {
    throw;
  } catch (const InputError& error) {
    tell({"publishing a new base", error.what()});
  }
  opened_ = true;
  show("");
}

void Publisher::advance(const Poll& poll) {
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(worked_generation_, generation_) != generation_) {
      step_.reset();
      waiting_.clear();
      reached_ = 0;
    }
    for (Coordinator::Publication& publication : std::exchange(added_, {})) {
      if (publication.generation != generation_) continue;
      reached_ = publication.step;
      waiting_.push_back(std::move(publication));
    }
  }
  uint64_t lacking = 0;
  while (lacking == 0 && (!waiting_.empty() || !step_ || *step_ < reached_)) {
    const uint64_t least = waiting_.empty() ? reached_ : waiting_.front().from();
    if (!step_ || *step_ < least) {
      if (!start_from_newest(least, poll)) lacking = std::max<uint64_t>(least, 1);
    } else if (*step_ >= waiting_.front().step || take_delta(waiting_.front())) {
      remove_server_files(waiting_.front());
      waiting_.pop_front();
    } else {
      waiting_.front().parts.clear();
    }
  }
  const std::lock_guard lock(mutex_);
  if (worked_generation_ == generation_) {
    wanted_checkpoint_ = lacking;
  } else {
    is_judged_ = true;  // It may be a checkpoint of the new generation with deltas of the old.
  }
}

bool Publisher::take_delta(const Coordinator::Publication& publication) {
  std::vector<Delta> shards;
  try {
    for (const DeltaPart& part : publication.parts) {
      const Path path = checkpoints_.delta({publication.generation, part.step, part.writer});
      shards.push_back(read_delta(path, specs_, part.checksum));
    }
  } catch (const InputError& error) {
    tell({"publishing goes on from a checkpoint", error.what()});
    return false;
  }
  Delta delta = joined(std::move(shards), specs_);
  delta.from = *step_;
  changes_ = changes_ ? merged(*changes_, delta, specs_) : std::move(delta);
  step_ = publication.step;
  is_judged_ = false;
  return true;
}

// Removes the servers' files up to this one, with any that replicas have written twice.
void Publisher::remove_server_files(const Coordinator::Publication& publication) const {
  try_briefly([&] {
    for (const FolderEntry& entry : list_folder(checkpoints_.deltas())) {
      uint64_t generation = 0;
      uint64_t step = 0;
      if (std::sscanf(entry.name.c_str(), "%" SCNu64 "-%" SCNu64, &generation, &step) == 2 &&
          std::pair(generation, step) <= std::pair(publication.generation, publication.step)) {
        remove_file(checkpoints_.deltas() / entry.name);
      }
    }
  });
}

bool Publisher::start_from_newest(uint64_t least, const Poll& poll) {
  const std::vector<uint64_t> steps = checkpoints_.steps();
  if (steps.empty() || steps[0] < least) return false;
  start_from(steps[0], poll);
  return true;
}

void Publisher::start_from(uint64_t step, const Poll& poll) {
  step_.reset();
  changes_.reset();
  checkpoint_ =
      std::make_shared<OpenModel>(checkpoints_.finished(step), Bundle::Verify::kAll, poll);
  if (folder_.model()) changes_ = difference(*folder_.model(), *checkpoint_, poll);
  if (changes_) checkpoint_.reset();
  is_judged_ = changes_ && changes_nothing(*changes_, *folder_.model());
  step_ = step;
}

void Publisher::publish(const Poll& poll) {
  const auto candidate = std::make_shared<OpenModel>(checkpoint_ ? *checkpoint_ : *folder_.model());
  if (changes_) candidate->apply(copy_of(*changes_));
  const bool was_held = status().held_back.starts_with("step");
  const std::optional<std::string> why =
      standard_ ? gate_.judge(*candidate, *standard_, poll) : std::nullopt;
  if (why) {
    is_judged_ = true;
    if (!was_held) tell({fmt::format("held back step {}", *step_), *why});
    return show(fmt::format("step {}, since {}", *step_, *why));
  }
  const bool is_first = !folder_.model() || !folder_.is_from_this_run();
  if (checkpoint_) {
    folder_.publish_base(candidate, poll);
  } else {
    folder_.publish_delta(*changes_, candidate);
  }
  checkpoint_.reset();
  changes_.reset();
  standard_ = folder_.model();
  gate_.note_published();
  is_judged_ = true;
  floor_ = *step_;
  show("");
  if (is_first || was_held)
    tell({fmt::format("published step {} to {}", *step_, folder_.path().string())});
}

void Publisher::finish(uint64_t step, bool finished, const Poll& poll) {
  stop();
  open_folder(poll);
  if (folder_.find_harm()) step_.reset();
  advance(poll);
  if (step_ != step) start_from(step, poll);
  if (step > 0 && !is_judged_ && (finished || step >= floor_)) publish(poll);
  while (finished && folder_.is_folding()) {
    poll();
    std::this_thread::sleep_for(Millis(5));
    folder_.tidy();
  }
  show(status().held_back);
  remove_tree(checkpoints_.deltas());
}

}  // namespace oarlock
