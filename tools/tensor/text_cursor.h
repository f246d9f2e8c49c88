#pragma once

#include <algorithm>
#include <charconv>
#include <optional>
#include <string_view>

namespace tile {

// Nothing unless the whole word is one.
template <class Number, class... Base>
std::optional<Number> parse_number(std::string_view word, Base... base) {
  Number number{};
  const auto [end, error] = std::from_chars(word.begin(), word.end(), number, base...);
  return error == std::errc() && end == word.end() ? std::optional(number) : std::nullopt;
}

// Reads short texts in Python's style: typed-in values and the headers of .npy files.
class TextCursor {
 public:
  explicit TextCursor(std::string_view text) : rest_(text) {}

  std::string_view rest() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    return rest_;
  }

  bool take(char mark) {
    if (!rest().starts_with(mark)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string_view take_until(std::string_view marks) {
    const std::string_view taken = rest_.substr(0, rest_.find_first_of(marks));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  // A name or a number.
  std::string_view take_word() {
    rest();
    return take_until(" \t\r\n,:()[]{}");
  }

  // Calls `take_item` for each item up to `close`. False if neither a comma nor that follows one.
  template <class TakeItem>
  bool take_list(char close, const TakeItem& take_item) {
    while (!take(close)) {
      take_item();
      if (!take(',')) return take(close);
    }
    return true;
  }

 private:
  std::string_view rest_;
};

}  // namespace tile
