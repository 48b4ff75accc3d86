#pragma once

// A checkpoint's table of contents. docs/checkpoints.md gives the format.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/core/file.h"
#include "common/core/file_reader.h"
#include "common/core/json_fwd.h"
#include "common/core/poll.h"
#include "common/core/prior_steps.h"

namespace oarlock {

struct FileSum {
  uint64_t bytes = 0;
  uint64_t checksum = 0;  // XXH3, 64 bits.

  bool operator==(const FileSum&) const = default;
};

// Reads the whole file, without keeping it resident.
FileSum sum_of(const MappedFile& file, const Poll& poll = {});
// Reads the whole file through a small buffer. A mapping would take as much address space as the
// file has bytes.
FileSum sum_of(const FileReader& file, const Poll& poll = {});

struct Manifest {
  uint64_t step = 0;
  uint64_t samples = 0;
  std::vector<FileSum> parts;  // One for each shard that wrote the checkpoint.
  std::string data_fingerprint;
  // JSON text, each owned by the part of Oarlock that defines it.
  std::string job = "null";
  std::string program = "null";
  std::string schema = "null";
  PriorSteps prior;
  double loss_sum = 0;  // The loss summed over all steps so far.
  // The divisor that turns `loss_sum` into a mean.
  double loss_count = 0;
  // The run shuffles as runs of checkpoint version 1 did; see SampleOrder.
  bool coarse_order = false;
  // For each shard whose part holds only changes, the step of the checkpoint that they apply to.
  std::map<size_t, uint64_t> bases;
};

// PriorSteps is stored as the JSON array [all, dense, tables].
void to_json(Json& json, const PriorSteps& prior);
void from_json(const Json& json, PriorSteps& prior);

Path manifest_path(const Path& checkpoint);
Path part_path(const Path& checkpoint, size_t shard);

// Writes durably. Call it last: the manifest is what makes a folder a checkpoint. In an object
// store it never replaces another.
void write_manifest(const Path& checkpoint, const Manifest& manifest);

// Throws InputError, naming the file, if it is damaged; NewerFormat if it is from a later release.
Manifest read_manifest(const Path& checkpoint);

}  // namespace oarlock
