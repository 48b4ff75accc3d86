#pragma once

// What the simulated jobs train: a few dense blocks and a table, with gradients that are cheap to
// make up and that turn any mistake into other bits.

#include <map>
#include <optional>
#include <vector>

#include "pserver/node/server.h"
#include "worker/node/client.h"

namespace oarlock::sim {

inline constexpr size_t kDim = 2;

// A whole model or one shard of it, optimizer state included, whatever the layout.
struct State {
  static State of(Snapshot& snapshot);
  void put_into(Store& store) const;  // Its share.
  void merge(const State& other);
  // Without optimizer state and counts, as a published model has it.
  State weights() const;
  void apply(const Delta& delta);  // To such a state.
  uint64_t checksum() const;
  bool operator==(const State&) const = default;

  // The values' bits, by dense parameter and by id. A waiting id's count is under the id plus 1.
  std::map<size_t, std::vector<uint32_t>> dense;
  std::map<Id, std::vector<uint32_t>> rows;
  // The same for the store's EarlierWeights.
  std::map<size_t, std::vector<uint32_t>> earlier_dense;
  std::map<Id, std::vector<uint32_t>> earlier_rows;
};

struct Model {
  ParameterSpecs specs() const;
  StoreOptions store() const;
  // The rates that a script sets before `step`, if it sets any there.
  std::optional<Rates> rates_at(uint64_t step) const;

  Array<Id> ids(uint64_t step, const Range& slices) const;
  // For the fewest runs that cover the slices. `ids` are those pulled. Throws Error in asynchronous
  // mode if the parameters are staler than allowed.
  std::vector<Push> gradient(uint64_t step, const Range& slices, const Array<Id>& ids,
                             const ParameterView& parameters) const;

  // The state before each step, and after the last, with no protocol at all. In asynchronous mode
  // the model only counts: each slice adds 1 to every dense value and to a row of its own.
  std::vector<State> serial_run() const;

  uint64_t seed = 0;
  size_t slices = 1;
  uint64_t steps = 1;
  double clip_norm = 0;
  bool async = false;
  TableBounds bounds;
  uint64_t first_ids = 5;  // That the first step draws from. Each later one has one more.
  std::optional<uint64_t> staleness;
  std::optional<uint64_t> nan_step;  // One value of one slice is NaN there.
  bool delays = false;               // Gradients are computed on the parameters of a step earlier.
  uint64_t rates_every = 0;          // The steps between two changes of rates. 0: never.
};

}  // namespace oarlock::sim
