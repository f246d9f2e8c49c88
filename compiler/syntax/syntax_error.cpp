#include "compiler/syntax/syntax_error.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

namespace tile::syntax {
namespace {

using antlr4::Token;

// The token at which the parser stopped, with its neighbours at small offsets.
class Failure {
 public:
  Failure(Span part, antlr4::Parser& parser, const antlr4::RecognitionException& error)
      : part_(part),
        tokens_(*parser.getTokenStream()),
        context_(parser.getContext()),
        at_(error.getOffendingToken()->getTokenIndex()) {
    // After lookahead the parser's state lies before the mistake, and its expectations are stale.
    if (parser.getCurrentToken() == error.getOffendingToken())
      expected_ = parser.getExpectedTokens();
  }

  size_t type(int offset = 0) const {
    return token(offset) ? token(offset)->getType() : Token::INVALID_TYPE;
  }
  Span span(int offset = 0) const { return token(offset) ? span_of(part_, token(offset)) : Span{}; }
  std::string_view text(int offset = 0) const { return span(offset).text(); }
  bool expects(size_t type) const { return expected_.contains(type); }
  // A list may be empty or end with a comma, so there the parser asks only for the bracket.
  bool expects_expression() const {
    const bool in_list = rule() == Grammar::RuleArguments || rule() == Grammar::RuleSubscripts ||
                         rule() == Grammar::RulePrimary || rule() == Grammar::RuleShape;
    return expects(Grammar::Integer) ||
           (in_list && (bracket_step(type(-1)) > 0 || type(-1) == Grammar::Comma));
  }
  bool touches_previous() const { return span(-1) && span(-1).end == span().begin; }
  bool starts_line() const { return span(-1).line() < span().line(); }
  size_t rule() const { return context_->getRuleIndex(); }

  // The first token of the innermost such rule.
  Span start_of(size_t rule) const {
    for (auto* context = context_; context;
         context = dynamic_cast<antlr4::ParserRuleContext*>(context->parent)) {
      if (context->getRuleIndex() == rule) return span_of(part_, context->start);
    }
    return {};
  }

  // The nearest bracket that is still open.
  Span open_bracket() const {
    for (int offset = -1, depth = 0; token(offset); --offset) {
      depth += bracket_step(type(offset));
      if (depth > 0) return span(offset);
    }
    return {};
  }

 private:
  const Token* token(int offset) const {
    const size_t index = at_ + offset;
    return index < tokens_.size() ? tokens_.get(index) : nullptr;
  }

  Span part_;
  antlr4::TokenStream& tokens_;
  antlr4::ParserRuleContext* context_;
  size_t at_;
  antlr4::misc::IntervalSet expected_;
};

using Explanation = std::optional<Diagnostic>;

Diagnostic error(std::string name, Span span, std::string message, std::string_view fix = {}) {
  Diagnostic diagnostic{std::move(name), Severity::error, span, std::move(message), {}};
  if (!fix.empty()) diagnostic.notes.push_back({{}, std::string(fix)});
  return diagnostic;
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool is_number(size_t type) { return type == Grammar::Integer || type == Grammar::Float; }
bool is_reserved(size_t type) { return type >= Grammar::Fn && type <= Grammar::Underscore; }
bool is_comparison(size_t type) { return type >= Grammar::Equal && type <= Grammar::GreaterEqual; }

Explanation bad_number(const Failure& at) {
  if (is_number(at.type(-1)) && at.touches_previous() && at.type() == Grammar::Identifier) {
    return error("number-suffix", join(at.span(-1), at.span()), "a number takes no suffix",
                 "a literal takes the type that its context needs; to force one, convert it: "
                 "u32(1), f64(0.5)");
  }
  const int point = at.type(-1) == Grammar::Dot ? -1 : 0;
  if (at.type(point) == Grammar::Dot &&
      (is_number(at.type(point - 1)) || is_number(at.type(point + 1)))) {
    if (at.type(point - 1) == Grammar::Identifier)
      return error("member-access", at.span(), "a tuple's member is written in brackets",
                   "write pair[0]");
    return error("float-needs-digits", at.span(point), "a float's point needs digits on both sides",
                 "write 1.0 or 0.5");
  }
  return {};
}

Explanation stray_character(const Failure& at) {
  if (at.type() == Grammar::OpenComment)
    return error("unclosed-comment", at.span(), "this comment is never closed");
  if (at.type() != Grammar::Unknown) return {};
  Span span = at.span();
  while (is_continuation_byte(span.file->text[span.end])) ++span.end;
  const std::string& text = span.file->text;
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return error("stray-character", {}, fmt::format("{} is in UTF-16", span.file->path),
                 "save it as UTF-8");
  }
  const auto stray = [&](std::string_view fix) {
    const bool is_control = static_cast<unsigned char>(span.text()[0]) < 0x20;
    return error("stray-character", span,
                 is_control ? "unexpected control character"
                            : fmt::format("unexpected character `{}`", span.text()),
                 fix);
  };
  switch (span.text()[0]) {
    case '"':
      return error("unclosed-string", span, "this string is not closed on its line");

    case '#':
      return stray("comments start with //; there is no preprocessor, so use `import` and `const`");
    case '?':
      return stray("to select, write where(condition, a, b)");
    case '\'':
      return stray("strings are written in double quotes");
    case '@':
      return stray(at.starts_line() ? "there are no decorators: start with `kernel` or `fn`"
                                    : "a matrix product is written matmul(a, b)");
    default:
      return stray(span.text()[0] & 0x80 ? "only comments and strings may hold non-ASCII text"
                                         : "");
  }
}

Explanation foreign_operator(const Failure& at) {
  const auto foreign = [](Span span, std::string_view fix) {
    return error("foreign-operator", span, fmt::format("Tile has no `{}` operator", span.text()),
                 fix);
  };
  if (at.touches_previous() && at.text(-1) == at.text()) {
    const Span both = join(at.span(-1), at.span());
    if (at.text() == "*") return foreign(both, "write pow(x, y), or x * x");
    if (at.text() == "+") return foreign(both, "write i += 1");
  }
  if (at.text() == "--") return foreign(at.span(), "write i -= 1");
  if (at.text() == "and") return foreign(at.span(), "write &&");
  if (at.text() == "or") return foreign(at.span(), "write ||");
  if (at.text(-1) == "not") return foreign(at.span(-1), "write !");
  if (at.text() == "as") return foreign(at.span(), "a conversion is written f32(x)");
  if (at.text() == "+" && at.expects_expression())
    return error("foreign-operator", at.span(), "Tile has no unary `+`");
  if (is_one_of(at.text(), {"&", "*"}) && at.expects_expression() &&
      is_one_of(at.text(-1), {"(", ",", "="})) {
    return error("no-pointers", at.span(), "Tile has no pointers",
                 "name the element itself: atomic_add(x[i], 1)");
  }
  if (is_comparison(at.type()) && !at.expects_expression() && at.start_of(Grammar::RuleStatement) &&
      !at.start_of(Grammar::RuleType) && at.rule() != Grammar::RuleBinding) {
    return error(
        "chained-comparison", at.span(), "comparisons do not chain",
        "write a < b && b < c; to give a generic parameter, name it in the call: f(x, N = 4)");
  }
  return {};
}

Explanation foreign_declaration(const Failure& at) {
  const auto foreign = [](Span span, std::string message, std::string_view fix) {
    return error("foreign-declaration", span, std::move(message), fix);
  };
  const Span statement = at.start_of(Grammar::RuleStatement);
  if (at.text(-2) == "let" && at.text(-1) == "mut") {
    return foreign(join(at.span(-2), at.span(-1)), "a name that can change is declared with `var`",
                   "write var x = ...;");
  }
  if (statement && statement == at.span(-1) && at.type(-1) == Grammar::Identifier &&
      at.type() == Grammar::Identifier && !at.starts_line() && at.text(-1) != "elif") {
    if (at.text(-1) == "__shared__")
      return foreign(statement, "Tile has no `__shared__`", "write let s = shared(f32, [256]);");
    return foreign(join(statement, at.span()),
                   "a declaration starts with `let` or `var`, not with a type",
                   fmt::format("write let {0} = ...; or let {0}: TYPE = ...;", at.text()));
  }
  if (at.rule() == Grammar::RuleBinding && at.type() == Grammar::Semicolon) {
    return error("missing-initializer", at.span(), "a variable needs a first value",
                 "write var x: f32 = 0;");
  }
  const bool after_parameter =
      is_one_of(at.text(-2), {"(", ","}) && at.type(-1) == Grammar::Identifier;
  if (!statement && after_parameter && at.open_bracket().text() == "(" &&
      (at.type() == Grammar::Identifier || at.text() == "*")) {
    return foreign(join(at.span(-1), at.span()), "a parameter is written `name: type`",
                   "for example n: i32, or x: tensor<f32>[N] in place of a pointer");
  }
  if (at.text() == "[" && is_one_of(at.text(-2), {":", "out", "mut"}) &&
      at.open_bracket().text() != "[") {
    return foreign(at.span(-1), "this type needs an element type in angle brackets",
                   "for example tensor<f32>[M, N]");
  }
  return {};
}

Explanation foreign_control_flow(const Failure& at) {
  const auto foreign = [](Span span, std::string message, std::string_view fix) {
    return error("foreign-control-flow", span, std::move(message), fix);
  };
  if (at.text(-1) == "for" && at.text() == "(") {
    return foreign(at.span(-1), "a `for` loop runs over a range",
                   "write for i in 0..n { ... }, with `step s` before the brace if needed");
  }
  if (at.rule() == Grammar::RuleForLoop && at.expects(Grammar::Range)) {
    return foreign(at.start_of(Grammar::RuleForLoop),
                   "a `for` loop runs over a range written `start..stop`",
                   "write for i in 0..n { ... }, with `step s` before the brace if needed");
  }
  if (at.text(-1) == ".." && at.text() == "=")
    return foreign(join(at.span(-1), at.span()), "a range never includes its end",
                   "write start..stop + 1");
  if (at.text(-1) == "elif") return foreign(at.span(-1), "Tile has no `elif`", "write else if");
  if (at.type() == Grammar::If && at.rule() != Grammar::RulePattern && !at.starts_line() &&
      at.rule() != Grammar::RuleFile && at.text(-1) != ")") {
    return foreign(at.span(), "`if` is a statement and gives no value",
                   "to select, write where(condition, a, b)");
  }
  if (at.type() == Grammar::Assign && at.rule() == Grammar::RuleBlock &&
      at.expects(Grammar::LeftBrace) && at.start_of(Grammar::RuleStatement)) {
    return error("assignment-in-condition", at.span(), "`=` assigns and cannot be a condition",
                 "to compare, write ==");
  }
  return {};
}

std::string found(const Failure& at) {
  if (at.type() == Token::EOF) return "the end of the input";
  return at.type() == Grammar::String ? "a string" : fmt::format("`{}`", at.text());
}

Diagnostic expected(const Failure& at, std::string_view what, std::string_view fix = {}) {
  const Span span = at.type() == Token::EOF && at.span(-1) ? at.span(-1) : at.span();
  return error("unexpected-token", span, fmt::format("expected {}, found {}", what, found(at)),
               fix);
}

Explanation top_level(const Failure& at) {
  if (at.rule() != Grammar::RuleFile) return {};
  std::string_view fix;
  if (is_one_of(at.text(),
                {"def", "func", "function", "void", "__global__", "__device__", "template"})) {
    fix =
        "a kernel is written kernel name(x: tensor<f32>[N]) threads(N) { ... }, a function fn "
        "name(x: f32) { ... }";
  } else if (is_one_of(at.text(), {"let", "var"})) {
    fix = "outside a function, a value is named with `const`";
  } else if (at.text() == "}") {
    fix = "this `}` closes nothing";
  }
  return expected(at, "`kernel`, `fn`, `const`, `import` or `pipeline`", fix);
}

Explanation unclosed(const Failure& at) {
  const Span open = at.open_bracket();
  const bool next_declaration =
      at.type() == Grammar::Fn || (at.text(-1) == "kernel" && at.span(-1).column() == 1);
  if (open.text() == "{" &&
      (at.type() == Token::EOF ? at.rule() == Grammar::RuleBlock : next_declaration)) {
    return error("unclosed-brace", open, "this `{` is never closed",
                 at.type() == Grammar::Fn && at.span().column() > 1
                     ? "a `fn` is declared only at the top of a file; inside a function, use a "
                       "lambda: let f = |x| x + 1;"
                     : "");
  }
  const bool in_parentheses = open.text() == "(" && at.expects(Grammar::RightParen);
  const bool in_brackets = open.text() == "[" && at.expects(Grammar::RightBracket);
  if ((!in_parentheses && !in_brackets) || at.expects(Grammar::Identifier) ||
      at.expects_expression())
    return {};
  Diagnostic diagnostic =
      expected(at, in_parentheses ? "`,` or `)`" : "`,` or `]`",
               in_brackets && at.text() == ".." ? "a slice is written start:stop" : "");
  diagnostic.notes.push_back({open, "the bracket opens here"});
  return diagnostic;
}

Diagnostic general(const Failure& at) {
  if (at.expects(Grammar::Semicolon) && !at.expects(Grammar::Identifier)) {
    if (!at.starts_line() && at.type() != Grammar::RightBrace && at.type() != Token::EOF)
      return expected(at, "an operator or `;`");
    const Span end{at.span(-1).file, at.span(-1).end, at.span(-1).end};
    const bool divides = end.file->text.compare(end.end, 3, " //") == 0 ||
                         end.file->text.compare(end.end, 2, "//") == 0;
    return error(
        "missing-semicolon", end, "expected `;` at the end of this statement",
        divides ? "`//` starts a comment; integers are divided with `/`, which rounds towards 0"
        : at.type() == Grammar::RightBrace && at.rule() == Grammar::RuleSimpleStatement &&
                at.text(-1) != ")"
            ? "a result is given with `return x;`"
            : "");
  }
  if (at.rule() == Grammar::RuleBlock && at.expects(Grammar::RightBrace))
    return expected(at, "a statement or `}`");
  if (at.rule() == Grammar::RuleEntry) return expected(at, "a statement or an expression");
  if (at.expects_expression()) return expected(at, "an expression");
  if (at.start_of(Grammar::RuleType) == at.span() ||
      (at.text(-1) == ":" && at.rule() == Grammar::RuleParameter))
    return expected(at, "a type");
  if (at.expects(Grammar::LeftBrace))
    return expected(at, "`{`", "a body is always written in braces");
  if (at.expects(Grammar::Identifier) || at.type(-1) == Grammar::Fn) {
    return expected(
        at, "a name",
        is_reserved(at.type()) ? fmt::format("`{}` is a reserved word", at.text()) : "");
  }
  const std::pair<size_t, std::string_view> punctuation[] = {{Grammar::Assign, "`=`"},
                                                             {Grammar::LeftParen, "`(`"},
                                                             {Grammar::Greater, "`>`"},
                                                             {Grammar::In, "`in`"},
                                                             {Grammar::Pipe, "`|`"}};
  for (const auto& [type, spelling] : punctuation) {
    if (at.expects(type)) return expected(at, spelling);
  }
  return error("unexpected-token", at.span(),
               fmt::format("did not expect {} after `{}`", found(at), at.text(-1)));
}

}  // namespace

Diagnostic explain_syntax_error(Span part, antlr4::Parser& parser,
                                const antlr4::RecognitionException& error) {
  const Failure failure(part, parser, error);
  for (const auto explain : {bad_number, stray_character, top_level, foreign_operator,
                             foreign_declaration, foreign_control_flow, unclosed}) {
    if (Explanation explanation = explain(failure)) return *explanation;
  }
  return general(failure);
}

}  // namespace tile::syntax
