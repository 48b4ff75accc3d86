#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "worker/data/list_signs.h"
#include "worker/data/schema.h"

namespace oarlock {

// What the texts of one column of ids showed in some training rows.
struct IdNotes {
  size_t padded_length = 0;  // The largest `padded_number_length` of the texts.
  size_t shortest = SIZE_MAX;
  ListSigns lists;
};

// Merges the notes of later rows into `notes`. Each list is empty, or has one for each sparse
// column.
void add_id_notes(std::vector<IdNotes>& notes, std::span<const IdNotes> later);

// Puts the notes of all training rows in the schema. Throws InputError for a column of lists that
// the job takes for single ids.
void resolve_id_notes(std::span<const IdNotes> notes, Schema& schema);

}  // namespace oarlock
