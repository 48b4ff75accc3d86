#include "worker/data/held_out.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "common/core/error.h"

namespace oarlock {

uint64_t held_out_start(double fraction, uint64_t total) {
  // 0.29 of 100 is 29, though the product of the doubles is just below.
  constexpr double kRounding = 1 + 2 * std::numeric_limits<double>::epsilon();
  const double share = fraction * static_cast<double>(total) * kRounding;
  return total - std::min(total, static_cast<uint64_t>(share));
}

Spool::Spool(const Path& folder) : folder_(folder) {
  std::string name = folder / "spool-XXXXXX";
  const int descriptor = mkstemp(name.data());
  if (descriptor < 0) throw InputError("cannot write in {}: {}", folder.string(), system_reason());
  file_.open(name, std::ios::in | std::ios::out | std::ios::binary);
  unlink(name.c_str());
  close(descriptor);
  check();
}

void Spool::check() const {
  if (!file_) throw Error("cannot keep the rows in {}: {}", folder_.string(), system_reason());
}

void Spool::add(const RecordBlock& block) {
  const size_t count = block.ends.size();
  if (count == 0) return;
  layout_ = block.layout;
  rows_ += count;
  file_.write(reinterpret_cast<const char*>(&count), sizeof(count));
  file_.write(reinterpret_cast<const char*>(block.ends.data()), count * sizeof(size_t));
  file_.write(block.bytes.data(), block.bytes.size());
  check();
}

void Spool::replay(uint64_t first, uint64_t end,
                   const std::function<void(const RecordBlock&)>& visit) {
  file_.seekg(0);
  RecordBlock block{.layout = layout_};
  Buffer<size_t> ends;
  for (uint64_t row = 0; row < end; row += ends.size()) {
    size_t count = 0;
    file_.read(reinterpret_cast<char*>(&count), sizeof(count));
    ends.resize(count);
    file_.read(reinterpret_cast<char*>(ends.data()), count * sizeof(size_t));
    check();
    const size_t from = std::clamp<uint64_t>(first, row, row + count) - row;
    const size_t to = std::min<uint64_t>(end - row, count);
    const size_t skipped = from > 0 ? ends[from - 1] : 0;
    block.clear();
    block.bytes.resize(ends[to - 1] - skipped);
    file_.seekg(skipped, std::ios::cur);
    file_.read(block.bytes.data(), block.bytes.size());
    check();
    for (size_t i = from, start = 0; i < to; ++i) {
      block.labels.largest = std::max(block.labels.largest, load<float>(&block.bytes[start]));
      start = ends[i] - skipped;
      block.ends.push_back(start);
    }
    if (from < to) visit(block);
  }
}

}  // namespace oarlock
