#include "compiler/ir/text_scanner.h"

#include <algorithm>
#include <cctype>

namespace tile::ir {
namespace {

// The signs are for numbers such as -1e+10.
bool is_in_word(unsigned char letter) {
  return std::isalnum(letter) != 0 || std::string_view("_.%@-+").find(letter) != std::string::npos;
}

}  // namespace

char TextScanner::peek() {
  rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t"), rest_.size()));
  if (rest_.starts_with("//")) rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
  return rest_.empty() ? '\0' : rest_.front();
}

void TextScanner::skip_lines() {
  while (accept("\n")) {
  }
}

bool TextScanner::accept(std::string_view punctuation) {
  peek();
  if (!rest_.starts_with(punctuation)) return false;
  rest_.remove_prefix(punctuation.size());
  return true;
}

void TextScanner::expect(std::string_view punctuation) {
  if (!accept(punctuation)) fail(fmt::format("expected {:?}", punctuation));
}

bool TextScanner::accept_word(std::string_view word) {
  peek();
  return (rest_.size() <= word.size() || !is_in_word(rest_[word.size()])) && accept(word);
}

std::string_view TextScanner::word() {
  peek();
  const std::string_view found(rest_.begin(), std::ranges::find_if_not(rest_, is_in_word));
  if (found.empty()) fail("expected a name or a number");
  rest_.remove_prefix(found.size());
  return found;
}

std::string TextScanner::quoted() {
  expect("\"");
  std::string text;
  for (; !rest_.starts_with('"'); rest_.remove_prefix(1)) {
    const bool is_escaped = rest_.starts_with('\\');
    if (is_escaped) rest_.remove_prefix(1);
    if (rest_.empty()) fail("the string does not end");
    text += is_escaped && rest_.front() == 'n' ? '\n' : rest_.front();
  }
  rest_.remove_prefix(1);
  return text;
}

std::string_view TextScanner::expression() {
  peek();
  int depth = 0;
  const std::string_view found(rest_.begin(), std::ranges::find_if(rest_, [&](char letter) {
                                 depth += letter == '(' || letter == '[';
                                 depth -= letter == ')' || letter == ']';
                                 return depth < 0 || (depth == 0 && letter == ',');
                               }));
  rest_.remove_prefix(found.size());
  return found;
}

Span TextScanner::here() {
  peek();
  const auto offset = static_cast<uint32_t>(file_.text.size() - rest_.size());
  return {&file_, offset, offset};
}

void TextScanner::fail(std::string message) {
  throw CompileError("ir-syntax", here(), std::move(message));
}

}  // namespace tile::ir
