// A coordinator that takes over a folder while the one before it is still saving there.

#include <future>
#include <thread>

#include "common/core/storage/storage.h"
#include "common/formats/checkpoint_series.h"
#include "tests/support/helpers.h"

namespace oarlock {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr size_t kKeep = 1000;

// Writes the only part of the step's checkpoint, and commits it.
void save(const Path& run, uint64_t generation, uint64_t step, const Poll& require_run) {
  const PartName name{generation, step};
  const Path part = CheckpointFolder(run).part(name);
  make_folder(part.parent_path());
  write_file(part, std::to_string(generation), Durability::kVisible);
  CheckpointSeries(run, require_run).commit(step, {.step = step}, kKeep, {}, {&name, 1});
}

TEST(Takeover, NoCheckpointAppearsAfterTheClearUp) {
  // The first coordinator passes a check, and is replaced before it does anything more.
  for (int checks = 0; checks < 3; ++checks) {
    SCOPED_TRACE(checks);
    const TempFolder run;
    const CheckpointFolder folder(run.path());
    save(run.path(), 0, 5, [] {});
    std::optional<std::vector<uint64_t>> found;
    int passed = 0;
    try_briefly([&] {
      save(run.path(), 0, 10, [&] {
        if (found) throw Error("replaced");
        if (passed++ < checks) return;
        folder.remove_pending();  // Parts may survive, since their removal is only tried.
        found = folder.steps();
      });
    });
    EXPECT_EQ(found, folder.steps());
  }
}

TEST(Takeover, TwoCoordinatorsNeverShareAPendingFolder) {
  const TempFolder run;
  const CheckpointFolder folder(run.path());
  // Both come to their last check before the rename. Only then does the first go on.
  const auto at_last_check = [](const Poll& act) {
    return [act, checks = 0]() mutable { ++checks == 2 ? act() : void(); };
  };
  const auto replace = [&] {
    folder.remove_pending();
    EXPECT_THROW(save(run.path(), 1, 5, at_last_check([] { throw Error("paused"); })), Error);
  };
  EXPECT_ANY_THROW(save(run.path(), 0, 5, at_last_check(replace)));
  EXPECT_THAT(folder.steps(), IsEmpty());

  folder.remove_pending();
  folder.remove_parts();
  EXPECT_THAT(list_folder(folder.path()), IsEmpty());
}

TEST(Takeover, TheClearUpBearsCheckpointsThatAreFinishedMeanwhile) {
  constexpr uint64_t kSteps = 500;
  const TempFolder run;
  const CheckpointFolder folder(run.path());
  for (uint64_t step = 1; step <= kSteps; ++step) make_folder(folder.pending(step));
  std::future<void> clearing = std::async(std::launch::async, [&] { folder.remove_pending(); });
  // Once one has gone, the clear-up has listed them all.
  while (list_folder(folder.path()).size() == kSteps &&
         clearing.wait_for(Millis(0)) != std::future_status::ready) {
    std::this_thread::yield();
  }
  size_t finished = 0;
  for (uint64_t step = 1; step <= kSteps; ++step)
    finished +=
        try_briefly([&] { move_file(folder.pending(step), folder.finished(step)); }) ? 1 : 0;
  EXPECT_NO_THROW(clearing.get());
  EXPECT_EQ(folder.steps().size(), finished);
  EXPECT_EQ(list_folder(folder.path()).size(), finished);
}

TEST(Takeover, ACheckpointThatTheOtherHasPrunedNeedsNoRemoval) {
  const TempFolder run;
  const CheckpointFolder folder(run.path());
  save(run.path(), 0, 10, [] {});
  EXPECT_NO_THROW(folder.remove(5));
  EXPECT_NO_THROW(folder.set_aside(5));
  EXPECT_THAT(folder.steps(), ElementsAre(10));
}

TEST(Takeover, TheClearUpLeavesFoldersOfOtherNames) {
  const TempFolder run;
  const CheckpointFolder folder(run.path());
  for (const char* name : {"step-000000005.mine.tmp", "step-000000005.1x.tmp", "step-5.1.tmp"})
    make_folder(folder.path() / name);
  folder.remove_pending();
  EXPECT_EQ(list_folder(folder.path()).size(), 3U);
}

}  // namespace
}  // namespace oarlock
