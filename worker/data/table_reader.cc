#include <fstream>
#include <optional>

#include "common/core/error.h"
#include "worker/data/parquet_reader.h"
#include "worker/data/readers.h"

namespace oarlock {
namespace {

// Whether the file is Parquet. A text header may also start with "PAR1", so the file must end with
// it too, unless Parquet is `expected`.
bool is_parquet(const Path& path, bool expected) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw InputError("cannot read {}: {}", path.string(), system_reason());
  const auto at_magic = [&] {
    std::string word(4, '\0');
    return file.read(word.data(), 4) && word == "PAR1";
  };
  if (!at_magic()) return false;
  file.seekg(-4, std::ios::end);
  return expected || at_magic();
}

}  // namespace

void read_tables(const CacheRequest& request, Schema& schema, const RecordSink& sink,
                 ThreadPool& pool) {
  // Training files are what the job says. A model reads later ones of either kind.
  const bool training = request.schema == nullptr;
  const bool declared = request.options.format == DataFormat::kParquet;
  std::optional<ParquetReader> parquet;
  for (const Path& path : request.files.files) {
    const bool named = path.extension() == ".parquet";
    const bool found = is_parquet(path, named || (training && declared));
    if (training && found && !declared) {
      throw InputError("{} is a Parquet file; set data.format = \"parquet\"", path.string());
    }
    if (!found && (training ? declared : named)) {
      throw InputError(
          "{} is not a Parquet file, for it does not start with PAR1; if it is text, {}",
          path.string(), training ? "set data.format = \"csv\"" : "rename it");
    }
    if (found) {
      if (!parquet) parquet.emplace(request, sink, pool);
      parquet->read(path, schema);
    } else {
      read_csv(request, path, schema, sink, pool);
    }
  }
}

}  // namespace oarlock
