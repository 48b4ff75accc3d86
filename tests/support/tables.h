#pragma once

#include <map>

#include "pserver/table/table.h"

namespace oarlock {

// A table's rows, by partition and then by id.
inline std::map<std::pair<size_t, Id>, const float*> listed_rows(const Table& table) {
  std::map<std::pair<size_t, Id>, const float*> rows;
  for (size_t p = table.partitions().first; p < table.partitions().end;
       p = table.neighbours(p).end) {
    table.for_each_row(table.neighbours(p), [&](Table::Entry entry) {
      rows[{partition_of(entry.id), entry.id}] = entry.row;
    });
  }
  return rows;
}

}  // namespace oarlock
