#pragma once

// What a run in an object store keeps on the disks of its hosts.

#include "common/core/poll.h"
#include "launch/run/setup.h"

namespace oarlock {

// A local folder for the run's caches: the run itself, unless that is in an object store. It is
// then a private one in $TMPDIR, which a host's processes share until the last of them has ended.
// Thread-safe.
Path work_folder(const Path& run);

// Copies the caches that other hosts will read to a run in an object store, in place of any older.
void share_caches(const RunSpec& spec);
// Makes `cache`, which is one of a RunSpec's, name a file that this host can read. The first of a
// host's processes to need it copies it from the run.
void fetch_cache(const Path& run, Path& cache, const Poll& poll);

}  // namespace oarlock
