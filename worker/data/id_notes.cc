#include "worker/data/id_notes.h"

#include <algorithm>

#include "common/core/error.h"
#include "common/core/text.h"

namespace oarlock {

void add_id_notes(std::vector<IdNotes>& notes, std::span<const IdNotes> later) {
  notes.resize(std::max(notes.size(), later.size()));
  for (size_t i = 0; i < later.size(); ++i) {
    notes[i].padded_length = std::max(notes[i].padded_length, later[i].padded_length);
    notes[i].shortest = std::min(notes[i].shortest, later[i].shortest);
    notes[i].lists.add(later[i].lists);
  }
}

void resolve_id_notes(std::span<const IdNotes> notes, Schema& schema) {
  for (size_t i = 0; i < notes.size(); ++i) {
    const std::string& name = schema.sparse_names[i];
    const std::string_view split = notes[i].lists.split();
    if (!split.empty() && !schema.reading(name).whole) {
      throw InputError(
          "data.train: most values of the column {} are lists; set data.columns.{}.split = {} to "
          "read their items, or split = \"\" to keep each value as one id",
          quote(name), name, quote(split));
    }
    if (notes[i].padded_length == 0) continue;
    ColumnReading& reading = schema.readings[name];
    const size_t inherited = reading.padded_length > 0 ? reading.shortest : SIZE_MAX;
    reading.shortest = std::min(inherited, notes[i].shortest);
    reading.padded_length = std::max(reading.padded_length, notes[i].padded_length);
  }
}

}  // namespace oarlock
