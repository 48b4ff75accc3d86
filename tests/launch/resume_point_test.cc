#include "common/formats/checkpoint_folder.h"
#include "launch/run/prepare.h"
#include "tests/support/helpers.h"

namespace oarlock {
namespace {

TEST(ResumePoint, IsSoughtAgainIfItIsPrunedBeforeItIsOpened) {
  const TempFolder run;
  const CheckpointFolder folder(run.path());
  const CheckpointFolder stored(Path(OARLOCK_FIXTURES) / "run-v1");
  std::filesystem::create_directories(folder.finished(6));  // Empty, and so damaged.
  std::filesystem::copy(stored.finished(3), folder.finished(3));
  // The warning of the damage comes between the listing and the opening of step 3.
  const auto save_and_prune = [&](const std::string&) {
    std::filesystem::copy(stored.finished(9), folder.finished(9));
    folder.prune(1, {});
  };
  EXPECT_EQ(newest_sound_checkpoint(run.path(), save_and_prune, {})->checkpoint.manifest().step,
            9U);
}

}  // namespace
}  // namespace oarlock
