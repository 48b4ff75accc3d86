#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "common/core/error.h"

namespace oarlock {

using Scalar = std::variant<bool, int64_t, double, std::string>;

struct Setting {
  std::vector<Scalar> items;  // One, unless it is a list.
  bool is_list = false;
  std::string origin;  // "job.toml:12" or "--set". Empty for a default.
  // If true, the job need not use the setting: it is taken over from an earlier start of the run,
  // or belongs to a choice in the job file that --set has replaced.
  bool optional = false;
};

// By dotted key: "optimizer.lr".
using SettingMap = std::map<std::string, Setting>;

std::string to_string(const Setting& setting);  // As in TOML.

// The stored form: one JSON object with the dotted keys.
std::string settings_to_json(const SettingMap& settings);
SettingMap settings_from_json(std::string_view text);

// Throws InputError, naming `what`, for text that JSON cannot hold.
void require_utf8(const std::string& text, std::string_view what);

struct Bounds {
  double least;
  double most;
  bool open_below = false;  // `least` itself is refused.
  bool open_above = false;
};

inline constexpr double kLargest = 1e38;  // Within float32.
inline constexpr Bounds kPositive{0, kLargest, true};
inline constexpr Bounds kNotNegative{0, kLargest};
inline constexpr Bounds kShare{0, 1, false, true};

using Names = std::initializer_list<std::string_view>;

// Typed, checked access to a job's settings, which records the keys that were read. The function
// that parses a job owns it, and uses it on one thread.
//
// A getter given no default requires the key. Every error is an InputError that names the key and
// where it was set.
class Settings {
 public:
  explicit Settings(SettingMap given) : given_(std::move(given)) {}

  // Refuses any key that is not among `keys`, suggesting the nearest. A `*` in one of `keys` stands
  // for a name that the user chooses.
  void allow_only(std::span<const std::string> keys) const;
  // Each NAME for which a key PREFIX.NAME.KEY is set, in order. A name may have dots.
  std::vector<std::string> names_under(const std::string& prefix) const;

  bool has(const std::string& key) const { return given_.contains(key); }
  // Makes `key` default to whatever `from` is set to.
  void inherit(const std::string& key, const std::string& from);

  bool flag(const std::string& key, bool fallback);
  uint64_t whole(const std::string& key, std::optional<uint64_t> fallback, uint64_t least,
                 uint64_t most);
  double number(const std::string& key, double fallback, const Bounds& bounds);
  std::string text(const std::string& key, std::optional<std::string> fallback);
  // The value's position among `names`.
  size_t choice(const std::string& key, std::optional<size_t> fallback,
                std::span<const std::string_view> names);
  // The value as an enumerator. The enum's values must be in the order of `names`.
  template <typename Enum>
  Enum pick(const std::string& key, std::optional<Enum> fallback, Names names) {
    std::optional<size_t> position;
    if (fallback) position = static_cast<size_t>(*fallback);
    return static_cast<Enum>(choice(key, position, names));
  }

  // A single value counts as a list of one.
  std::vector<Scalar> list(const std::string& key, std::vector<Scalar> fallback);
  std::vector<size_t> wholes(const std::string& key, std::vector<Scalar> fallback, uint64_t least,
                             uint64_t most);
  std::vector<double> numbers(const std::string& key, const Bounds& bounds);
  // A whole number in the list is taken as its decimal text.
  std::vector<std::string> texts(const std::string& key, std::vector<Scalar> fallback);

  InputError error(const std::string& key, std::string_view problem) const;

  // Every key that was read, defaults included.
  const SettingMap& resolved() const { return resolved_; }
  // One message for each key that the user has set and that was never read.
  std::vector<std::string> unused() const;

 private:
  const Scalar& single(const std::string& key, std::optional<Scalar> fallback);
  uint64_t as_whole(const std::string& key, const Scalar& value, uint64_t least,
                    uint64_t most) const;
  double as_number(const std::string& key, const Scalar& value, const Bounds& bounds) const;

  SettingMap given_;
  SettingMap resolved_;
  std::map<std::string, std::string> inherited_from_;
};

}  // namespace oarlock
