#include "worker/data/list_signs.h"

#include <algorithm>
#include <map>
#include <set>

#include "worker/data/lists.h"

namespace oarlock {
namespace {

constexpr size_t kMostTexts = 1024;
constexpr size_t kMostTextBytes = 256;
constexpr std::string_view kDecimalDigits = "0123456789";

bool has_any(std::string_view text, std::string_view characters) {
  return text.find_first_of(characters) != text.npos;
}

bool is_digits(const Cell& item) {
  return item.text.find_first_not_of(kDecimalDigits) == item.text.npos;
}

// What a tuple or a set holds. Any other text stays as it is.
std::string_view unwrapped(std::string_view text) {
  const bool wrapped = (text.starts_with('(') && text.ends_with(')')) ||
                       (text.starts_with('{') && text.ends_with('}'));
  return wrapped ? text.substr(1, text.size() - 2) : text;
}

// Whether `text` is a list in square brackets, or a tuple or a set of quoted items.
bool is_printed_list(std::string_view text) {
  if (text.starts_with('[') && text.ends_with(']'))
    return has_any(text, "'\",") || text.find_first_not_of("[]0123456789.- \n") == text.npos;
  const std::string_view inner = unwrapped(text);
  return inner.size() < text.size() && inner.starts_with('\'') && inner.find("':") == inner.npos;
}

// Whether `items` are digits in groups, as in 1,234,567 or 555 123 4567, or a code in fours, such
// as an IBAN.
bool is_grouped_number(const std::vector<Cell>& items, char separator) {
  const auto is_four = [](const Cell& item) { return item.text.size() == 4; };
  if (separator == ' ' && items.size() <= 9 && !is_digits(items[0]) &&
      std::all_of(items.begin(), items.end() - 1, is_four) && is_digits(items.back())) {
    return true;
  }
  size_t digits = 0;
  for (const Cell& item : items) {
    const size_t size = item.text.size();
    const bool fits = separator == ',' ? size == 3 || (digits == 0 && size < 3) : size <= 8;
    if (!fits || !is_digits(item) || (separator == ' ' && digits > 0 && size < 2)) return false;
    digits += size;
  }
  return digits <= 16 && (separator == ',' || items.size() <= 5);
}

// Whether `items`, of which there are several, are written as the ids of a list are.
bool are_ids(const std::vector<Cell>& items, std::string_view text, char separator) {
  const auto all = [&](const auto& test) { return std::ranges::all_of(items, test); };
  const auto is_url = [](const Cell& item) { return item.text.find("://") != item.text.npos; };
  if (is_url(items[0])) return all(is_url);
  const bool words = all([](const Cell& item) { return !has_any(item.text, " "); });
  if (separator == '|') return words || text.find(" | ") == text.npos;
  if (separator == ' ') {
    return all([](const Cell& item) {
      return has_any(item.text, kDecimalDigits) && !has_any(item.text, "+(),;/|") &&
             std::ranges::count(item.text, ':') < 2;
    });
  }
  if (has_any(text, "=")) return false;  // A header's value, or an LDAP name.
  return !has_any(text, " ") || all(is_digits);
}

// Tells lists from records by where repeated items stand. An item turns up anywhere in a list, but
// keeps its place in a record such as Austin,TX,US.
class ItemPlaces {
 public:
  void add(const std::vector<Cell>& items) {
    lengths_.insert(items.size());
    for (size_t i = 0; i < items.size(); ++i) {
      const std::pair place(i, items.size() - i);  // An address is regular from its end.
      const auto [known, fresh] = places_.try_emplace(items[i].text, place);
      if (fresh) continue;
      ++repeats_;
      moves_ += known->second.first != place.first && known->second.second != place.second ? 1 : 0;
    }
  }

  bool show_records() const {
    return lengths_.size() == 1 && repeats_ >= 3 && 10 * moves_ < repeats_;
  }
  bool show_lists() const { return lengths_.size() > 1 && repeats_ >= 16 && 4 * moves_ > repeats_; }

 private:
  std::map<std::string_view, std::pair<size_t, size_t>> places_;
  std::set<size_t> lengths_;
  size_t repeats_ = 0;
  size_t moves_ = 0;
};

bool are_lists(const std::vector<std::string>& texts, std::string_view separator) {
  const bool common = separator == "," || separator == " ";
  size_t of_ids = 0;
  // Texts such as "Action, Film Noir". Only their items' places tell them from prose.
  size_t of_words = 0;
  bool sure = false;  // Some text has enough items to rule out a pair, such as "59.9,10.7".
  std::set<std::string_view> distinct;
  ItemPlaces places;
  TextList list;
  for (const std::string& whole : texts) {
    const std::string_view text = unwrapped(whole);
    list.cut(text, separator);
    if (list.items.size() < 2) continue;
    if (distinct.insert(text).second) places.add(list.items);
    if (are_ids(list.items, text, separator[0])) {
      ++of_ids;
      sure |= !common || (list.items.size() > 2 && !is_grouped_number(list.items, separator[0]));
    } else if (separator != " " && !has_any(text, "=(/")) {
      ++of_words;
    }
  }
  if (sure && 2 * of_ids > texts.size() && !places.show_records()) return true;
  return of_words > of_ids && 2 * (of_words + of_ids) > texts.size() && places.show_lists();
}

}  // namespace

void ListSigns::add(std::string_view text) {
  if (seen_++ % stride_ != 0) return;
  std::string& kept = sample_.emplace_back(text.substr(0, kMostTextBytes));
  if (kept.size() < text.size()) kept += text.back();  // Any closing bracket.
  if (sample_.size() < kMostTexts) return;
  for (size_t i = 1; i < kMostTexts / 2; ++i) sample_[i] = std::move(sample_[2 * i]);
  sample_.resize(kMostTexts / 2);
  stride_ *= 2;
}

void ListSigns::add(const ListSigns& later) {
  for (const std::string& text : later.sample_) add(text);
}

std::string_view ListSigns::split() const {
  if (2 * static_cast<size_t>(std::ranges::count_if(sample_, is_printed_list)) > sample_.size())
    return ",";
  for (const std::string_view separator : {"|", ";", ",", " "}) {
    if (are_lists(sample_, separator)) return separator;
  }
  return {};
}

}  // namespace oarlock
