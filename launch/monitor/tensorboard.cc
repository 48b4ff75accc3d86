#include "launch/monitor/tensorboard.h"

#include <bit>
#include <boost/crc.hpp>
#include <chrono>

#include "common/core/error.h"

namespace oarlock {
namespace {

// The few fields of TensorBoard's event.proto and summary.proto that scalars need.
constexpr int kEventWallTime = 1;
constexpr int kEventStep = 2;
constexpr int kEventFileVersion = 3;
constexpr int kEventSummary = 5;
constexpr int kEventSessionLog = 7;
constexpr int kSessionLogStatus = 1;
constexpr uint64_t kSessionStart = 1;
constexpr int kSummaryValue = 1;
constexpr int kValueTag = 1;
constexpr int kValueSimple = 2;

std::string little_endian(auto value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

std::string proto_varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string proto_field(int number, uint64_t value) {
  return proto_varint(number << 3) + proto_varint(value);
}
std::string proto_field(int number, double value) {
  return proto_varint(number << 3 | 1) + little_endian(value);
}
std::string proto_field(int number, const std::string& value) {
  return proto_varint(number << 3 | 2) + proto_varint(value.size()) + value;
}
std::string proto_field(int number, float value) {
  return proto_varint(number << 3 | 5) + little_endian(value);
}

std::string with_masked_crc(const std::string& bytes) {
  boost::crc_optimal<32, 0x1edc6f41, 0xffffffff, 0xffffffff, true, true> castagnoli;
  castagnoli.process_bytes(bytes.data(), bytes.size());
  const uint32_t masked = std::rotr(static_cast<uint32_t>(castagnoli.checksum()), 15) + 0xa282ead8;
  return bytes + little_endian(masked);
}

}  // namespace

EventFile::EventFile(const Path& path) : file_(path) {
  append(0, proto_field(kEventFileVersion, std::string("brain.Event:2")));
}

void EventFile::start_from(uint64_t step) {
  append(step + 1, proto_field(kEventSessionLog, proto_field(kSessionLogStatus, kSessionStart)));
}

void EventFile::add(uint64_t step, const Scalars& scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    summary += proto_field(kSummaryValue, proto_field(kValueTag, tag) +
                                              proto_field(kValueSimple, static_cast<float>(value)));
  }
  append(step, proto_field(kEventSummary, summary));
}

void EventFile::append(uint64_t step, const std::string& content) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const std::string event =
      proto_field(kEventWallTime, now.count()) + proto_field(kEventStep, step) + content;
  if (!file_.append(with_masked_crc(little_endian(uint64_t{event.size()})) +
                    with_masked_crc(event)))
    throw Error("{}", file_.problem());
}

}  // namespace oarlock
