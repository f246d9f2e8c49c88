// A file as a flat list of its tokens and comments, for tools that work on its text.
#pragma once

#include <vector>

#include "compiler/diagnostics/source.h"

namespace tile {

struct Lexeme {
  // A word such as `kernel` or `in`, which is not reserved, is a Name.
  enum class Kind : uint8_t { Name, Keyword, Literal, Mark, Comment };
  // What a mark does, where its text does not tell.
  enum class Role : uint8_t {
    None,
    Prefix,      // -x
    Infix,       // a - b
    Postfix,     // the bracket of f(x), x[i] or tile<T>[N]
    OpensAngle,  // tile<T>
    ClosesAngle,
    OpensLambda,  // |x|
    ClosesLambda,
    LambdaBody,  // the brace of |x| { ... }
    Slice,       // x[a:b]
  };

  Span span;
  Kind kind = Kind::Mark;
  // Only `parse_lexemes` sets these two.
  Role role = Role::None;
  bool starts_statement = false;  // Or a declaration, or a struct's field.

  std::string_view text() const { return span.text(); }
  bool is(std::string_view mark) const { return text() == mark; }
  bool opens() const { return is("(") || is("[") || is("{") || role == Role::OpensAngle; }
  bool closes() const { return is(")") || is("]") || is("}") || role == Role::ClosesAngle; }
};

// These take any text, whatever its mistakes.
std::vector<Lexeme> lex(const SourceFile& source);
std::vector<Lexeme> lex_without_comments(const SourceFile& source);

}  // namespace tile
