#pragma once

#include "common/core/storage/storage.h"

namespace oarlock {

// The Storage of paths such as s3://bucket/key. A version is an ETag.
//
// A file that is put with a destination becomes a multipart upload to that key, which stays
// unfinished and so unseen. A small ticket under the file's own name says how to finish it, and
// `move` does so.
class S3Storage final : public Storage {
 public:
  std::optional<Head> head(const Path& file, size_t most) override;
  void read(const Path& file, const std::string& version, std::span<const Range> ranges,
            const Sink& sink) override;
  std::vector<FolderEntry> list(const Path& folder, Depth depth, size_t enough) override;
  std::optional<std::string> put(const Path& file, const Content& content,
                                 const PutOptions& options) override;
  void move(const Path& from, const Path& to) override;
  void remove(const Path& file) override;
  void abandon_uploads(const Path& prefix) override;
  bool is_public(const Path& file) override;
};

}  // namespace oarlock
