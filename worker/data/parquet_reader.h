#pragma once

#include "worker/data/csv_head.h"
#include "worker/data/python_process.h"
#include "worker/data/readers.h"

namespace oarlock {

// The text of parquet_stream.py, whose docstring describes the protocol between it and this reader.
const char* parquet_script();

// Reads a request's Parquet files through one pyarrow process. `read_tables` owns it and calls it
// on the caller's thread. Rows are encoded on the pool.
class ParquetReader {
 public:
  // Throws Error if there is no Python with pyarrow.
  ParquetReader(const CacheRequest& request, const RecordSink& sink, ThreadPool& pool);

  void read(const Path& path, Schema& schema);

 private:
  struct Column;
  class Batch;

  void send(std::string_view frame);
  template <typename T>
  void receive(Buffer<T>& frame);
  std::string receive_text();
  // Receives the start of a message, and returns its count of rows. Throws InputError if the script
  // sent an error instead.
  uint64_t receive_rows(const std::string& file);
  TableHead receive_head(const std::string& file);
  void receive_column(size_t rows, Column& column);
  [[noreturn]] static void refuse_frame();

  const CacheRequest& request_;
  const RecordSink& sink_;
  ThreadPool& pool_;
  PythonProcess python_;
};

}  // namespace oarlock
