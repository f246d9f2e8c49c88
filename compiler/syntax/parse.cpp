#include "compiler/syntax/parse.h"

#include <fmt/format.h>

#include "compiler/syntax/build_ast.h"
#include "compiler/syntax/syntax_error.h"

namespace tile {
namespace {

using antlr4::Token;
using syntax::Grammar;
using syntax::whole;

constexpr int kMaxSyntaxErrors = 20;

CompileError too_deep(Span part, const Token* token) {
  return CompileError("nesting-too-deep", syntax::span_of(part, token),
                      fmt::format("this is nested more than {} deep", kMaxNesting))
      .note("name some of the inner parts with `let` or a function");
}

// Reads all the tokens. Lookahead runs before any rule is entered, and its cost grows with the
// depth too.
void check_limits(Span part, antlr4::BufferedTokenStream& tokens) {
  for (int count = 1, depth = 0; tokens.LA(1) != Token::EOF; ++count, tokens.consume()) {
    depth = std::max(0, depth + syntax::bracket_step(tokens.LA(1)));
    if (depth > kMaxNesting) throw too_deep(part, tokens.LT(1));
    if (count > kMaxTokens) {
      throw CompileError("source-too-large", syntax::span_of(part, tokens.LT(1)),
                         fmt::format("a file may have at most {} tokens", kMaxTokens));
    }
  }
  tokens.seek(0);
}

// Counts the rules that can nest, so that no input overflows the stack.
class BoundedParser : public Grammar {
 public:
  BoundedParser(antlr4::TokenStream* tokens, Span part) : Grammar(tokens), part_(part) {}

  void enterRule(antlr4::ParserRuleContext* context, size_t state, size_t rule) override {
    if (nests(rule) && depth_of(context) > kMaxNesting) throw too_deep(part_, getCurrentToken());
    Grammar::enterRule(context, state, rule);
  }

 private:
  static bool nests(size_t rule) {
    return rule == RuleExpression || rule == RuleBlock || rule == RulePattern || rule == RuleType;
  }

  static int depth_of(const antlr4::RuleContext* context) {
    int depth = 0;
    for (; context; context = static_cast<const antlr4::RuleContext*>(context->parent)) {
      depth += nests(context->getRuleIndex());
    }
    return depth;
  }

  Span part_;
};

// Never invents or drops a token. It explains the first mistake in a statement or declaration,
// skips the rest of it, and goes on with the next.
class Recovery : public antlr4::DefaultErrorStrategy {
 public:
  Recovery(Span part, Diagnostics& diagnostics, std::vector<BrokenPart>* skipped)
      : part_(part), diagnostics_(diagnostics), skipped_(skipped) {}

  int error_count() const { return error_count_; }

  void sync(antlr4::Parser*) override {}

  Token* recoverInline(antlr4::Parser* parser) override {
    throw antlr4::InputMismatchException(parser);
  }

  void reportError(antlr4::Parser* parser, const antlr4::RecognitionException& error) override {
    if (unwinding_) return;
    unwinding_ = true;
    offending_ = error.getOffendingToken()->getTokenIndex();
    // Having skipped to the end, or failing twice at one token, says nothing new.
    if (error_count_ > 0 && (offending_ == resumed_at_ || at_end(parser))) return;
    if (++error_count_ > kMaxSyntaxErrors) {
      throw CompileError("too-many-errors", {},
                         fmt::format("stopping after {} errors", kMaxSyntaxErrors));
    }
    diagnostics_.report(syntax::explain_syntax_error(part_, *parser, error));
  }

  void recover(antlr4::Parser* parser, std::exception_ptr error) override {
    const size_t rule = parser->getContext()->getRuleIndex();
    const Token* first = start_of_failure(parser);
    if (rule == Grammar::RuleStatement && !at_declaration(parser)) {
      skip_statement(parser);
    } else if (rule == Grammar::RuleFile || rule == Grammar::RuleEntry) {
      skip_to_declaration(parser);
    } else {
      std::rethrow_exception(error);
    }
    const Token* last = parser->getTokenStream()->LT(-1);
    if (skipped_ && last && last->getTokenIndex() >= first->getTokenIndex()) {
      skipped_->push_back({join(syntax::span_of(part_, first), syntax::span_of(part_, last)),
                           rule == Grammar::RuleStatement});
    }
    unwinding_ = false;
    resumed_at_ = parser->getCurrentToken()->getTokenIndex();
  }

 private:
  using TokenStream = antlr4::TokenStream;

  static bool at_end(antlr4::Parser* parser) {
    return parser->getTokenStream()->LA(1) == Token::EOF;
  }

  // The first token of the statement or declaration that failed.
  static const Token* start_of_failure(antlr4::Parser* parser) {
    const antlr4::ParserRuleContext* context = parser->getContext();
    if (context->getRuleIndex() == Grammar::RuleStatement) return context->getStart();
    for (const antlr4::tree::ParseTree* child : context->children) {
      const auto* rule = dynamic_cast<const antlr4::ParserRuleContext*>(child);
      if (rule && rule->exception) return rule->getStart();
    }
    return parser->getCurrentToken();
  }

  static bool at_declaration(antlr4::Parser* parser) {
    const Token* token = parser->getCurrentToken();
    const size_t type = token->getType();
    return token->getCharPositionInLine() == 0 &&
           (type == Grammar::Fn || type == Grammar::Kernel || type == Grammar::Pipeline);
  }

  // Starts again from the statement's first token, to know which brackets are open.
  void skip_statement(antlr4::Parser* parser) const {
    TokenStream& tokens = *parser->getTokenStream();
    const Token* first = parser->getContext()->getStart();
    const bool is_loop = first->getType() == Grammar::For;
    tokens.seek(first->getTokenIndex());
    for (int braces = 0; !at_end(parser);) {
      // `kernel` is also a name, and a statement that starts with it must still be left behind.
      if (at_declaration(parser) && tokens.LT(1) != first) return;
      const size_t type = tokens.LA(1);
      if (type == Grammar::RightBrace && braces == 0) return;
      braces += (type == Grammar::LeftBrace) - (type == Grammar::RightBrace);
      const bool past_mistake = tokens.index() >= offending_;
      tokens.consume();
      if (braces > 0 || !past_mistake) continue;
      const size_t next = tokens.LA(1);
      if (type == Grammar::Semicolon && !is_loop && ends_line(tokens)) return;
      if (type == Grammar::RightBrace && next != Grammar::Else && ends_line(tokens)) return;
    }
  }

  static bool ends_line(TokenStream& tokens) {
    return tokens.LT(1)->getLine() > tokens.LT(-1)->getLine();
  }

  static void skip_to_declaration(antlr4::Parser* parser) {
    TokenStream& tokens = *parser->getTokenStream();
    if (!at_end(parser) && parser->getCurrentToken() == parser->getContext()->getStart())
      tokens.consume();
    while (!at_end(parser) && !at_declaration(parser)) tokens.consume();
  }

  Span part_;
  Diagnostics& diagnostics_;
  std::vector<BrokenPart>* skipped_;
  int error_count_ = 0;
  bool unwinding_ = false;
  size_t offending_ = 0;
  size_t resumed_at_ = SIZE_MAX;
};

// What tools want of a parse besides its tree.
struct Byproducts {
  std::vector<Lexeme>* lexemes = nullptr;
  std::vector<BrokenPart>* broken_parts = nullptr;
};

std::optional<ast::File> parse(Span part, bool is_entry, Diagnostics& diagnostics,
                               Byproducts wanted = {}) {
  const std::string ascii = syntax::as_ascii(part.text());
  antlr4::ANTLRInputStream input(ascii.data(), ascii.size());
  syntax::BoundedLexer lexer(&input);
  antlr4::CommonTokenStream tokens(&lexer);

  BoundedParser parser(&tokens, part);
  parser.removeErrorListeners();
  const auto recovery = std::make_shared<Recovery>(part, diagnostics, wanted.broken_parts);
  parser.setErrorHandler(recovery);
  parser.getInterpreter<antlr4::atn::ParserATNSimulator>()->setPredictionMode(
      antlr4::atn::PredictionMode::SLL);
  try {
    check_limits(part, tokens);
    antlr4::ParserRuleContext* tree = nullptr;
    if (is_entry)
      tree = parser.entry();
    else
      tree = parser.file();
    while (!is_entry && tokens.LA(1) != Token::EOF && recovery->error_count() < kMaxSyntaxErrors)
      parser.file();
    if (recovery->error_count() > 0) return std::nullopt;
    if (wanted.lexemes) syntax::assign_roles(tree, *wanted.lexemes);
    return syntax::build_ast(part, tree);
  } catch (const CompileError& error) {
    diagnostics.report(error.diagnostic);
  }
  return std::nullopt;
}

}  // namespace

std::optional<ast::File> parse_file(const SourceFile& source, Diagnostics& diagnostics) {
  return parse(whole(source), false, diagnostics);
}

std::optional<ast::File> parse_part(Span part, Diagnostics& diagnostics) {
  return parse(part, false, diagnostics);
}

std::optional<ast::File> parse_entry(const SourceFile& source, Diagnostics& diagnostics) {
  return parse(whole(source), true, diagnostics);
}

std::optional<std::vector<Lexeme>> parse_lexemes(const SourceFile& source,
                                                 Diagnostics& diagnostics) {
  std::vector<Lexeme> lexemes = lex(source);
  if (!parse(whole(source), false, diagnostics, {.lexemes = &lexemes})) return std::nullopt;
  return lexemes;
}

std::vector<BrokenPart> find_broken_parts(const SourceFile& source, Diagnostics& diagnostics) {
  std::vector<BrokenPart> parts;
  parse(whole(source), false, diagnostics, {.broken_parts = &parts});
  return parts;
}

}  // namespace tile
