#pragma once

// Parsing a job's files, with progress and warnings in the log. `poll` may throw to cancel.

#include "launch/job/job.h"
#include "launch/log.h"

namespace oarlock {

Path build_cache_aloud(CacheRequest request, ThreadPool& pool, Log& log,
                       const std::function<void()>& poll);

// `folder` is for a job without data.cache.
CacheRequest training_request(const Job& job, const Path& folder);
// Nothing if the job has no validation rows.
std::optional<CacheRequest> validation_request(const Job& job, const Path& folder,
                                               const Schema& schema);

}  // namespace oarlock
