#pragma once

#include <memory>

#include "common/core/clock.h"
#include "serving/open_model.h"

namespace oarlock {

// Opens each model that is published in a folder, and reads only the new deltas where it can. A
// FollowedModel or `oarlock serve` owns it. For one thread at a time.
class FolderWatcher {
 public:
  // How often it is worth calling `next`. An object store charges for each look.
  static Millis period(const Path& folder) { return Millis(is_url(folder) ? 500 : 25); }

  // Throws InputError unless `folder` is a published one.
  FolderWatcher(Path folder, Bundle::Verify verify);

  // The published model, or null if there is none, it is the one that was last returned, or it
  // cannot be opened.
  std::shared_ptr<const OpenModel> next(const Poll& poll = {});
  const Path& folder() const { return folder_; }
  // Why the published model cannot be opened, naming the file. Empty if it can.
  const std::string& problem() const { return problem_; }

 private:
  std::shared_ptr<const OpenModel> open(const PublishedIndex& index, const Poll& poll) const;

  Path folder_;
  Bundle::Verify verify_;
  std::shared_ptr<const OpenModel> latest_;
  std::string problem_;
  PublishedIndex failed_;  // It is not tried again for some seconds.
  Millis failed_at_{0};
  bool is_unreachable_ = false;  // Nor is an object store that has not answered.
};

}  // namespace oarlock
