#pragma once

// One reader for each format. Each passes the rows of all the request's files to the sink, in
// order. Without a schema in the request it fills in the names and widths of `schema`; with one,
// `schema` is a copy of it and stays as it is.

#include <cstdint>
#include <functional>

#include "worker/data/dataset.h"
#include "worker/data/record.h"

namespace oarlock {

struct RecordSink {
  // Called on any thread, one call at a time.
  std::function<void(const RecordBlock&)> add;
  // Called on the reader's thread, with the bytes on disk used since the last call.
  std::function<void(uint64_t bytes)> advance;
};

void read_csv(const CacheRequest& request, Schema& schema, const RecordSink& sink,
              ThreadPool& pool);
void read_libsvm(const CacheRequest& request, Schema& schema, const RecordSink& sink,
                 ThreadPool& pool);
void read_text(const CacheRequest& request, Schema& schema, const RecordSink& sink,
               ThreadPool& pool);
void read_idx(const CacheRequest& request, Schema& schema, const RecordSink& sink);

}  // namespace oarlock
