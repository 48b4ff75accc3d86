#pragma once

// A published folder: a base, which is a bundle, and the deltas on it. docs/online.md gives the
// format.

#include <cstdint>
#include <string>
#include <vector>

#include "common/core/file.h"

namespace oarlock {

// FOLDER/published.json, which names the files of the present model. Replacing it is what publishes
// a step, so no reader sees files of two histories together.
struct PublishedIndex {
  struct File {
    std::string name;
    uint64_t step = 0;
    uint64_t bytes = 0;
    uint64_t checksum = 0;  // The base's Bundle::identity, or a delta's `checksum_of`.

    bool operator==(const File&) const = default;
  };

  uint64_t step() const { return files.empty() ? 0 : files.back().step; }
  // Whether it has the files of `earlier`, and perhaps further deltas.
  bool extends(const PublishedIndex& earlier) const;

  std::vector<File> files;  // The base, and then its deltas. Empty until a model is published.
  uint64_t run = 0;         // Tells the publishing run from others.
  uint64_t serial = 0;      // The highest number in any file's name so far.
  double time = 0;          // When the step was published, in seconds since 1970.

  bool operator==(const PublishedIndex&) const = default;
};

Path published_index_path(const Path& folder);
bool is_published_folder(const Path& path);

// Throws InputError, naming the file, if it is missing or damaged.
PublishedIndex read_published_index(const Path& folder);
std::string published_index_text(const PublishedIndex& index);

}  // namespace oarlock
