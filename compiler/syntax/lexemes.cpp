#include "compiler/syntax/lexemes.h"

#include <algorithm>

#include "compiler/syntax/tokens.h"

namespace tile {
namespace {

using syntax::Grammar;
using Kind = Lexeme::Kind;
using Role = Lexeme::Role;

Kind kind_of(size_t type) {
  if (type == Grammar::Identifier || (type >= Grammar::Import && type <= Grammar::Grad))
    return Kind::Name;
  if (type >= Grammar::Fn && type <= Grammar::Underscore) return Kind::Keyword;
  return type >= Grammar::Integer && type <= Grammar::String ? Kind::Literal : Kind::Mark;
}

// The lexer skips only spaces and whole comments.
void add_comments(Span skipped, std::vector<Lexeme>& lexemes) {
  const std::string_view text = skipped.text();
  for (size_t begin = text.find('/'); begin != std::string_view::npos;) {
    const size_t end = text[begin + 1] == '*' ? text.find("*/", begin + 2) + 2
                                              : std::min(text.find('\n', begin), text.size());
    const size_t last = text.find_last_not_of(" \t", end - 1);
    lexemes.push_back({{skipped.file, static_cast<uint32_t>(skipped.begin + begin),
                        static_cast<uint32_t>(skipped.begin + last + 1)},
                       Kind::Comment});
    begin = text.find('/', end);
  }
}

size_t rule_of(const antlr4::tree::ParseTree* tree) {
  return tree ? static_cast<const antlr4::RuleContext*>(tree)->getRuleIndex() : SIZE_MAX;
}

Role role_of(const antlr4::Token* token, const antlr4::ParserRuleContext* parent) {
  const size_t type = token->getType();
  const size_t rule = parent->getRuleIndex();
  if (rule >= Grammar::RuleDisjunction && rule <= Grammar::RuleProduct) return Role::Infix;
  switch (rule) {
    case Grammar::RuleUnary:
      return Role::Prefix;
    case Grammar::RuleArguments:
    case Grammar::RuleSubscripts:
    case Grammar::RuleShape:
    case Grammar::RuleFunction:
      return syntax::bracket_step(type) > 0 ? Role::Postfix : Role::None;
    case Grammar::RuleGenerics:
    case Grammar::RuleType:
      if (type == Grammar::Less) return Role::OpensAngle;
      return type == Grammar::Greater ? Role::ClosesAngle : Role::None;
    case Grammar::RuleLambda:
      if (type != Grammar::Pipe) return Role::None;
      return token == parent->getStart() ? Role::OpensLambda : Role::ClosesLambda;
    case Grammar::RuleBlock:
      return type == Grammar::LeftBrace && rule_of(parent->parent) == Grammar::RuleLambda
                 ? Role::LambdaBody
                 : Role::None;
    case Grammar::RuleSubscript:
    case Grammar::RuleStride:
      return type == Grammar::Colon ? Role::Slice : Role::None;
    default:
      return Role::None;
  }
}

bool is_statement(const antlr4::ParserRuleContext* tree) {
  return rule_of(tree) == Grammar::RuleStatement || rule_of(tree->parent) == Grammar::RuleFile ||
         (rule_of(tree) == Grammar::RuleParameter &&
          rule_of(tree->parent->parent) == Grammar::RuleStructure);
}

}  // namespace

std::string syntax::as_ascii(std::string_view text) {
  std::string ascii(text);
  for (char& byte : ascii) {
    if (byte & 0x80) byte = '\x7F';
  }
  return ascii;
}

antlr4::Token* syntax::BoundedLexer::emit() {
  constexpr int kMostUnclosed = 50;
  const bool is_unclosed =
      getType() == Grammar::OpenComment || (getType() == Grammar::Unknown && getText() == "\"");
  if (is_unclosed && ++unclosed_ > kMostUnclosed) {
    setType(Grammar::OpenComment);
    getInputStream()->seek(getInputStream()->size());
  }
  return TileLexer::emit();
}

void syntax::assign_roles(const antlr4::ParserRuleContext* tree, std::vector<Lexeme>& lexemes) {
  const auto lexeme_of = [&](const antlr4::Token* token) -> Lexeme& {
    return *std::ranges::lower_bound(lexemes, token->getStartIndex(), {},
                                     [](const Lexeme& lexeme) { return lexeme.span.begin; });
  };
  if (is_statement(tree)) lexeme_of(tree->getStart()).starts_statement = true;
  for (antlr4::tree::ParseTree* child : tree->children) {
    if (!antlr4::tree::TerminalNode::is(child)) {
      assign_roles(static_cast<antlr4::ParserRuleContext*>(child), lexemes);
      continue;
    }
    const antlr4::Token* token = static_cast<antlr4::tree::TerminalNode*>(child)->getSymbol();
    if (token->getType() != antlr4::Token::EOF) lexeme_of(token).role = role_of(token, tree);
  }
}

std::vector<Lexeme> lex(const SourceFile& source) {
  const std::string ascii = syntax::as_ascii(source.text);
  antlr4::ANTLRInputStream input(ascii.data(), ascii.size());
  syntax::BoundedLexer lexer(&input);
  std::vector<Lexeme> lexemes;
  for (uint32_t done = 0;;) {
    const std::unique_ptr<antlr4::Token> token = lexer.nextToken();
    const Span span = syntax::span_of(syntax::whole(source), token.get());
    add_comments({&source, done, span.begin}, lexemes);
    if (token->getType() == antlr4::Token::EOF) return lexemes;
    lexemes.push_back({span, kind_of(token->getType())});
    done = span.end;
  }
}

std::vector<Lexeme> lex_without_comments(const SourceFile& source) {
  std::vector<Lexeme> lexemes = lex(source);
  std::erase_if(lexemes, [](const Lexeme& lexeme) { return lexeme.kind == Kind::Comment; });
  return lexemes;
}

}  // namespace tile
