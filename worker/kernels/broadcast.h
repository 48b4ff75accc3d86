#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>

#include "common/core/limits.h"

namespace oarlock {

// How two contiguous operands line up with their result, by NumPy's rule. It allocates nothing.
struct Broadcast {
  struct Axis {
    bool operator==(const Axis&) const = default;

    size_t size;
    size_t a_stride;  // 0 where the operand repeats.
    size_t b_stride;
  };

  // The operands' sizes along one axis: equal, or one of them 1.
  struct Sizes {
    size_t a;
    size_t b;
  };

  Broadcast() = default;
  bool operator==(const Broadcast&) const = default;
  // Outermost axis first.
  Broadcast(std::initializer_list<Sizes> sizes) {
    for (const Sizes* axis = sizes.end(); axis != sizes.begin();) prepend(*--axis);
  }
  static Broadcast same(size_t count) { return {{count, count}}; }

  // Adds an axis outside the others, joining it to the next where that loses nothing.
  void prepend(const Sizes& sizes) {
    const size_t size = sizes.a == 1 ? sizes.b : sizes.a;
    const Axis axis{size, sizes.a == 1 ? 0 : a_count, sizes.b == 1 ? 0 : b_count};
    Axis& inner = axes[rank - 1];
    if (inner.size == 1) {
      inner = axis;
    } else if ((axis.a_stride == 0) == (inner.a_stride == 0) &&
               (axis.b_stride == 0) == (inner.b_stride == 0)) {
      inner.size *= size;
    } else if (size != 1) {
      axes[rank++] = axis;
    }
    a_count *= sizes.a;
    b_count *= sizes.b;
    count *= size;
  }

  // Calls visit(result offset, a offset, b offset) for each stretch along axes[0], in order.
  template <typename Visit>
  void for_each_stretch(const Visit& visit) const {
    std::array<size_t, limits::kRank + 1> index{};
    size_t a = 0;
    size_t b = 0;
    for (size_t offset = 0; offset < count; offset += axes[0].size) {
      visit(offset, a, b);
      for (size_t i = 1; i < rank; ++i) {
        a += axes[i].a_stride;
        b += axes[i].b_stride;
        if (++index[i] < axes[i].size) break;
        a -= axes[i].a_stride * axes[i].size;
        b -= axes[i].b_stride * axes[i].size;
        index[i] = 0;
      }
    }
  }

  std::array<Axis, limits::kRank + 1> axes = {{{1, 0, 0}}};  // Innermost first.
  size_t rank = 1;
  size_t count = 1;
  size_t a_count = 1;
  size_t b_count = 1;
};

}  // namespace oarlock
