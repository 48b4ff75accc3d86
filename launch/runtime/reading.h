#pragma once

// Parsing a job's files, with progress and warnings in the log. `poll` may throw to cancel.

#include "common/core/log.h"
#include "launch/config/job.h"

namespace oarlock {

Path build_cache_with_progress(CacheRequest request, ThreadPool& pool, Log& log,
                               const std::function<void()>& poll);

// The request for the cache of the job's training rows. The cache goes in `folder` unless the job
// sets data.cache.
CacheRequest training_request(const Job& job, const Path& folder);
// The cache of the job's validation rows, if it has any. Throws InputError if they could not tell a
// good model from a bad one. `resumed` says that the run has a checkpoint.
std::optional<Path> build_validation(const Job& job, const Path& folder, const Dataset& training,
                                     bool resumed, ThreadPool& pool, Log& log,
                                     const std::function<void()>& poll);

}  // namespace oarlock
