#include "common/core/storage/lease.h"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <fstream>
#include <sstream>

#include "common/core/process.h"
#include "common/core/storage/object_names.h"

// The file is one line: "released", or "held SPACE PID HOLDER COUNT". SPACE names the boot and the
// namespace in which PID means something. COUNT gives each write another version.

namespace oarlock {
namespace {

constexpr size_t kMostLeaseBytes = 1024;

std::string own_pid_space() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code unknown;
  const Path name = std::filesystem::read_symlink("/proc/self/ns/pid", unknown);
  return boot.empty() || unknown ? std::to_string(random_id()) : boot + '/' + name.string();
}

bool has_lapsed(const Storage::Head& lease) {
  std::string state;
  std::string space;
  pid_t pid = 0;
  std::istringstream(lease.text) >> state >> space >> pid;
  return state != "held" || lease.info.age > Lease::kTerm ||
         (space == own_pid_space() && pid > 0 && kill(pid, 0) != 0 && errno == ESRCH);
}

// Tried on a file of its own, since such a store would overwrite another's lease.
void require_conditional_writes(const Path& file) {
  Storage& storage = storage_of(file);
  const Path trial = fmt::format("{}.{:016x}.tmp", file.string(), random_id());
  const auto put = [&](const char* text, const std::string& expected) {
    return storage.put(trial, Content::of(text), {expected});
  };
  const std::optional<std::string> first = put("1", PutOptions::kAbsent);
  const bool obeys =
      first && !put("2", PutOptions::kAbsent) && put("3", *first) && !put("4", *first);
  storage.remove(trial);
  if (obeys) return;
  throw InputError(
      "the store of {} has no conditional writes (If-None-Match and If-Match), so it cannot keep "
      "two jobs from writing there at once",
      file.parent_path().string());
}

}  // namespace

Lease::Lease(Path file)
    : file_(std::move(file)),
      holder_(fmt::format("held {} {} {:016x}", own_pid_space(), getpid(), random_id())) {}

std::unique_ptr<Lease> Lease::acquire(const Path& file) {
  Storage& storage = storage_of(file);
  // A read comes first, since some stores make a missing bucket for whoever writes to it.
  std::optional<Storage::Head> seen = storage.head(file, kMostLeaseBytes);
  if (!seen) require_file_name(file);
  require_conditional_writes(file);
  std::unique_ptr<Lease> lease(new Lease(file));
  const Millis began = steady_now();
  const std::string first_version = seen ? seen->info.version : "";
  while (true) {
    const bool is_renewed = seen && seen->info.version != first_version;
    const bool is_free =
        !seen || has_lapsed(*seen) || (!is_renewed && steady_now() - began > kTerm);
    if (is_free && lease->write(seen ? seen->info.version : PutOptions::kAbsent, false)) break;
    if (!is_free && is_renewed) return nullptr;
    if (!is_free) std::this_thread::sleep_for(kRenewEvery / 5);
    StorageWait::poll();
    seen = storage.head(file, kMostLeaseBytes);
  }
  lease->thread_ = std::thread(&Lease::run, lease.get());
  return lease;
}

bool Lease::is_held(const Path& file) {
  const std::optional<Storage::Head> seen = storage_of(file).head(file, kMostLeaseBytes);
  return seen && !has_lapsed(*seen);
}

Lease::~Lease() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

bool Lease::write(const std::string& expected, bool releases) {
  const std::string text = releases ? "released\n" : fmt::format("{} {}\n", holder_, ++writes_);
  const std::optional<std::string> version =
      storage_of(file_).put(file_, Content::of(text), {expected});
  if (version) version_ = *version;
  return version.has_value();
}

void Lease::renew(bool releases) {
  while (!lost_ && !write(version_, releases)) {
    // A renewal that we gave up on may have arrived after all.
    const std::optional<Storage::Head> seen = storage_of(file_).head(file_, kMostLeaseBytes);
    lost_ = !seen || !seen->text.starts_with(holder_);
    if (!lost_) version_ = seen->info.version;
  }
}

void Lease::run() {
  for (bool releases = false; !releases;) {
    std::unique_lock lock(mutex_);
    releases = changed_.wait_for(lock, kRenewEvery, [this] { return closing_; });
    lock.unlock();
    try_briefly([&] { renew(releases); });
  }
}

}  // namespace oarlock
