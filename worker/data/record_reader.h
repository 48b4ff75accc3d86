#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "worker/data/record.h"
#include "worker/data/samples.h"
#include "worker/data/schema.h"

namespace oarlock {

// Where a record has one column of ids.
enum class IdStorage { kSingle, kBucketed, kList, kWeightedList };

IdStorage id_storage(const Schema& schema, size_t column);

// Turns records into samples, applying all that was fitted. A Dataset or a RowReader owns one.
// Thread-safe; use it under FlushSubnormals.
class RecordReader {
 public:
  // `schema` must outlive the reader. `damaged` is the message of the Error for an unsound record.
  RecordReader(const RecordLayout& layout, const Schema& schema, std::string damaged);

  // Call `start`, then `read` for each of the rows in turn, and then `finish`. A record must have
  // at least `lists_offset()` bytes.
  void start(size_t rows, Samples& out) const;
  void read(std::string_view record, size_t row, Samples& out) const;
  static void finish(Samples& out);

  std::string_view kept(std::string_view record, size_t column) const;

 private:
  struct List {
    size_t item_bytes() const { return sizeof(Id) + (weighted ? sizeof(float) : 0); }

    size_t column;
    bool weighted;
  };

  [[noreturn]] void refuse() const;
  // Takes a count and that many items off the front of `rest`, and returns the items.
  std::string_view take_array(std::string_view& rest, size_t item_bytes) const;
  void read_dense(const char* from, float* __restrict out) const;
  void read_bucketed(const char* from, size_t row, Samples& out) const;
  void read_lists(std::string_view rest, size_t row, Samples& out) const;
  void read_tokens(std::string_view rest, size_t row, Samples& out) const;

  RecordLayout layout_;
  const Schema& schema_;
  std::string damaged_;
  std::array<float, 256> byte_values_;
  std::vector<size_t> singles_;  // Positions in Samples::sparse.
  std::vector<size_t> bucketed_;
  std::vector<List> lists_;
};

}  // namespace oarlock
