#include "launch/online/published_folder.h"

#include <sys/resource.h>

#include <cinttypes>
#include <cstdio>

#include "common/formats/checkpoint_folder.h"
#include "common/formats/run_file.h"
#include "serving/samples.h"

namespace oarlock {
namespace {

constexpr size_t kMostDeltas = 512;
// A reader on another host loses a file as soon as it is removed, so it gets this long to move on.
constexpr Millis kRetirement{10'000};

std::string published_name(std::string_view kind, uint64_t serial) {
  return fmt::format("{}-{:09}.safetensors", kind, serial);
}

// Nothing if the name is not one of ours.
std::optional<uint64_t> serial_of(const std::string& name) {
  uint64_t serial = 0;
  std::sscanf(name.c_str(), "%*[a-z]-%" SCNu64, &serial);
  const bool ours =
      name == published_name("base", serial) || name == published_name("delta", serial);
  return ours ? std::optional(serial) : std::nullopt;
}

}  // namespace

PublishedFolder::PublishedFolder(Path folder, const Path& run)
    : folder_(std::move(folder)),
      run_file_(setup_path(run)),
      run_id_(hash_text(canonical_path(run).native())) {
  if (path_exists(RunLock::path(folder_)) || path_exists(manifest_path(folder_)) ||
      path_exists(CheckpointFolder(folder_).path())) {
    throw InputError("publish.to: {} is a run or a checkpoint; name a folder of its own",
                     folder_.string());
  }
  lock();
  for (const char* kind : {"base-", "delta-"})
    try_briefly([&] { storage_of(folder_).abandon_uploads(folder_ / kind); });
  if (!is_published_folder(folder_)) write_index(index_, Permissions::all);
}

// The next start removes what is left.
PublishedFolder::~PublishedFolder() {
  cancel_fold();
  if (!has_lock()) return;
  try_briefly([this] {
    for (const auto& [name, time] : retired_) remove_file(folder_ / name);
  });
}

void PublishedFolder::lock() {
  try {
    lock_.emplace(folder_, folder_ / ".lock", "another job publishes there");
  } catch (const InputError& error) {
    const std::string_view text = error.what();
    if (text.find("the run folder") == text.npos) throw InputError("publish.to: {}", text);
    throw InputError("publish.to: cannot use {}{}", folder_.string(),
                     text.substr(text.rfind(": ")));
  }
  for (const FolderEntry& entry : list_folder(folder_))
    serial_ = std::max(serial_, serial_of(entry.name).value_or(0));
  index_version_ = version_of(published_index_path(folder_).filename());
}

// A lease can be taken over, or removed with the folder.
void PublishedFolder::keep_lock() {
  if (!has_lock()) lock();
}

void PublishedFolder::write_index(const PublishedIndex& index, Permissions most) {
  const Path path = published_index_path(folder_);
  const std::string text = published_index_text(index);
  if (!is_url(path)) {
    FileWriter file(path, most, Leftovers::kNone);
    file.append(text);
    return file.commit(Durability::kSurvivesPowerLoss);
  }
  const auto version = storage_of(path).put(path, Content::of(text), {index_version_});
  if (!version) {
    lock_.reset();  // Nothing more is written or removed unless it can be had again.
    throw Error("another process has changed {}", path.string());
  }
  index_version_ = *version;
}

std::string PublishedFolder::version_of(const std::string& name) const {
  return file_info(folder_ / name).value_or(FileInfo()).version;
}

void PublishedFolder::open(const Poll& poll) {
  index_ = read_published_index(folder_);
  serial_ = std::max(serial_, index_.serial);
  if (index_.files.empty()) return;
  model_ = std::make_shared<OpenModel>(folder_, Bundle::Verify::kAll, poll);
  for (const File& file : index_.files) written_[file.name] = version_of(file.name);
}

void PublishedFolder::disown() {
  if (!is_from_this_run()) return;
  keep_lock();
  index_.run = 0;
  write_index(index_, permissions());
}

std::optional<Path> PublishedFolder::find_harm() {
  if (!model_) return std::nullopt;
  std::optional<Path> harmed;
  if (!is_published_folder(folder_)) harmed = published_index_path(folder_);
  std::map<std::string, std::string> listed;  // One request, in place of one for each file.
  for (const FolderEntry& entry :
       is_url(folder_) ? list_folder(folder_) : std::vector<FolderEntry>())
    listed[entry.name] = entry.info.value_or(FileInfo()).version;
  for (const auto& [name, version] : written_) {
    if (listed[name] != version && version_of(name) != version) harmed = folder_ / name;
  }
  if (!harmed) return std::nullopt;
  cancel_fold();
  model_.reset();
  return harmed;
}

std::string PublishedFolder::new_name(const char* kind) { return published_name(kind, ++serial_); }

Permissions PublishedFolder::permissions() const {
  return permissions_from({&run_file_, 1}, folder_);
}

PublishedFolder::Base PublishedFolder::write_base(const std::shared_ptr<const OpenModel>& model,
                                                  const std::string& name, const Poll& poll) const {
  const Path path = folder_ / name;
  model->write(path, notes_with_scores(model), run_file_, poll);
  OpenModel opened(path, Bundle::Verify::kAllButTables);
  const File file{name, model->notes().step, file_info(path).value().bytes,
                  opened.bundle()->identity()};
  return {file, std::move(opened)};
}

void PublishedFolder::commit(std::vector<File> files, bool is_new_step) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  PublishedIndex index{std::move(files), run_id_, serial_, is_new_step ? now.count() : index_.time};
  const bool has_new_base = !index.extends(index_) || !model_;
  if (has_new_base) written_.clear();
  for (const File& file : index.files) {
    if (!written_.contains(file.name)) written_[file.name] = version_of(file.name);
  }
  write_index(index, permissions());
  index_ = std::move(index);
  if (has_new_base) retire_unlisted();
}

void PublishedFolder::retire_unlisted() {
  for (const FolderEntry& entry : list_folder(folder_)) {
    const std::string& name = entry.name;
    if (serial_of(name) && !written_.contains(name))
      retired_.try_emplace(name, steady_now() + kRetirement);
  }
}

void PublishedFolder::publish_base(const std::shared_ptr<const OpenModel>& model,
                                   const Poll& poll) {
  cancel_fold();
  keep_lock();
  make_folder(folder_);
  Base base = write_base(model, new_name("base"), poll);
  commit({base.file}, true);
  model_ = std::make_shared<OpenModel>(std::move(base.model));
}

void PublishedFolder::publish_delta(const Delta& delta, std::shared_ptr<const OpenModel> result) {
  keep_lock();
  File file{new_name("delta"), delta.step, 0, checksum_of(delta)};
  file.bytes = write_delta(delta, result->program().specs(), folder_ / file.name,
                           Durability::kSurvivesPowerLoss, permissions());
  std::vector<File> files = index_.files;
  files.push_back(std::move(file));
  commit(std::move(files), true);
  model_ = std::move(result);

  uint64_t bytes = 0;
  for (const File& each : std::span(index_.files).subspan(1)) bytes += each.bytes;
  if (!is_folding() && (bytes >= index_.files[0].bytes || index_.files.size() > kMostDeltas))
    start_fold();
}

void PublishedFolder::start_fold() {
  folded_files_ = index_.files.size();
  fold_cancelled_ = false;
  fold_ = std::async(std::launch::async, [this, model = model_, name = new_name("base")] {
    // On a busy host training and serving come first. On Linux this is for the calling thread
    // alone.
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + 5);
    const Poll poll = [this] {
      if (fold_cancelled_) throw Error("it was cancelled");
    };
    const StorageWait wait(poll);
    return write_base(model, name, poll);
  });
}

void PublishedFolder::finish_fold() {
  Base base = fold_.get();
  keep_lock();
  std::vector<File> files = {base.file};
  for (const File& file : std::span(index_.files).subspan(folded_files_)) {
    base.model.apply(read_delta(folder_ / file.name, base.model.program().specs(), file.checksum));
    files.push_back(file);
  }
  commit(std::move(files), false);
  model_ = std::make_shared<OpenModel>(std::move(base.model));
}

void PublishedFolder::cancel_fold() {
  if (!is_folding()) return;
  fold_cancelled_ = true;
  try {
    retired_[fold_.get().file.name] = steady_now();
  } catch (const std::exception&) {
    // It has left no file.
  }
}

void PublishedFolder::tidy() {
  if (is_folding() && fold_.wait_for(Millis(0)) == std::future_status::ready) finish_fold();
  std::erase_if(retired_, [&](const auto& entry) {
    const bool due = steady_now() >= entry.second && has_lock();
    if (due) try_briefly([&] { remove_file(folder_ / entry.first); });
    return due;
  });
}

}  // namespace oarlock
