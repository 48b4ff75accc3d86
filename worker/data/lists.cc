#include "worker/data/lists.h"

#include <algorithm>

#include "worker/data/numbers.h"
#include "worker/data/spelling.h"

namespace oarlock {
namespace {

constexpr std::string_view kListBlanks = " \t\n";  // NumPy wraps long lists.
constexpr std::string_view kDecimalDigits = "0123456789";

bool is_bracketed(std::string_view text) { return text.starts_with('[') && text.ends_with(']'); }

std::string_view strip_list_blanks(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kListBlanks)));
  return text.substr(0, text.find_last_not_of(kListBlanks) + 1);
}

bool is_null_item(std::string_view text) {
  return text == "None" || text == "NULL" || text == "null" || text == "nan" || text == "<NA>";
}

bool is_digits(const Cell& item) {
  return item.text.find_first_not_of(kDecimalDigits) == item.text.npos;
}

// Digits in groups, as in 1,234,567 or 555 123 4567.
bool is_grouped_number(const std::vector<Cell>& items, char separator) {
  size_t digits = 0;
  for (const Cell& item : items) {
    const size_t size = item.text.size();
    const bool fits = separator == ',' ? size == 3 || (digits == 0 && size < 3) : size <= 8;
    if (!fits || !is_digits(item) || (separator == ' ' && digits > 0 && size < 2)) return false;
    digits += size;
  }
  return digits <= 16 && (separator == ',' || items.size() <= 5);
}

// Whether `items`, of which there are several, look like the ids of a list.
bool are_ids(const std::vector<Cell>& items, std::string_view text, char separator) {
  const auto all = [&](const auto& test) { return std::ranges::all_of(items, test); };
  const bool words = all([](const Cell& item) { return item.text.find(' ') == item.text.npos; });
  if (separator == '|') return words || text.find(" | ") == text.npos;
  if (separator == ' ') {
    return all([](const Cell& item) {
      return item.text.find_first_of(kDecimalDigits) != item.text.npos &&
             item.text.find_first_of("+(),;/") == item.text.npos;
    });
  }
  if (text.find('=') != text.npos) return false;  // A header's value, or an LDAP name.
  return text.find(' ') == text.npos || all(is_digits);
}

}  // namespace

void TextList::cut(std::string_view text, std::string_view split) {
  items.clear();
  for (size_t at = 0; at <= text.size();) {
    const size_t end = std::min(text.find(split, at), text.size());
    const std::string_view chunk = trim_blanks(text.substr(at, end - at));
    if (!chunk.empty()) items.push_back({chunk});
    at = end + split.size();
  }
}

// `rest` starts with the quote. It is left as it is if the quote is never closed.
std::string_view TextList::take_quoted(std::string_view& rest) {
  std::string& plain = unescaped_.emplace_back();
  for (size_t i = 1; i < rest.size(); ++i) {
    if (rest[i] == rest[0]) {
      rest.remove_prefix(i + 1);
      break;
    }
    const bool escaped = rest[i] == '\\' && i + 1 < rest.size();
    const char c = rest[i += escaped ? 1 : 0];
    plain += !escaped ? c : c == 'n' ? '\n' : c == 't' ? '\t' : c == 'r' ? '\r' : c;
  }
  return plain;
}

// Adds what stands without quotes between two commas or quoted items. False if that is a word, and
// `words` does not allow one.
bool TextList::add_bare(std::string_view text, bool words, size_t column) {
  const size_t before = items.size();
  for (std::string_view rest = text; !rest.empty();) {
    std::string_view item = rest.substr(0, rest.find_first_of(kListBlanks));
    rest = strip_list_blanks(rest.substr(item.size()));
    if (item == "...") throw BadField{column, "the list was cut short when it was printed"};
    if (item.starts_with("np.") && item.ends_with(')')) {
      item.remove_suffix(1);
      item.remove_prefix(item.find('(') + 1);
    }
    if (is_null_item(item)) {
      items.push_back({.kind = Cell::Kind::kNull});
    } else if (parse_number(item) || item == "True" || item == "False") {
      // NumPy pads floats with zeros, and prints 1.0 as "1.".
      const bool padded = item.find('.') != item.npos && item.size() < text.size();
      items.push_back(
          {item, padded || item.ends_with('.') ? Cell::Kind::kNumber : Cell::Kind::kText});
    } else {
      items.resize(before);
      items.push_back({text});
      return words && text.find_first_of("[]") == text.npos;
    }
  }
  return true;
}

bool TextList::read_brackets(std::string_view text, std::string_view split, size_t column) {
  if (!is_bracketed(text)) return false;
  std::string_view rest = strip_list_blanks(text.substr(1, text.size() - 2));
  // With another split, "[PAD]" is an id.
  const bool words = split.empty() || split.find(',') != split.npos;
  if (words && rest.find_first_of("[({") == 0) {
    throw BadField{column, "the list holds lists, pairs or objects; write plain ids"};
  }
  items.clear();
  unescaped_.clear();
  while (!rest.empty()) {
    if (rest[0] == '\'' || rest[0] == '"') {
      const size_t size = rest.size();
      items.push_back({take_quoted(rest)});
      if (rest.size() == size) return false;
    } else {
      const size_t end = std::min({rest.find(','), rest.find(" '"), rest.find(" \""), rest.size()});
      if (!add_bare(strip_list_blanks(rest.substr(0, end)), words, column)) return false;
      rest.remove_prefix(end);
    }
    rest = strip_list_blanks(rest);
    if (rest.starts_with(',')) rest = strip_list_blanks(rest.substr(1));
  }
  return true;
}

void ListSigns::add(std::string_view text) {
  ++texts_;
  TextList list;
  if (is_bracketed(text)) {
    Separator& commas = separators_[kSeparators.find(',')];
    const bool printed = text.find_first_of("'\",") != text.npos ||
                         text.find_first_not_of("[]0123456789.- \n") == text.npos;
    commas.lists += printed;
    commas.sure |= printed;
    return;
  }
  for (size_t i = 0; i < kSeparators.size(); ++i) {
    const char separator = kSeparators[i];
    if (text.find(separator) == text.npos) continue;
    list.cut(text, {&separator, 1});
    if (list.items.size() < 2 || !are_ids(list.items, text, separator)) continue;
    const bool common = separator == ',' || separator == ' ';
    ++separators_[i].lists;
    separators_[i].sure |=
        !common || (list.items.size() > 2 && !is_grouped_number(list.items, separator));
    return;
  }
}

void ListSigns::add(const ListSigns& other) {
  texts_ += other.texts_;
  for (size_t i = 0; i < separators_.size(); ++i) {
    separators_[i].lists += other.separators_[i].lists;
    separators_[i].sure |= other.separators_[i].sure;
  }
}

std::string_view ListSigns::split() const {
  for (size_t i = 0; i < separators_.size(); ++i) {
    if (separators_[i].sure && 2 * separators_[i].lists > texts_) return kSeparators.substr(i, 1);
  }
  return {};
}

}  // namespace oarlock
