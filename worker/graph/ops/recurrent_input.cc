#include "worker/graph/ops/recurrent_input.h"

#include <algorithm>
#include <numeric>

namespace oarlock {

RecurrentInput::RecurrentInput(const Context& c, TimePacking& packing, ScratchArrays& scratch,
                               size_t widest)
    : c_(c),
      packing_(packing),
      places_(packing.places()),
      width_(c.in[0].width),
      most_groups_(c.kernels.works_in_host_memory() ? places_ / 2 : 0),
      x_(scratch.take(places_ * width_)),
      distinct_(scratch.take(most_groups_ * width_)),
      by_group_(scratch.take(most_groups_ * widest)) {}

void RecurrentInput::plan() {
  packing_.plan(1 + (most_groups_ > 0 ? 2 * places_ + 2 * most_groups_ + 2 + table_size() : 0));
  packing_.pack(c_.in[0].values, width_, x_);
  point_into_numbers();
  *groups_ = most_groups_ > 0 ? find_groups() : 0;
  if (*groups_ == 0) return;
  c_.kernels.gather(x_, {firsts_, *groups_}, width_, distinct_);
  list_members();
}

void RecurrentInput::recall() {
  packing_.recall();
  point_into_numbers();
}

void RecurrentInput::point_into_numbers() {
  groups_ = packing_.extra_numbers();
  if (most_groups_ == 0) return;
  group_of_ = groups_ + 1;
  members_ = group_of_ + places_;
  firsts_ = members_ + places_;
  starts_ = firsts_ + most_groups_;
  table_ = starts_ + most_groups_ + 2;
}

// Numbers the groups in the order of their first places. Returns their count, or 0 if too many.
size_t RecurrentInput::find_groups() {
  const auto row = [&](size_t place) {
    return std::string_view(reinterpret_cast<const char*>(x_ + place * width_),
                            width_ * sizeof(float));
  };
  const size_t mask = table_size() - 1;
  std::fill_n(table_, mask + 1, kNoRow);
  uint32_t count = 0;
  for (uint32_t place = 0; place < places_; ++place) {
    size_t at = hash_text(row(place)) & mask;
    while (table_[at] != kNoRow && row(firsts_[table_[at]]) != row(place)) at = (at + 1) & mask;
    if (table_[at] == kNoRow) {
      if (count == most_groups_) return 0;
      firsts_[count] = place;
      table_[at] = count++;
    }
    group_of_[place] = table_[at];
  }
  return count;
}

// A counting sort. Each group's entry in `ends` moves from its start to the next group's.
void RecurrentInput::list_members() {
  std::fill_n(starts_, *groups_ + 2, 0);
  uint32_t* const ends = starts_ + 1;
  for (size_t place = 0; place < places_; ++place) ++ends[group_of_[place] + 1];
  std::partial_sum(ends, ends + *groups_, ends);
  for (uint32_t place = 0; place < places_; ++place) members_[ends[group_of_[place]]++] = place;
}

void RecurrentInput::project(const MatrixView& weights, size_t columns, const float* bias,
                             float* y) const {
  const bool grouped = *groups_ > 0;
  c_.kernels.matmul({.m = grouped ? *groups_ : places_,
                     .n = columns,
                     .k = width_,
                     .a = {grouped ? distinct_ : x_, width_},
                     .b = weights,
                     .c = grouped ? by_group_ : y,
                     .c_stride = columns,
                     .bias = bias});
  if (grouped) c_.kernels.gather(by_group_, {group_of_, places_}, columns, y);
}

void RecurrentInput::parameter_gradients(const float* dy, size_t columns, float* weights,
                                         size_t stride, float* bias) const {
  if (weights == nullptr && bias == nullptr) return;
  const bool grouped = *groups_ > 0;
  if (grouped) {
    c_.kernels.pool({.segments = {*groups_, starts_}, .dim = columns, .slots = members_}, dy,
                    by_group_, columns);
    dy = by_group_;
  }
  const size_t rows = grouped ? *groups_ : places_;
  if (weights != nullptr) {
    c_.kernels.matmul({.m = width_,
                       .n = columns,
                       .k = rows,
                       .a = {grouped ? distinct_ : x_, width_, true},
                       .b = {dy, columns},
                       .c = weights,
                       .c_stride = stride});
  }
  if (bias != nullptr) c_.kernels.sum_to({{rows, 1}, {columns, columns}}, dy, bias);
}

void RecurrentInput::add_gradient(const float* dy, size_t columns, MatrixView weights,
                                  bool first) const {
  weights.transposed = true;
  c_.kernels.matmul({places_, width_, columns, {dy, columns}, weights, x_, width_, !first});
}

}  // namespace oarlock
