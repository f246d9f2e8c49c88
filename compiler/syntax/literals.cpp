#include "compiler/syntax/literals.h"

#include <cctype>
#include <charconv>

#include "compiler/diagnostics/diagnostic.h"

namespace tile::syntax {
namespace {

std::string without_underscores(Span token) {
  std::string digits(token.text());
  const bool is_hexadecimal = digits.starts_with("0x");
  for (size_t i = 0; i < digits.size(); ++i) {
    const char next = digits[i + 1];
    if (digits[i] == '_' && !(is_hexadecimal ? std::isxdigit(next) : std::isdigit(next)))
      throw CompileError("misplaced-underscore", token, "in a number, `_` stands between digits");
  }
  std::erase(digits, '_');
  return digits;
}

}  // namespace

uint64_t integer_value(Span token) {
  const std::string text = without_underscores(token);
  const int base = text.starts_with("0x") ? 16 : text.starts_with("0b") ? 2 : 10;
  if (base == 10 && text.size() > 1 && text[0] == '0') {
    throw CompileError("leading-zero", token, "an integer cannot start with 0")
        .note("Tile has no octal numbers; write it in decimal, or in hexadecimal after 0x");
  }
  uint64_t value = 0;
  const char* first = text.data() + (base == 10 ? 0 : 2);
  if (std::from_chars(first, text.data() + text.size(), value, base).ec != std::errc()) {
    throw CompileError("literal-out-of-range", token, "this integer does not fit in 64 bits");
  }
  return value;
}

double float_value(Span token) {
  const std::string text = without_underscores(token);
  double value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) {
    throw CompileError("literal-out-of-range", token, "this number is outside the range of f64");
  }
  return value;
}

std::string string_value(Span token) {
  constexpr std::string_view letters = "nt\\\"";
  constexpr std::string_view meanings = "\n\t\\\"";
  const std::string& text = token.file->text;
  std::string value;
  for (uint32_t at = token.begin + 1; at + 1 < token.end; ++at) {
    if (text[at] != '\\') {
      value += text[at];
      continue;
    }
    const size_t escape = letters.find(text[++at]);
    if (escape == std::string_view::npos) {
      throw CompileError("unknown-escape", {token.file, at - 1, at}, "unknown escape in a string")
          .note(R"(the escapes are \n, \t, \\ and \")");
    }
    value += meanings[escape];
  }
  return value;
}

}  // namespace tile::syntax
