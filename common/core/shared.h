#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace oarlock {

// Read-only values that keep their owner alive. Messages carry bulk data this way, so that neither
// local mode nor a socket has to copy it. The owner must not change the values while it is shared.
template <typename T>
class Array {
 public:
  Array() = default;
  Array(std::shared_ptr<const void> owner, std::span<const T> values)
      : owner_(std::move(owner)), values_(values) {}
  // Shares all of a container.
  template <typename Container>
  explicit Array(const std::shared_ptr<Container>& whole) : Array(whole, *whole) {}
  explicit Array(std::vector<T> values)
      : Array(std::make_shared<std::vector<T>>(std::move(values))) {}

  Array slice(size_t first, size_t count) const { return {owner_, values_.subspan(first, count)}; }

  const std::shared_ptr<const void>& owner() const { return owner_; }
  size_t size() const { return values_.size(); }
  bool empty() const { return values_.empty(); }
  const T* data() const { return values_.data(); }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size(); }
  const T& operator[](size_t i) const { return values_[i]; }

  bool operator==(const Array& other) const {
    return std::equal(begin(), end(), other.begin(), other.end());
  }

 private:
  std::shared_ptr<const void> owner_;
  std::span<const T> values_;
};

// Whether nobody else holds the object, so that it may be written.
template <typename T>
bool is_sole_owner(const std::shared_ptr<T>& object) {
  // use_count() is a relaxed load, and synchronises with nothing. Destroying this copy does: it
  // happens after the reads of any thread that has dropped its reference.
  const std::shared_ptr<T> probe = object;  // NOLINT(performance-unnecessary-copy-initialization)
  return probe.use_count() == 2;
}

// Hands out objects, and reuses each once its last holder has dropped it, on whatever thread. A
// steady step therefore reuses the same few buffers. `take` is not thread-safe.
template <typename T>
class ObjectPool {
 public:
  // An object as its last user left it, or a new one.
  std::shared_ptr<T> take() {
    for (const std::shared_ptr<T>& object : objects_) {
      if (is_sole_owner(object)) return object;
    }
    // A burst must neither slow every later search nor keep its memory.
    if (objects_.size() == kMostKept) return std::make_shared<T>();
    return objects_.emplace_back(std::make_shared<T>());
  }

 private:
  static constexpr size_t kMostKept = 128;

  std::vector<std::shared_ptr<T>> objects_;
};

}  // namespace oarlock
