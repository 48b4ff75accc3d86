#include "common/core/buffer.h"

#include <sys/mman.h>

#include <cstdint>
#include <new>

namespace oarlock {
namespace {

constexpr size_t kPage = 4096;
constexpr size_t kHugePage = size_t{1} << 21;

}  // namespace

void* allocate(size_t bytes) {
  if (bytes < kHugePage) return ::operator new (bytes, std::align_val_t{kAlignment});

  // The kernel backs only aligned ranges with huge pages, so map extra and trim both ends.
  const size_t kept = round_up(bytes, kPage);
  void* mapped =
      mmap(nullptr, kept + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  const auto address = reinterpret_cast<uintptr_t>(mapped);
  const size_t lead = round_up(address, kHugePage) - address;
  char* start = static_cast<char*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(start + kept, kHugePage - lead);
  madvise(start, kept, MADV_HUGEPAGE);
  return start;
}

void release(void* memory, size_t bytes) noexcept {
  if (bytes < kHugePage) {
    ::operator delete (memory, std::align_val_t{kAlignment});
  } else {
    munmap(memory, bytes);
  }
}

}  // namespace oarlock
