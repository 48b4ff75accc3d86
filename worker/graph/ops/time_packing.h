#pragma once

#include <algorithm>
#include <functional>

#include "common/core/layout.h"
#include "worker/graph/operator.h"

namespace oarlock {

// The order in which a recurrent operator takes the items of its first input: the first items of
// all sequences, longest sequence first, then all second items, and so on. Each time step is then
// one product over just the sequences still running, and everything that does not depend on the
// state is one product over all items.
//
// For kernels that want steady sizes, all sequences are instead padded at their ends to one length,
// unless that would take too many places. The padding has no gradient, and so needs no mask.
//
// It lives for one call of the operator, and keeps its plan in Context::numbers.
class TimePacking {
 public:
  // With `unit`, each row is a sequence of one item.
  TimePacking(const Context& c, bool unit);
  // Reads only sizes, and has as many places as any feed of them can need.
  static TimePacking largest(const Context& c, bool unit);

  void plan(size_t extra_numbers);  // In the forward pass.
  void recall();                    // In the backward pass.
  // The part of Context::numbers that `plan` has left to its caller.
  uint32_t* extra_numbers() const { return rank_of_ + sequences_.count; }

  size_t places() const { return places_; }  // For the items and any padding.
  size_t steps() const;
  size_t first_place(size_t t) const { return step_starts_[t]; }
  size_t running(size_t t) const { return step_starts_[t + 1] - step_starts_[t]; }

  // Calls run(sequences) for ranges that together cover all, side by side if the kernels can. They
  // count the sequences in the packed order, and have about as many items each.
  template <typename Run>
  void for_each_share(const Run& run) const {
    const size_t count = shares();  // Once only: another thread may take the pool at any moment.
    const auto run_share = [&](size_t i) {
      run(Range{share_start(i, count), share_start(i + 1, count)});
    };
    c_.kernels.run_each(count, std::cref(run_share));
  }
  // The places of those of `sequences` that still run in step `t`.
  Range places_of(const Range& sequences, size_t t) const {
    return {first_place(t) + std::min(sequences.first, running(t)),
            first_place(t) + std::min(sequences.end, running(t))};
  }
  // Whether it pays to pack weights that each step multiplies by.
  bool reuses_weights() const { return running(0) > 0 && running(1) > 0; }

  // These move rows of `width` floats between the items' order and the packed one.
  void pack(const float* items, size_t width, float* packed) const;
  void unpack(const float* packed, size_t width, float* items) const;
  // The same between one row for each sequence and the first step's places.
  void pack_first(const float* sequences, size_t width, float* packed) const;
  void unpack_first(const float* packed, size_t width, float* sequences) const;

 private:
  TimePacking(const Context& c, bool unit, size_t padded_length, size_t packed_places);

  size_t length(size_t sequence) const {
    return sequences_.first(sequence + 1) - sequences_.first(sequence);
  }
  size_t shares() const;
  size_t share_start(size_t share, size_t shares) const;
  void plan_padded();
  void plan_packed();

  const Context& c_;
  Segments sequences_;
  size_t padded_length_;  // 0 if the sequences are not padded.
  size_t items_;
  size_t places_;

  uint32_t* order_ = nullptr;    // The sequences that are not empty, longest first.
  uint32_t* rank_of_ = nullptr;  // Each sequence's place in that order.
  uint32_t* step_starts_ = nullptr;
  uint32_t* item_of_ = nullptr;  // The item at each packed place; `place_of_` is the inverse.
  uint32_t* place_of_ = nullptr;
};

}  // namespace oarlock
