#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

namespace oarlock {

inline constexpr size_t kAlignment = 64;
inline constexpr size_t kAlignedFloats = kAlignment / sizeof(float);

constexpr size_t divide_up(size_t value, size_t unit) { return (value + unit - 1) / unit; }
constexpr size_t round_up(size_t value, size_t unit) { return divide_up(value, unit) * unit; }

// Uninitialised memory on a cache line boundary. Blocks of 2 MiB and more are mapped on huge pages.
// Throws std::bad_alloc. `release` must be given the size that was asked for.
void* allocate(size_t bytes);
void release(void* memory, size_t bytes) noexcept;

// An aligned array of plain values. Unlike std::vector it never initialises, and never copies
// itself by accident. It keeps its capacity, so reusing it each step allocates nothing.
template <typename T>
class Buffer {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  Buffer() = default;
  explicit Buffer(size_t size) { resize(size); }
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    Buffer(std::move(other)).swap(*this);
    return *this;
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { release(data_, capacity_ * sizeof(T)); }

  // Keeps the values that fit; new ones are unset.
  void resize(size_t size) {
    if (size > capacity_) grow(size);
    size_ = size;
  }
  void assign(size_t size, T value) {
    size_ = 0;
    resize(size);
    std::fill_n(data_, size, value);
  }
  void clear() { size_ = 0; }
  void push_back(T value) {
    resize(size_ + 1);
    data_[size_ - 1] = value;
  }
  void append(std::span<const T> values) {
    resize(size_ + values.size());
    std::copy(values.begin(), values.end(), end() - values.size());
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t i) { return data_[i]; }
  const T& operator[](size_t i) const { return data_[i]; }

  void swap(Buffer& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

 private:
  void grow(size_t size) {
    const size_t capacity = std::max(size, capacity_ + capacity_ / 2);
    T* fresh = static_cast<T*>(allocate(capacity * sizeof(T)));
    std::copy_n(data_, size_, fresh);
    release(data_, capacity_ * sizeof(T));
    data_ = fresh;
    capacity_ = capacity;
  }

  T* data_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

}  // namespace oarlock
