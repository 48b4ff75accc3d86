#include "worker/data/readers.h"

namespace oarlock {

void read_tables(const CacheRequest& request, Schema& schema, const RecordSink& sink,
                 ThreadPool& pool) {
  for (const Path& path : request.files.files) read_csv(request, path, schema, sink, pool);
}

}  // namespace oarlock
