// What stays in a folder: after a writer is killed, and after many checkpoints.

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/inotify.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "common/formats/checkpoint_series.h"
#include "tests/support/helpers.h"

namespace oarlock {
namespace {

size_t entries_in(const Path& folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

// From now on this process cannot make a file without a name, as on NFS.
bool forbid_unnamed_files() {
  std::array<sock_filter, 6> filter = {
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 3),
       BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
       BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_TMPFILE & ~O_DIRECTORY, 0, 1),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{filter.size(), filter.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

// Starts a process that stops halfway through writing `path`, and commits if it is continued.
// Returns -1 if the system has no seccomp.
pid_t start_stopped_writer(const Path& path, bool unnamed) {
  const pid_t child = fork();
  if (child == 0) {
    if (!unnamed && !forbid_unnamed_files()) _exit(1);
    FileWriter writer(path, Permissions::all, Leftovers::kNone);
    writer.write_at(0, "whole", 5);
    raise(SIGSTOP);
    writer.commit(Durability::kVisible);
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, WUNTRACED);
  return WIFSTOPPED(status) ? child : -1;
}

void end_writer(pid_t writer, int signal) {
  ASSERT_GT(writer, 0);
  kill(writer, signal);
  waitpid(writer, nullptr, 0);
}

TEST(Leftovers, AKilledWriterLeavesNothing) {
  const TempFolder folder;
  const int trial = open(folder.path().c_str(), O_TMPFILE | O_WRONLY, 0600);
  if (trial < 0) GTEST_SKIP() << "this file system has no files without names";
  close(trial);
  const Path path = folder.write("model", "old");
  end_writer(start_stopped_writer(path, true), SIGKILL);
  EXPECT_EQ(entries_in(folder.path()), 1U);
  EXPECT_EQ(read_file(path, 5), "old");
  end_writer(start_stopped_writer(path, true), SIGCONT);
  EXPECT_EQ(entries_in(folder.path()), 1U);
  EXPECT_EQ(read_file(path, 5), "whole");
}

TEST(Leftovers, WhereFilesNeedNamesTheNextWriterRemovesOnlyAbandonedOnes) {
  const TempFolder folder;
  const pid_t live = start_stopped_writer(folder.path() / "live", false);
  if (live < 0) GTEST_SKIP() << "this system has no seccomp";
  folder.write("mine.tmp", "");
  for (const char* name : {"a", "b", "c"}) {
    end_writer(start_stopped_writer(folder.path() / name, false), SIGKILL);
    EXPECT_EQ(entries_in(folder.path()), 3U);
  }
  { const FileWriter next(folder.path() / "d", Permissions::all, Leftovers::kNone); }
  end_writer(live, SIGCONT);
  EXPECT_EQ(read_file(folder.path() / "live", 5), "whole");
  EXPECT_EQ(entries_in(folder.path()), 2U);
}

int watch_openings(const Path& folder) {
  const int watch = inotify_init1(IN_NONBLOCK);
  // With closings between them, two openings are not merged into one event.
  EXPECT_GE(inotify_add_watch(watch, folder.c_str(), IN_OPEN | IN_CLOSE), 0);
  return watch;
}

// The times that the watched folder itself has been opened since `watch` was last read.
size_t openings_seen(int watch) {
  size_t count = 0;
  alignas(inotify_event) std::array<char, 4096> events{};
  for (ssize_t size = 0; (size = read(watch, events.data(), events.size())) > 0;) {
    for (ssize_t at = 0; at < size;) {
      const auto* event = reinterpret_cast<const inotify_event*>(&events[at]);
      count += event->len == 0 && (event->mask & IN_OPEN) != 0 ? 1 : 0;
      at += static_cast<ssize_t>(sizeof(*event) + event->len);
    }
  }
  return count;
}

TEST(CheckpointSeries, SeldomListsALargeFolderAndStillPrunesIt) {
  constexpr uint64_t kKept = 640;
  constexpr uint64_t kCommits = 30;
  const TempFolder run;
  const CheckpointFolder folder(run.path());
  for (uint64_t step = 1; step <= kKept; ++step)
    std::filesystem::create_directories(folder.finished(step));
  const int watch = watch_openings(folder.path());
  CheckpointSeries series(run.path());
  for (uint64_t step = kKept + 1; step <= kKept + kCommits; ++step) {
    std::filesystem::create_directory(folder.pending(step));
    series.commit(step, {.step = step}, kKept, {2});
    if (step == kKept + 1) std::filesystem::remove(folder.finished(5));  // As a user might.
  }
  // Each commit opens the folder once to sync it.
  EXPECT_THAT(openings_seen(watch),
              testing::AllOf(testing::Ge(kCommits), testing::Lt(kCommits + 10)));
  close(watch);
  const std::vector<uint64_t> steps = folder.steps();
  ASSERT_EQ(steps.size(), kKept + 1);
  EXPECT_EQ(steps[kKept - 1], kCommits + 1);
  EXPECT_EQ(steps[kKept], 2U);
}

TEST(CheckpointSeries, SeldomListsManyWaitingPartsAndStillRemovesPassedOnes) {
  const TempFolder run;
  const CheckpointFolder folder(run.path());
  const Path parts = folder.part({}).parent_path();
  std::filesystem::create_directories(parts);
  for (uint64_t step = 1; step <= 330; ++step) {
    for (const uint64_t replica : {1, 2})
      write_file(folder.part({0, step, replica}), "", Durability::kVisible);
  }
  const int watch = watch_openings(parts);
  CheckpointSeries series(run.path());
  // The first listing leaves 658 parts, so 20 collections go without one.
  for (uint64_t step = 1; step <= 22; ++step)
    series.commit(step, {.step = step}, 1, {}, std::vector{PartName{0, step, 1}});
  EXPECT_EQ(openings_seen(watch), 2U);
  close(watch);
  EXPECT_EQ(entries_in(parts), 2U * (330 - 22));
}

}  // namespace
}  // namespace oarlock
