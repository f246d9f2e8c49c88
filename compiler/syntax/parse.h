#pragma once

#include <optional>

#include "compiler/diagnostics/diagnostic.h"
#include "compiler/syntax/ast.h"
#include "compiler/syntax/lexemes.h"

namespace tile {

// How deep brackets, blocks and lambdas may nest.
inline constexpr int kMaxNesting = 100;
// How long a chain of operators, calls, subscripts or `else if` may be, those around it included.
inline constexpr int kMaxChain = 1000;

// Of one function's parameters, or one call's arguments.
inline constexpr int kMaxArguments = 256;
// A token costs about a kilobyte while it is parsed.
inline constexpr int kMaxTokens = 500'000;

// These report every syntax error that they find, and give no tree if there is one. The tree points
// into the source, which must outlive it.
std::optional<ast::File> parse_file(const SourceFile& source, Diagnostics& diagnostics);
// The declarations in a part of a file.
std::optional<ast::File> parse_part(Span part, Diagnostics& diagnostics);
// A REPL entry: declarations and statements in any order, then perhaps an expression.
std::optional<ast::File> parse_entry(const SourceFile& source, Diagnostics& diagnostics);

// A file's lexemes, with their roles.
std::optional<std::vector<Lexeme>> parse_lexemes(const SourceFile& source,
                                                 Diagnostics& diagnostics);

// What the parser skips to get past a syntax error: statements, or else declarations.
struct BrokenPart {
  Span span;
  bool is_statement = false;
};
std::vector<BrokenPart> find_broken_parts(const SourceFile& source, Diagnostics& diagnostics);

}  // namespace tile
