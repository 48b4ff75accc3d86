#include "worker/data/input_file.h"

#include <zlib.h>

#include <array>

#include "common/core/buffer.h"
#include "common/core/error.h"

namespace oarlock {
namespace {

constexpr size_t kReadBytes = size_t{1} << 16;
constexpr size_t kCheckedBytes = size_t{1} << 26;

}  // namespace

// zlib's gzread is not used, because it drops whatever follows a member and is not one.
struct InputFile::Gzip {
  Gzip() {
    constexpr int kGzipHeader = 16;
    if (inflateInit2(&stream, MAX_WBITS + kGzipHeader) != Z_OK) throw std::bad_alloc();
  }
  ~Gzip() { inflateEnd(&stream); }

  z_stream stream{};
  std::array<Bytef, kReadBytes> input;
  bool in_member = true;
  bool after_member = false;  // At least one gzip member has ended.
};

InputFile::InputFile(const Path& path) : name_(path.string()), file_(path) {
  std::array<unsigned char, 2> magic{};
  if (file_.descriptor < 0 || pread(file_.descriptor, magic.data(), magic.size(), 0) < 0) {
    throw InputError("cannot read {}: {}", name_, system_reason());
  }
  if (magic[0] == 0x1F && magic[1] == 0x8B) gzip_ = std::make_unique<Gzip>();
}

InputFile::~InputFile() = default;

size_t InputFile::read(void* out, size_t size) {
  return gzip_ ? unpack(out, size) : read_stored(out, size);
}

size_t InputFile::read_stored(void* out, size_t size) {
  size_t done = 0;
  while (done < size) {
    const ssize_t got =
        TEMP_FAILURE_RETRY(::read(file_.descriptor, static_cast<char*>(out) + done, size - done));
    if (got < 0) throw InputError("cannot read {}: {}", name_, system_reason());
    if (got == 0) break;
    done += got;
  }
  position_ += done;
  return done;
}

size_t InputFile::unpack(void* out, size_t size) {
  z_stream& stream = gzip_->stream;
  stream.next_out = static_cast<Bytef*>(out);
  stream.avail_out = size;
  while (stream.avail_out > 0) {
    if (stream.avail_in == 0) {
      stream.next_in = gzip_->input.data();
      stream.avail_in = read_stored(stream.next_in, kReadBytes);
      if (stream.avail_in == 0 && !gzip_->in_member) break;
    }
    if (!gzip_->in_member && *stream.next_in == 0) {  // Padding, as to a tape's blocks.
      ++stream.next_in;
      --stream.avail_in;
      continue;
    }
    gzip_->in_member = true;
    const int status = inflate(&stream, Z_NO_FLUSH);
    if (status == Z_STREAM_END) {
      inflateReset(&stream);
      gzip_->in_member = false;
      gzip_->after_member = true;
    } else if (status == Z_MEM_ERROR) {
      throw std::bad_alloc();
    } else if (status != Z_OK && gzip_->after_member && stream.total_in <= 2) {
      throw InputError("{}: the gzip file is corrupt: what follows its first {} bytes is not gzip",
                       name_, position_ - stream.avail_in - stream.total_in);
    } else if (status != Z_OK) {
      throw InputError("{}: the gzip file is {}", name_,
                       status == Z_BUF_ERROR ? "cut short" : "corrupt");
    }
  }
  return size - stream.avail_out;
}

void check_gzip(const Path& path) {
  InputFile file(path);
  Buffer<char> bytes(kReadBytes);
  for (size_t done = 0; done < kCheckedBytes; done += kReadBytes) {
    if (file.read(bytes.data(), kReadBytes) < kReadBytes) break;
  }
}

}  // namespace oarlock
