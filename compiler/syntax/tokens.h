#pragma once

// What the parts of syntax/ that see ANTLR share.

#include <TileParser.h>

#include "compiler/diagnostics/source.h"

namespace tile::syntax {

using Grammar = tile_grammar::TileParser;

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
