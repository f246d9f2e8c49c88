#include "compiler/syntax/build_ast.h"

#include <fmt/format.h>

#include <set>

#include "compiler/syntax/literals.h"
#include "compiler/syntax/parse.h"

namespace tile::syntax {
namespace {

using antlr4::ParserRuleContext;
using antlr4::tree::ParseTree;
using antlr4::tree::TerminalNode;
using ast::ExprPtr;

ExprPtr make(Span span, ast::Expr::Node node) {
  return std::make_unique<ast::Expr>(ast::Expr{span, std::move(node)});
}

void check_count(size_t count, std::string_view what, Span span) {
  if (count <= kMaxArguments) return;
  throw CompileError(
      "list-too-long", span,
      fmt::format("this has {} {}, but the limit is {}", count, what, kMaxArguments));
}

// Adds the pattern's names, which must be new.
void add_names(const ast::Pattern& pattern, std::set<std::string_view>& names) {
  for (const ast::Pattern& member : pattern.members) add_names(member, names);
  if (pattern.kind == ast::Pattern::Kind::name && !names.insert(pattern.name()).second) {
    throw CompileError("duplicate-name", pattern.span,
                       fmt::format("`{}` is declared twice", pattern.name()));
  }
}

ast::Generic::Constraint constraint_named(Span name) {
  using enum ast::Generic::Constraint;
  if (!name) return none;
  if (name.text() == "float") return floats;
  if (name.text() == "integer") return integers;
  throw CompileError("bad-constraint", name, fmt::format("unknown constraint `{}`", name.text()))
      .note(
          "a type may be constrained to `float` or `integer`; a size or another value is "
          "declared by its name alone, as in `<T: float, N>`");
}

class AstBuilder {
 public:
  explicit AstBuilder(Span part) : part_(part) {}

  ast::File file(ParserRuleContext* tree) {
    ast::File result;
    for (ParseTree* child : tree->children) {
      if (auto* node = dynamic_cast<Grammar::ImportDeclarationContext*>(child)) {
        result.imports.push_back(import_declaration(node));
      } else if (auto* node = dynamic_cast<Grammar::ConstantContext*>(child)) {
        result.constants.push_back(
            {name(node->name()), optional_type(node->type()), expression(node->expression())});
      } else if (auto* node = dynamic_cast<Grammar::StructureContext*>(child)) {
        result.functions.push_back(structure(node));
      } else if (auto* node = dynamic_cast<Grammar::FunctionContext*>(child)) {
        result.functions.push_back(function(node));
      } else if (auto* node = dynamic_cast<Grammar::StatementContext*>(child)) {
        add_to_entry(node, result);
      }
    }
    return result;
  }

 private:
  // A chain is flat in the parse tree and deep in the AST, which later stages walk by recursion.
  class Chain {
   public:
    Chain(AstBuilder& builder, size_t links, Span span) : depth_(builder.depth_), links_(links) {
      if (depth_ + links > kMaxChain) {
        throw CompileError("chain-too-long", span,
                           fmt::format("this chains more than {} operations", kMaxChain))
            .note("split it into several statements, or use a loop");
      }
      depth_ += links;
    }
    ~Chain() { depth_ -= links_; }

   private:
    size_t& depth_;
    size_t links_;
  };

  Span span(const antlr4::Token* token) const { return span_of(part_, token); }
  Span span(TerminalNode* node) const { return span(node->getSymbol()); }
  Span span(ParserRuleContext* node) const { return join(span(node->start), span(node->stop)); }

  template <typename Node>
  ast::Name name(Node* node) const {
    return {span(node).text(), span(node)};
  }

  template <typename Node, typename Result, typename Parameter>
  std::vector<Result> each(const std::vector<Node*>& nodes,
                           Result (AstBuilder::*build)(Parameter*)) {
    std::vector<Result> results;
    results.reserve(nodes.size());
    for (Node* node : nodes) results.push_back((this->*build)(node));
    return results;
  }

  ast::Import import_declaration(Grammar::ImportDeclarationContext* node) {
    if (node->name()) return {span(node->name()), std::string(name(node->name()).text), true};
    return {span(node->String()), string_value(span(node->String())), false};
  }

  void add_to_entry(Grammar::StatementContext* node, ast::File& entry) {
    auto* simple = node->simpleStatement();
    if (simple && !simple->op && !simple->Semicolon()) {
      entry.result = expression(simple->expression(0));
    } else {
      entry.statements.push_back(statement(node));
    }
  }

  ast::Function structure(Grammar::StructureContext* node) {
    ast::Function result{.span = span(node), .name = name(node->name()), .is_struct = true};
    if (node->generics()) result.generics = each(node->generics()->generic(), &AstBuilder::generic);
    result.parameters = each(node->parameters()->parameter(), &AstBuilder::parameter);
    check_count(result.generics.size() + result.parameters.size(), "fields", result.name.span);
    return result;
  }

  ast::Function function(Grammar::FunctionContext* node) {
    using Kind = ast::Function::Kind;
    ast::Function result;
    result.kind = node->Fn() ? Kind::fn : node->Kernel() ? Kind::kernel : Kind::pipeline;
    result.span = span(node);
    result.name = node->op ? name(node->op) : name(node->name());
    if (node->generics()) result.generics = each(node->generics()->generic(), &AstBuilder::generic);
    if (node->parameters())
      result.parameters = each(node->parameters()->parameter(), &AstBuilder::parameter);
    check_count(result.generics.size() + result.parameters.size(), "parameters", result.name.span);
    result.result = optional_type(node->type());
    result.clauses = each(node->clause(), &AstBuilder::clause);
    result.body = block(node->block());
    return result;
  }

  ast::Generic generic(Grammar::GenericContext* node) {
    const Span constraint = node->constraint ? span(node->constraint) : Span{};
    return {name(node->name()), constraint_named(constraint), constraint,
            expression(node->shift())};
  }

  ast::Parameter parameter(Grammar::ParameterContext* node) {
    using Access = ast::Parameter::Access;
    return {span(node),
            {ast::Pattern::Kind::name, span(node->name()), {}},
            node->Out()   ? Access::out
            : node->Mut() ? Access::mut
                          : Access::read,
            optional_type(node->type()),
            expression(node->expression())};
  }

  ast::Clause clause(Grammar::ClauseContext* node) {
    if (!node->Grad()) return {span(node), name(node->Identifier()), arguments(node->arguments())};
    ast::Clause result{span(node), name(node->Grad()), {}};
    result.arguments.push_back({{}, make(span(node->name()), name(node->name()))});
    return result;
  }

  std::optional<ast::Type> optional_type(Grammar::TypeContext* node) {
    return node ? std::optional(type(node)) : std::nullopt;
  }

  ast::Type type(Grammar::TypeContext* node) {
    ast::Type result;
    result.span = span(node);
    if (!node->name()) {
      result.kind = ast::Type::Kind::tuple;
      result.members = each(node->type(), &AstBuilder::type);
      if (result.members.size() == 1 && node->Comma().empty()) return std::move(result.members[0]);
    } else if (node->Less()) {
      result.kind = ast::Type::Kind::container;
      result.container = name(node->name());
      result.more_arguments = each(node->sum(), &AstBuilder::expression);
      result.element = std::move(result.more_arguments.front());
      result.more_arguments.erase(result.more_arguments.begin());
      if (node->shape()) result.shape = each(node->shape()->expression(), &AstBuilder::expression);
      result.has_leading_axes = node->shape() && node->shape()->Ellipsis();
      result.layout = expression(node->layout);
    } else {
      result.element = make(span(node->name()), name(node->name()));
      if (node->arguments())
        result.element =
            make(span(node), ast::Call{std::move(result.element), arguments(node->arguments())});
    }
    return result;
  }

  ast::Pattern pattern(Grammar::PatternContext* node) {
    using Kind = ast::Pattern::Kind;
    if (!node->LeftParen()) return {node->name() ? Kind::name : Kind::wildcard, span(node), {}};
    std::vector<ast::Pattern> members = each(node->pattern(), &AstBuilder::pattern);
    if (members.size() == 1 && node->Comma().empty()) return std::move(members[0]);
    return {Kind::tuple, span(node), std::move(members)};
  }

  ast::Pattern declaration(Grammar::PatternContext* node, std::set<std::string_view>& names) {
    ast::Pattern result = pattern(node);
    add_names(result, names);
    return result;
  }

  ast::Block block(Grammar::BlockContext* node) {
    if (!node) return {};
    return {span(node), each(node->statement(), &AstBuilder::statement)};
  }

  ast::Stmt statement(Grammar::StatementContext* node) {
    return {span(node), statement_node(node)};
  }

  ast::Stmt::Node statement_node(Grammar::StatementContext* node) {
    if (auto* child = node->binding()) return binding(child);
    if (auto* child = node->simpleStatement()) return simple_statement(child);
    if (auto* child = node->conditional()) return conditional(child);
    if (auto* child = node->forLoop()) return for_loop(child);
    if (auto* child = node->whileLoop())
      return ast::While{expression(child->expression()), block(child->block())};
    if (auto* child = node->launch())
      return ast::Launch{name(child->name()), arguments(child->arguments())};
    if (auto* child = node->block()) return block(child);
    if (node->jump()->Break()) return ast::Break{};
    if (node->jump()->Continue()) return ast::Continue{};
    return ast::Return{expression(node->jump()->expression())};
  }

  ast::Binding binding(Grammar::BindingContext* node) {
    using Kind = ast::Binding::Kind;
    std::set<std::string_view> names;
    return {node->Let()   ? Kind::let
            : node->Var() ? Kind::var
                          : Kind::constant,
            declaration(node->pattern(), names), optional_type(node->type()),
            expression(node->expression())};
  }

  ast::Stmt::Node simple_statement(Grammar::SimpleStatementContext* node) {
    ExprPtr first = expression(node->expression(0));
    if (!node->op) return ast::Evaluate{std::move(first)};
    std::string_view op = span(node->op).text();
    op.remove_suffix(1);
    return ast::Assign{std::move(first), ast::binary_operator(op), expression(node->expression(1))};
  }

  ast::If conditional(Grammar::ConditionalContext* node) {
    const auto conditions = node->expression();
    const auto blocks = node->block();
    const Chain chain(*this, conditions.size(), span(node->start));
    ast::Block otherwise = block(node->otherwise);
    for (size_t i = conditions.size() - 1;; --i) {
      ast::If branch{expression(conditions[i]), block(blocks[i]), std::move(otherwise)};
      if (i == 0) return branch;
      otherwise = {join(span(conditions[i]), span(node)), {}};
      otherwise.statements.push_back({otherwise.span, std::move(branch)});
    }
  }

  ast::For for_loop(Grammar::ForLoopContext* node) {
    using Kind = ast::Pattern::Kind;
    ast::Pattern index{node->name() ? Kind::name : Kind::wildcard,
                       node->name() ? span(node->name()) : span(node->Underscore()),
                       {}};
    return {node->Const() != nullptr,        std::move(index),
            expression(node->expression(0)), expression(node->expression(1)),
            expression(node->expression(2)), block(node->block())};
  }

  // Any rule from `expression` down to `unary`, or null.
  ExprPtr expression(ParserRuleContext* node) {
    if (!node) return nullptr;
    while (node->children.size() == 1 && node->getRuleIndex() != Grammar::RuleUnary)
      node = rule(node->children[0]);
    switch (node->getRuleIndex()) {
      case Grammar::RuleLambda:
        return lambda(static_cast<Grammar::LambdaContext*>(node));
      case Grammar::RuleUnary:
        return unary(static_cast<Grammar::UnaryContext*>(node));
      default:
        return binary(node);
    }
  }

  static ParserRuleContext* rule(ParseTree* node) { return dynamic_cast<ParserRuleContext*>(node); }
  static TerminalNode* terminal(ParseTree* node) { return dynamic_cast<TerminalNode*>(node); }

  // The children are operand, operator, operand, and so on.
  ExprPtr binary(ParserRuleContext* node) {
    const Chain chain(*this, node->children.size() / 2, span(node->start));
    ExprPtr left = expression(rule(node->children[0]));
    for (size_t i = 1; i < node->children.size(); i += 2) {
      const Span op = span(terminal(node->children[i]));
      ParserRuleContext* right = rule(node->children[i + 1]);
      left = make(join(span(node), span(right)), ast::Binary{*ast::binary_operator(op.text()),
                                                             std::move(left), expression(right)});
    }
    return left;
  }

  // The children are prefix operators, a primary, then calls, subscripts and fields.
  ExprPtr unary(Grammar::UnaryContext* node) {
    const auto& children = node->children;
    const Chain chain(*this, children.size() - 1, span(node->start));
    const size_t base = std::ranges::find(children, node->primary()) - children.begin();
    ExprPtr result = primary(node->primary());
    for (size_t i = base + 1; i < children.size(); ++i) {
      const Span whole = join(span(node->primary()), span(rule(children[i])));
      if (auto* call = dynamic_cast<Grammar::ArgumentsContext*>(children[i])) {
        result = make(whole, ast::Call{std::move(result), arguments(call)});
      } else if (auto* field = dynamic_cast<Grammar::FieldContext*>(children[i])) {
        if (result->as<ast::IntegerLiteral>()) {
          throw CompileError("float-needs-digits", span(field->start),
                             "a float's point needs digits on both sides")
              .note("write 1.0 or 0.5");
        }
        result = make(whole, ast::Field{std::move(result), name(field->name())});
      } else {
        auto* index = dynamic_cast<Grammar::SubscriptsContext*>(children[i]);
        result = make(
            whole, ast::Index{std::move(result), each(index->subscript(), &AstBuilder::subscript)});
      }
    }
    for (size_t i = base; i-- > 0;) {
      const Span sign = span(terminal(children[i]));
      const ast::Operator op = sign.text() == "-"   ? ast::Operator::negate
                               : sign.text() == "!" ? ast::Operator::logical_not
                                                    : ast::Operator::bit_not;
      result = make(join(sign, span(node)), ast::Unary{op, std::move(result)});
    }
    return result;
  }

  ExprPtr primary(Grammar::PrimaryContext* node) {
    const Span whole = span(node);
    switch (node->start->getType()) {
      case Grammar::Integer:
        return make(whole, ast::IntegerLiteral{integer_value(whole)});
      case Grammar::Float:
        return make(whole, ast::FloatLiteral{float_value(whole)});
      case Grammar::String:
        return make(whole, ast::StringLiteral{string_value(whole)});
      case Grammar::True:
        return make(whole, ast::BoolLiteral{true});
      case Grammar::False:
        return make(whole, ast::BoolLiteral{false});
      case Grammar::Underscore:
        return make(whole, ast::Wildcard{});
      case Grammar::LeftParen:
      case Grammar::LeftBracket:
        return bracketed(node);
      default:
        return make(whole, name(node));
    }
  }

  ExprPtr bracketed(Grammar::PrimaryContext* node) {
    std::vector<ExprPtr> parts = each(node->expression(), &AstBuilder::expression);
    if (node->Semicolon())
      return make(span(node), ast::Repeat{std::move(parts[0]), std::move(parts[1])});
    if (node->LeftBracket()) return make(span(node), ast::Array{std::move(parts)});
    if (node->Comma().empty()) return std::move(parts[0]);
    return make(span(node), ast::Tuple{std::move(parts)});
  }

  ExprPtr lambda(Grammar::LambdaContext* node) {
    auto function = std::make_unique<ast::Function>();
    function->kind = ast::Function::Kind::lambda;
    function->span = span(node);
    function->name = {"lambda", span(node)};
    check_count(node->lambdaParameter().size(), "parameters", span(node));
    std::set<std::string_view> names;
    for (auto* parameter : node->lambdaParameter()) {
      function->parameters.push_back({span(parameter), declaration(parameter->pattern(), names),
                                      ast::Parameter::Access::read,
                                      optional_type(parameter->type()), nullptr});
    }
    function->body = block(node->block());
    if (auto* value = node->expression()) {
      function->body.span = span(value);
      function->body.statements.push_back({span(value), ast::Return{expression(value)}});
    }
    return make(span(node), ast::Lambda{std::move(function)});
  }

  std::vector<ast::Argument> arguments(Grammar::ArgumentsContext* node) {
    check_count(node->argument().size(), "arguments", span(node));
    return each(node->argument(), &AstBuilder::argument);
  }

  ast::Argument argument(Grammar::ArgumentContext* node) {
    return {node->name() ? name(node->name()) : ast::Name{}, expression(node->expression())};
  }

  ast::Subscript subscript(Grammar::SubscriptContext* node) {
    using Kind = ast::Subscript::Kind;
    const Kind kind = node->New()         ? Kind::new_axis
                      : node->PlusColon() ? Kind::window
                      : node->Colon()     ? Kind::range
                                          : Kind::single;
    return {kind, span(node), expression(node->first), expression(node->second),
            node->stride() ? expression(node->stride()->expression()) : nullptr};
  }

  Span part_;
  size_t depth_ = 0;
};

}  // namespace

ast::File build_ast(Span part, ParserRuleContext* tree) { return AstBuilder(part).file(tree); }

}  // namespace tile::syntax
