#include "compiler/syntax/walk.h"

namespace tile::ast {
namespace {

class Walker {
 public:
  explicit Walker(ExprVisitor visit) : visit_(std::move(visit)) {}

  // Whether the code that has been entered declares it, in a scope that is still open.
  bool declares(std::string_view name) const { return declared_.contains(name); }

  void operator()(const Expr& expr) {
    visit_(expr);
    std::visit(*this, expr.node);
  }
  void operator()(const Function& node) {
    all(node.parameters, node.result);
    in_scope([&] {
      for (const Parameter& parameter : node.parameters) declare(parameter.pattern);
      all(node.body);
    });
  }

  void operator()(const IntegerLiteral&) {}
  void operator()(const FloatLiteral&) {}
  void operator()(const BoolLiteral&) {}
  void operator()(const StringLiteral&) {}
  void operator()(const Name&) {}
  void operator()(const Wildcard&) {}
  void operator()(const Unary& node) { all(node.operand); }
  void operator()(const Binary& node) { all(node.left, node.right); }
  void operator()(const Call& node) { all(node.callee, node.arguments); }
  void operator()(const Index& node) { all(node.base, node.subscripts); }
  void operator()(const Field& node) { all(node.base); }
  void operator()(const Tuple& node) { all(node.members); }
  void operator()(const Array& node) { all(node.elements); }
  void operator()(const Repeat& node) { all(node.element, node.count); }
  void operator()(const Lambda& node) { all(node.function); }

  void operator()(const Stmt& node) { std::visit(*this, node.node); }
  void operator()(const Binding& node) {
    all(node.type, node.value);
    declare(node.pattern);
  }
  void operator()(const Assign& node) { all(node.target, node.value); }
  void operator()(const Evaluate& node) { all(node.value); }
  void operator()(const If& node) { all(node.condition, node.then, node.otherwise); }
  void operator()(const For& node) {
    all(node.start, node.stop, node.step);
    in_scope([&] {
      declare(node.index);
      all(node.body);
    });
  }
  void operator()(const While& node) { all(node.condition, node.body); }
  void operator()(const Break&) {}
  void operator()(const Continue&) {}
  void operator()(const Return& node) { all(node.value); }
  void operator()(const Launch& node) { all(node.arguments); }
  void operator()(const Block& node) {
    in_scope([&] { all(node.statements); });
  }

 private:
  void declare(const Pattern& pattern) {
    if (pattern.kind == Pattern::Kind::name) in_order_.push_back(declared_.insert(pattern.name()));
    for (const Pattern& member : pattern.members) declare(member);
  }
  void in_scope(const std::function<void()>& walk_inside) {
    const size_t outside = in_order_.size();
    walk_inside();
    for (; in_order_.size() > outside; in_order_.pop_back()) declared_.erase(in_order_.back());
  }

  void operator()(const Argument& node) { all(node.value); }
  void operator()(const Subscript& node) { all(node.first, node.second, node.step); }
  void operator()(const Parameter& node) { all(node.type, node.default_value); }
  void operator()(const Type& node) {
    all(node.element, node.shape, node.layout, node.members, node.more_arguments);
  }

  template <typename T>
  void operator()(const std::unique_ptr<T>& node) {
    if (node) (*this)(*node);
  }
  template <typename T>
  void operator()(const std::optional<T>& node) {
    if (node) (*this)(*node);
  }
  template <typename T>
  void operator()(const std::vector<T>& nodes) {
    for (const T& node : nodes) (*this)(node);
  }
  template <typename... Parts>
  void all(const Parts&... parts) {
    ((*this)(parts), ...);
  }

  ExprVisitor visit_;
  std::multiset<std::string_view> declared_;
  std::vector<std::multiset<std::string_view>::iterator> in_order_;
};

}  // namespace

void walk(const Expr& expr, const ExprVisitor& visit) { Walker{visit}(expr); }

void walk(const Stmt& statement, const ExprVisitor& visit) { Walker{visit}(statement); }
void walk(const Function& function, const ExprVisitor& visit) { Walker{visit}(function); }

const Expr* base_of(const Expr& expr) {
  if (const auto* index = expr.as<Index>()) return index->base.get();
  return expr.as<Field>() ? expr.as<Field>()->base.get() : nullptr;
}

std::set<std::string_view> free_names(const Function& function) {
  std::set<std::string_view> found;
  Walker walker([&](const Expr& expr) {
    const auto* name = expr.as<Name>();
    if (name && !walker.declares(name->text)) found.insert(name->text);
  });
  walker(function);
  return found;
}

void walk_statements(const Stmt& statement, const std::function<void(const Stmt&)>& visit) {
  visit(statement);
  const auto enter = [&](const Block& block) {
    for (const Stmt& inner : block.statements) walk_statements(inner, visit);
  };
  if (const auto* node = statement.as<Block>()) enter(*node);
  if (const auto* node = statement.as<For>()) enter(node->body);
  if (const auto* node = statement.as<While>()) enter(node->body);
  if (const auto* node = statement.as<If>()) {
    enter(node->then);
    enter(node->otherwise);
  }
}

}  // namespace tile::ast
