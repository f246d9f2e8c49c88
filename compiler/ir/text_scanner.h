// The words, numbers and punctuation of the IR's text.
#pragma once

#include <fmt/format.h>

#include <charconv>

#include "compiler/diagnostics/diagnostic.h"

namespace tile::ir {

// It skips spaces and comments, but stops at a line's end, which ends an op.
class TextScanner {
 public:
  explicit TextScanner(const SourceFile& file) : file_(file), rest_(file.text) {}

  char peek();  // 0 at the end of the file.
  void skip_lines();
  bool accept(std::string_view punctuation);
  void expect(std::string_view punctuation);
  bool accept_word(std::string_view word);
  // A name, with any `%`, `@` and dots, or a number.
  std::string_view word();
  std::string quoted();
  // The text up to a comma or a closing bracket that is not inside other brackets.
  std::string_view expression();

  template <class Number>
  Number number(std::string_view text, auto... base) {
    Number value{};
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base...);
    if (error != std::errc() || end != text.end())
      fail(fmt::format("`{}` is no such number", text));
    return value;
  }
  int64_t integer() { return number<int64_t>(word()); }

  // Reads `item, item, ...` and the closing punctuation.
  template <class ReadItem>
  void list_until(std::string_view closing, const ReadItem& read_item) {
    if (accept(closing)) return;
    do {
      read_item();
    } while (accept(","));
    expect(closing);
  }

  Span here();
  [[noreturn]] void fail(std::string message);

 private:
  const SourceFile& file_;
  std::string_view rest_;
};

}  // namespace tile::ir
