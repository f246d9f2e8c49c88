#pragma once

// What the parts of syntax/ that see ANTLR share.

#include <TileLexer.h>
#include <TileParser.h>

#include "compiler/syntax/lexemes.h"

namespace tile::syntax {

using Grammar = tile_grammar::TileParser;

// The lexer counts characters and spans count bytes. They agree once each byte of a non-ASCII
// character, which matters only inside strings and comments, stands for itself.
std::string as_ascii(std::string_view text);

// Each comment or string that is never closed costs a search for its end. So after more of those
// than would be reported, the rest of the text is one token.
class BoundedLexer : public tile_grammar::TileLexer {
 public:
  explicit BoundedLexer(antlr4::CharStream* input) : TileLexer(input) { removeErrorListeners(); }

  using TileLexer::emit;
  antlr4::Token* emit() override;

 private:
  int unclosed_ = 0;
};

// From the tree of the whole file that they were read from.
void assign_roles(const antlr4::ParserRuleContext* tree, std::vector<Lexeme>& lexemes);

inline Span whole(const SourceFile& source) {
  return {&source, 0, static_cast<uint32_t>(source.text.size())};
}

// Where a token lies, given the part of the file that the lexer read.
inline Span span_of(Span part, const antlr4::Token* token) {
  if (token->getType() == antlr4::Token::EOF) return {part.file, part.end, part.end};
  return {part.file, static_cast<uint32_t>(part.begin + token->getStartIndex()),
          static_cast<uint32_t>(part.begin + token->getStopIndex() + 1)};
}

// +1 for a token that opens a bracket, -1 for one that closes it.
inline int bracket_step(size_t type) {
  return (type == Grammar::LeftParen || type == Grammar::LeftBracket ||
          type == Grammar::LeftBrace) -
         (type == Grammar::RightParen || type == Grammar::RightBracket ||
          type == Grammar::RightBrace);
}

}  // namespace tile::syntax
