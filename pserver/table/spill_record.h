#pragma once

// A record holds one id's rows of a group of tables: a checksum of the rest, the id, its count of
// uses, and then each table's row. Records lie in a SpillFile without alignment.

#include <cstring>

#include "common/core/ids.h"
#include "pserver/table/spill_file.h"

namespace oarlock::spill_record {

inline constexpr size_t kIdOffset = sizeof(uint32_t);
inline constexpr size_t kUsesOffset = kIdOffset + sizeof(Id);
inline constexpr size_t kHeaderBytes = kUsesOffset + sizeof(uint8_t);

inline uint32_t checksum_of(const char* record, size_t bytes) {
  return static_cast<uint32_t>(hash_text({record + kIdOffset, bytes - kIdOffset}));
}

// Fills in the header, once the rows are in place.
inline void seal(char* record, size_t bytes, Id id, uint8_t uses) {
  std::memcpy(record + kIdOffset, &id, sizeof(id));
  record[kUsesOffset] = static_cast<char>(uses);
  const uint32_t checksum = checksum_of(record, bytes);
  std::memcpy(record, &checksum, sizeof(checksum));
}

[[noreturn]] inline void refuse(const SpillFile& file) {
  throw Error("{} is damaged: the checksum of a spilled row does not match; check that disk",
              file.path().string());
}

// The record's id. Throws Error if the record is damaged.
inline Id verify(const char* record, size_t bytes, const SpillFile& file) {
  uint32_t checksum = 0;
  Id id = 0;
  std::memcpy(&checksum, record, sizeof(checksum));
  std::memcpy(&id, record + kIdOffset, sizeof(id));
  if (checksum != checksum_of(record, bytes)) refuse(file);
  return id;
}

}  // namespace oarlock::spill_record
