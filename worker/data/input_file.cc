#include "worker/data/input_file.h"

#include <zlib.h>

#include "common/core/buffer.h"
#include "common/core/error.h"

namespace oarlock {
namespace {

constexpr size_t kReadBytes = size_t{1} << 16;
constexpr size_t kCheckedBytes = size_t{1} << 26;

}  // namespace

InputFile::InputFile(const Path& path) : name_(path.string()), file_(gzopen(path.c_str(), "rbe")) {
  if (file_ == nullptr) throw InputError("cannot read {}: {}", name_, system_reason());
  gzbuffer(file_, kReadBytes);
}

InputFile::~InputFile() { gzclose(file_); }

size_t InputFile::read(void* out, size_t size) {
  const int got = gzread(file_, out, static_cast<unsigned>(size));
  int status = Z_OK;
  gzerror(file_, &status);
  if (status == Z_ERRNO) throw InputError("cannot read {}: {}", name_, system_reason());
  if (status == Z_MEM_ERROR) throw std::bad_alloc();
  if (status == Z_BUF_ERROR) throw InputError("{}: the gzip file is cut short", name_);
  if (status != Z_OK || got < 0) throw InputError("{}: the gzip file is corrupt", name_);
  return got;
}

uint64_t InputFile::position() const { return std::max<z_off_t>(0, gzoffset(file_)); }

void check_gzip(const Path& path) {
  InputFile file(path);
  Buffer<char> bytes(kReadBytes);
  for (size_t done = 0; done < kCheckedBytes; done += kReadBytes) {
    if (file.read(bytes.data(), kReadBytes) < kReadBytes) break;
  }
}

}  // namespace oarlock
