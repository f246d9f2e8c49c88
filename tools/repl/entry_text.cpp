#include "tools/repl/entry_text.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>

#include "compiler/syntax/lexemes.h"
#include "tools/tensor/text_cursor.h"

namespace tile {
namespace {

constexpr auto kNowhere = std::string_view::npos;

size_t string_length(std::string_view text) {
  size_t length = 1;
  while (length < text.size() && text[length] != '"' && text[length] != '\n') {
    length += text[length] == '\\' ? 2 : 1;
  }
  return length + 1;
}

// Without comments, and with each string as a `"`. Nothing if a comment is open.
std::optional<std::string> code_of(std::string_view text) {
  std::string code;
  while (!text.empty()) {
    size_t length = 1;
    if (text.starts_with("/*")) {
      if (text.find("*/", 2) == kNowhere) return {};
      length = text.find("*/", 2) + 2;
    } else if (text.starts_with("//")) {
      length = text.find('\n');
    } else {
      code += text.front();
      if (text.front() == '"') length = string_length(text);
    }
    text.remove_prefix(std::min(length, text.size()));
  }
  return code;
}

bool lacks_block(std::string_view statement) {
  constexpr std::array<std::string_view, 5> kHeaders{"fn", "if", "else", "for", "while"};
  return std::ranges::count(kHeaders, TextCursor(statement).take_word()) > 0;
}

}  // namespace

bool is_unfinished(std::string_view entry) {
  const std::optional<std::string> code = code_of(entry);
  if (!code) return true;
  std::string awaited;
  size_t last_statement = 0;
  for (size_t i = 0; i < code->size(); ++i) {
    const char letter = (*code)[i];
    if (const size_t kind = std::string_view("([{").find(letter); kind != kNowhere) {
      awaited += ")]}"[kind];
    } else if (std::string_view(")]}").find(letter) != kNowhere) {
      if (!awaited.ends_with(letter)) return false;  // No further line could mend that.
      awaited.pop_back();
    }
    if (awaited.empty() && (letter == ';' || letter == '}')) last_statement = i + 1;
  }
  const size_t last = code->find_last_not_of(" \t\r\n");
  if (last == kNowhere) return false;
  return !awaited.empty() || std::string_view("+-*/%&|^=,<>").find((*code)[last]) != kNowhere ||
         lacks_block(std::string_view(*code).substr(last_statement));
}

std::string with_last_semicolon(std::string_view entry) {
  const SourceFile source("", entry);
  const std::vector<Lexeme> tokens = lex_without_comments(source);
  bool at_start = true;
  bool needs_one = false;
  int depth = 0;
  for (size_t i = 0; i < tokens.size(); ++i) {
    const Lexeme& token = tokens[i];
    if (at_start && i + 1 < tokens.size()) {
      needs_one = token.is("let") || token.is("var") ||
                  (token.is("const") && !tokens[i + 1].is("for")) ||
                  (token.is("import") && tokens[i + 1].kind != Lexeme::Kind::Mark);
    }
    depth += token.opens() - token.closes();
    at_start = depth == 0 && (token.is(";") || (token.is("}") && !needs_one));
    needs_one &= !at_start;
  }
  std::string text = source.text;
  return needs_one && depth == 0 ? text.insert(tokens.back().span.end, ";") : text;
}

}  // namespace tile
