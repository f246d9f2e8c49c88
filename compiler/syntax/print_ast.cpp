#include "compiler/syntax/print_ast.h"

#include <fmt/format.h>

namespace tile {
namespace {

using namespace ast;

std::string show(const ExprPtr& expr);
std::string show(const Stmt& statement);
std::string show(const Type& type);
std::string show(const Pattern& pattern);
std::string show(const Argument& argument);
std::string show(const Subscript& subscript);
std::string show(const Generic& generic);
std::string show(const Parameter& parameter);
std::string show(const Clause& clause);
std::string show(const Function& function);

// Each item after a space.
template <typename T>
std::string spaced(const std::vector<T>& items) {
  std::string text;
  for (const T& item : items) text += " " + show(item);
  return text;
}

template <typename T>
std::string list(std::string_view head, const std::vector<T>& items) {
  return fmt::format("({}{})", head, spaced(items));
}

// On a line of its own, one level further in.
std::string indented(std::string_view text) {
  std::string result = "\n  ";
  for (const char c : text) result += c == '\n' ? "\n  " : std::string(1, c);
  return result;
}

std::string lines(const Block& block) {
  std::string text;
  for (const Stmt& statement : block.statements) text += indented(show(statement));
  return text;
}

std::string labelled(std::string_view label, const ExprPtr& expr) {
  return expr ? fmt::format(" ({} {})", label, show(expr)) : "";
}
std::string labelled(std::string_view label, const std::optional<Type>& type) {
  return type ? fmt::format(" ({} {})", label, show(*type)) : "";
}

struct ShowExpr {
  Span span;

  template <typename Leaf>
  std::string operator()(const Leaf&) const {
    return std::string(span.text());
  }
  std::string operator()(const Unary& e) const {
    return fmt::format("({} {})", spelling(e.op), show(e.operand));
  }
  std::string operator()(const Binary& e) const {
    return fmt::format("({} {} {})", spelling(e.op), show(e.left), show(e.right));
  }
  std::string operator()(const Call& e) const {
    return list("call " + show(e.callee), e.arguments);
  }
  std::string operator()(const Index& e) const {
    return list("index " + show(e.base), e.subscripts);
  }
  std::string operator()(const Field& e) const {
    return fmt::format("(field {} {})", show(e.base), e.name.text);
  }
  std::string operator()(const Tuple& e) const { return list("tuple", e.members); }
  std::string operator()(const Array& e) const { return list("array", e.elements); }
  std::string operator()(const Repeat& e) const {
    return fmt::format("(repeat {} {})", show(e.element), show(e.count));
  }
  std::string operator()(const Lambda& e) const { return show(*e.function); }
};

struct ShowStmt {
  std::string operator()(const Binding& s) const {
    constexpr std::string_view keywords[] = {"let", "var", "const"};
    return fmt::format("({} {}{} {})", keywords[static_cast<int>(s.kind)], show(s.pattern),
                       labelled("type", s.type), show(s.value));
  }
  std::string operator()(const Assign& s) const {
    return fmt::format("({}= {} {})", s.op ? spelling(*s.op) : "", show(s.target), show(s.value));
  }
  std::string operator()(const Evaluate& s) const { return show(s.value); }
  std::string operator()(const If& s) const {
    return fmt::format("(if {}{}{})", show(s.condition), indented("(then" + lines(s.then) + ")"),
                       s.otherwise.span ? indented("(else" + lines(s.otherwise) + ")") : "");
  }
  std::string operator()(const For& s) const {
    return fmt::format("({} {} {} {}{}{})", s.unrolled ? "const-for" : "for", show(s.index),
                       show(s.start), show(s.stop), labelled("step", s.step), lines(s.body));
  }
  std::string operator()(const While& s) const {
    return fmt::format("(while {}{})", show(s.condition), lines(s.body));
  }
  std::string operator()(const Break&) const { return "(break)"; }
  std::string operator()(const Continue&) const { return "(continue)"; }
  std::string operator()(const Return& s) const {
    return s.value ? fmt::format("(return {})", show(s.value)) : "(return)";
  }
  std::string operator()(const Launch& s) const {
    return list(fmt::format("launch {}", s.callee.text), s.arguments);
  }
  std::string operator()(const Block& s) const { return fmt::format("(block{})", lines(s)); }
};

std::string show(const ExprPtr& expr) {
  return expr ? std::visit(ShowExpr{expr->span}, expr->node) : "_";
}

std::string show(const Stmt& statement) { return std::visit(ShowStmt{}, statement.node); }

std::string show(const Type& type) {
  if (type.kind == Type::Kind::named) return show(type.element);
  if (type.kind == Type::Kind::tuple) return list("tuple", type.members);
  return fmt::format(
      "({} {}{}{})", type.container.text, show(type.element) + spaced(type.more_arguments),
      type.shape ? " " + list(type.has_leading_axes ? "shape ..." : "shape", *type.shape) : "",
      labelled("in", type.layout));
}

std::string show(const Pattern& pattern) {
  return pattern.kind == Pattern::Kind::tuple ? list("tuple", pattern.members)
                                              : std::string(pattern.name());
}

std::string show(const Argument& argument) {
  return argument.name.span ? fmt::format("(named {} {})", argument.name.text, show(argument.value))
                            : show(argument.value);
}

std::string show(const Subscript& subscript) {
  if (subscript.kind == Subscript::Kind::new_axis) return "new";
  if (subscript.kind == Subscript::Kind::single) return show(subscript.first);
  return fmt::format("({} {} {})",
                     subscript.kind == Subscript::Kind::range ? ":" : "+:", show(subscript.first),
                     show(subscript.second) + labelled("step", subscript.step));
}

std::string show(const Generic& generic) {
  const Span constraint = generic.constraint_span;
  return fmt::format("(generic {}{}{})", generic.name.text,
                     constraint ? fmt::format(" (constraint {})", constraint.text()) : "",
                     labelled("default", generic.default_value));
}

std::string show(const Parameter& parameter) {
  constexpr std::string_view accesses[] = {"", " out", " mut"};
  return fmt::format("(parameter {}{}{}{})", show(parameter.pattern),
                     accesses[static_cast<int>(parameter.access)], labelled("type", parameter.type),
                     labelled("default", parameter.default_value));
}

std::string show(const Clause& clause) { return list(clause.name.text, clause.arguments); }

std::string show(const Function& function) {
  if (function.kind == Function::Kind::lambda)
    return fmt::format("(lambda{}{})", spaced(function.parameters), lines(function.body));
  if (function.is_struct)
    return fmt::format("(struct {}{}{})", function.name.text, spaced(function.generics),
                       spaced(function.parameters));
  constexpr std::string_view keywords[] = {"fn", "lambda", "kernel", "pipeline"};
  std::string text = fmt::format("({} {}{}", keywords[static_cast<int>(function.kind)],
                                 function.name.text, spaced(function.generics));
  for (const Parameter& parameter : function.parameters) text += indented(show(parameter));
  if (function.result) text += indented(fmt::format("(result {})", show(*function.result)));
  for (const Clause& clause : function.clauses) text += indented(show(clause));
  return text + indented("(body" + lines(function.body) + ")") + ")";
}

}  // namespace

std::string print_ast(const File& file) {
  std::string text;
  for (const Import& import : file.imports)
    text += fmt::format("(import {})\n", import.span.text());
  for (const Constant& constant : file.constants) {
    text += fmt::format("(const {}{} {})\n", constant.name.text, labelled("type", constant.type),
                        show(constant.value));
  }
  for (const Function& function : file.functions) text += show(function) + "\n";
  for (const Stmt& statement : file.statements) text += show(statement) + "\n";
  if (file.result) text += fmt::format("(result {})\n", show(file.result));
  return text;
}

}  // namespace tile
