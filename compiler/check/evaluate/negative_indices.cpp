#include "compiler/check/evaluate/negative_indices.h"

#include "compiler/ir/query.h"
#include "compiler/syntax/walk.h"

namespace tile::check {
namespace {

using Kind = ast::Subscript::Kind;

bool changes(const Scope& scope, const ast::Expr& expr) {
  bool found = false;
  ast::walk(expr, [&](const ast::Expr& part) {
    const auto* name = part.as<ast::Name>();
    const Scope::Name* local = name ? scope.find(name->text) : nullptr;
    found |= local && (local->kind == Scope::Kind::Index || local->kind == Scope::Kind::Var);
  });
  return found;
}

// Through the `let` that may have settled it.
bool is_written_negative(const Number& number) {
  if (number.literal()) return number.literal()->written_negative;
  return number.recipe() && !number.recipe()->op &&
         is_written_negative(number.recipe()->operands[0]);
}

// `-1`, `-K`, or a name for `-1`. A slice would clamp `-n` to 0, so there a run-time one counts
// too.
bool counts_from_end(const Scope& scope, const ast::Expr& expr, const Number& number, Kind kind) {
  if (number.is_tile() || !is_signed(number.type()) || number.known_integer() >= 0) return false;
  if (expr.as<ast::Name>()) return is_written_negative(number);
  const auto* unary = expr.as<ast::Unary>();
  if (!unary || unary->op != ast::Operator::negate) return false;
  return kind == Kind::range || (number.is_known() && !changes(scope, expr));
}

// The size's name, or else an expression.
std::string extent_text(const Emitter& out, const Operand& base, size_t axis) {
  const auto* view = base.as<View>();
  const Numbers shape = view ? view->extents() : Numbers();
  if (axis < shape.size() && !shape[axis].is_known() &&
      ir::is_defined_by(shape[axis].run_time(), ir::OpKind::Size))
    return out.kernel.sizes[shape[axis].run_time()->definition->get<int>()];
  return fmt::format("shape({})[{}]", base.span.text(), axis);
}

CompileError negative_index(const ast::Expr& index, const Number& number, Kind kind,
                            const std::string& extent) {
  const bool is_name = index.as<ast::Name>() != nullptr;
  const std::string_view text = index.span.text();
  CompileError failure = error("negative-index", index.span,
                               "a negative {} does not count from the end, as it does in NumPy",
                               kind == Kind::range ? "bound" : "index");
  failure.note(
      fmt::format("write `{} {} {}`", extent, is_name ? '+' : '-', text.substr(is_name ? 0 : 1)));
  if (number.is_known()) return failure;
  return failure.note(
      fmt::format("if a bound that stops at 0 is meant, write `maximum({}, 0)`", text));
}

}  // namespace

void check_negative_indices(const Emitter& out, const Scope& scope, const ast::Index& node,
                            const Operand& base, const Subscripts& subscripts) {
  size_t axis = 0;
  for (size_t i = 0; i < subscripts.size(); ++i) {
    const Kind kind = subscripts[i].kind;
    const auto check = [&](const ast::ExprPtr& index, const Operand& operand) {
      const auto* number = operand.as<Number>();
      if (number && kind != Kind::window && counts_from_end(scope, *index, *number, kind))
        throw negative_index(*index, *number, kind, extent_text(out, base, axis));
    };
    check(node.subscripts[i].first, subscripts[i].first);
    check(node.subscripts[i].second, subscripts[i].second);
    if (kind != Kind::new_axis) ++axis;
  }
}

}  // namespace tile::check
