#include <algorithm>
#include <array>

#include "compiler/check/evaluate/evaluator.h"
#include "compiler/check/evaluate/negative_indices.h"
#include "compiler/check/limits.h"
#include "compiler/check/observer.h"
#include "compiler/check/values/arithmetic.h"
#include "compiler/check/values/arrays.h"
#include "compiler/check/values/conversions.h"
#include "compiler/check/values/expect.h"
#include "compiler/check/values/fields.h"
#include "compiler/check/values/structure.h"
#include "compiler/check/values/tiles.h"
#include "compiler/check/values/views.h"

namespace tile::check {
namespace {

using ast::Operator;

ScalarOp scalar_op(Operator op) {
  using enum ScalarOp;
  // In the order of ast::Operator.
  constexpr std::array kOps = {Or,  And, Eq,  Ne,  Lt,  Le,  Gt,  Ge,  Or,  Xor, And,
                               Shl, Shr, Add, Sub, Mul, Div, Rem, Neg, Not, Not};
  static_assert(kOps.size() == static_cast<size_t>(Operator::bit_not) + 1);
  return kOps[static_cast<size_t>(op)];
}

void expect_bools(const Emitter& out, const Operand& operand, Operator op) {
  if (element_type(operand.value) == ScalarType::Bool && !operand.as<View>()) return;
  throw error("not-a-condition", operand.span, "`{}` takes `bool`s, but this is {}",
              ast::spelling(op), out.describe(operand.value))
      .note("compare it, as in `x != 0`; for bits, the operators are `&`, `|` and `~`");
}

// Of two types, layouts or strings, or of anything and `none`.
std::optional<bool> are_equal(const Value& a, const Value& b) {
  if (a.is<None>() || b.is<None>()) return a.is<None>() && b.is<None>();
  const bool comparable = a.is<ScalarType>() || a.is<Layout>() || a.is<std::string>();
  if (!comparable || a.node().content.index() != b.node().content.index()) return std::nullopt;
  return zip(a, b, {}).has_value();
}

void check_rank(const Value& value, Span span) {
  const auto* view = value.as<View>();
  const bool is_tensor = view && !view->is_window();
  const size_t rank = view             ? view->axes.size()
                      : is_tile(value) ? value.as<Number>()->shape().size()
                                       : 0;
  const size_t most = is_tensor ? kMaxTensorRank : kMaxTileRank;
  if (rank > most)
    throw error("bad-rank", span, "a {} may have at most {} axes, but this has {}",
                is_tensor ? "tensor" : "tile", most, rank);
}

bool only_computes(const ir::Region& region) {
  return std::ranges::all_of(region.ops, [](const ir::Op& op) {
    return op.kind == ir::OpKind::Compute || op.kind == ir::OpKind::Constant;
  });
}

}  // namespace

Evaluator::Nested::Nested(Evaluator& evaluator, Span span)
    : depth_(evaluator.depth_, evaluator.depth_ + 1),
      span_(evaluator.out.span, evaluator.at(span)) {
  if (evaluator.depth_ > kMaxDepth) {
    throw LimitReached{error("evaluation-too-deep", evaluator.out.span,
                             "expressions, statements and calls are nested more than {} deep here",
                             kMaxDepth)};
  }
  evaluator.out.spend(1);
}

Value Evaluator::evaluate(const ast::Expr& expr, size_t names_bound) {
  const Nested nested(*this, expr.span);
  Value value = evaluate_node(expr, names_bound);
  if (!frame_->module->is_library) check_rank(value, expr.span);
  if (expr.as<ast::Name>()) observe(out, expr.span, value);
  if (const auto* field = expr.as<ast::Field>()) observe(out, field->name.span, value);
  out.spend(static_cast<int64_t>(weight_of(value)) / kNumbersPerStep);
  return value;
}

Value Evaluator::evaluate_node(const ast::Expr& expr, size_t names_bound) {
  if (const auto* node = expr.as<ast::Name>()) return look_up(*node, false);
  if (const auto* node = expr.as<ast::IntegerLiteral>())
    return Number(Literal{.integer = node->value});
  if (const auto* node = expr.as<ast::FloatLiteral>()) return Number::real(node->value);
  if (const auto* node = expr.as<ast::BoolLiteral>()) return Number::boolean(node->value);
  if (const auto* node = expr.as<ast::StringLiteral>()) return node->value;
  if (const auto* node = expr.as<ast::Unary>()) return unary(*node);
  if (const auto* node = expr.as<ast::Binary>()) {
    if (node->op == Operator::logical_and || node->op == Operator::logical_or)
      return logical(*node);
    const Operand left = operand(*node->left);
    return binary(node->op, left, operand(*node->right));
  }
  if (const auto* node = expr.as<ast::Call>()) return call(*node, names_bound);
  if (expr.as<ast::Index>()) return read(place(expr));
  // In `bodies[i].mass` the index has picked an element. In `bodies.total` nothing has.
  if (const auto* node = expr.as<ast::Field>())
    return node->base->as<ast::Index>() ? read(place(expr)) : place(expr).value;
  if (const auto* node = expr.as<ast::Tuple>()) return tuple(*node);
  if (const auto* node = expr.as<ast::Array>()) return array(*node);
  if (const auto* node = expr.as<ast::Repeat>()) return repeat(*node);
  if (const auto* node = expr.as<ast::Lambda>()) return make_lambda(*node->function);
  throw error("wildcard-as-value", out.span, "`_` discards a value and cannot be read");
}

Operand Evaluator::operand(const ast::Expr& expr) {
  Operand result{evaluate(expr), at(expr.span)};
  if (result.value.is<Nothing>())
    throw error("no-value", result.span, "this call gives no value")
        .note("a function gives one with `return`");
  return result;
}

Operand Evaluator::optional_operand(const ast::ExprPtr& expr) {
  return expr ? operand(*expr) : Operand{Absent{}, out.span};
}

Operand Evaluator::compile_time(const ast::Expr& expr, std::string_view what) {
  const Restore wanted(wants_constant_, true);
  Operand result = operand(expr);
  const ir::Values parts = run_time_parts(result.value);
  if (!parts.empty()) throw not_compile_time(out, parts[0], result.span, what);
  return result;
}

Value Evaluator::unary(const ast::Unary& node) {
  const Operand value = operand(*node.operand);
  if (node.op == Operator::logical_not) expect_bools(out, value, node.op);
  if (value.as<Struct>()) return apply_to_structs(node.op, scalar_op(node.op), {value});
  Value result = apply(out, scalar_op(node.op), {value}, subject(ast::spelling(node.op)));
  if (node.op != Operator::negate || !node.operand->as<ast::IntegerLiteral>()) return result;
  Literal literal = *result.as<Number>()->literal();
  literal.written_negative = literal.integer < 0;
  return Number(literal);
}

Value Evaluator::binary(Operator op, const Operand& left, const Operand& right) {
  if (op == Operator::multiply && (left.as<Layout>() || right.as<Layout>())) {
    const auto factor = [&](const Operand& side) {
      return expect<Layout>(out, side, "a product of layouts", "a layout");
    };
    return multiply_layouts(factor(left), factor(right), out.span);
  }
  if (op == Operator::equal || op == Operator::not_equal) {
    if (const auto equal = are_equal(left.value, right.value))
      return Number::boolean(*equal == (op == Operator::equal));
  }
  if (left.as<Struct>() || right.as<Struct>())
    return apply_to_structs(op, scalar_op(op), {left, right});
  return apply(out, scalar_op(op), {left, right}, subject(ast::spelling(op)));
}

// On scalars, the right side runs only if it matters. If it does no more than compute, running it
// anyway is cheaper than a branch.
Value Evaluator::logical(const ast::Binary& node) {
  const bool is_and = node.op == Operator::logical_and;
  const Operand left = operand(*node.left);
  expect_bools(out, left, node.op);
  const auto* scalar = is_tile(left.value) ? nullptr : left.as<Number>();
  if (scalar && *scalar == Number::boolean(!is_and)) return *scalar;
  ir::Region region;
  const Operand right = [&] {
    const Restore into(out.region, &region);
    return operand(*node.right);
  }();
  expect_bools(out, right, node.op);
  if (!scalar || scalar->is_known() || !right.as<Number>() || is_tile(right.value) ||
      only_computes(region)) {
    out.region->ops.splice(out.region->ops.end(), region.ops);
    return binary(node.op, left, right);
  }
  State result{{{Number::boolean(!is_and), out.span}}};
  const Action run_right = [&] {
    out.region->ops.splice(out.region->ops.end(), region.ops);
    result.variables[0] = right;
  };
  const Action skip = [] {};
  branch(out, result, *scalar, is_and ? run_right : skip, is_and ? skip : run_right);
  return result.variables[0].value;
}

Value Evaluator::tuple(const ast::Tuple& node) {
  std::vector<Value> members;
  for (const ast::ExprPtr& member : node.members) members.push_back(operand(*member).value);
  return make_tuple(std::move(members), out.span);
}

Value Evaluator::array(const ast::Array& node) {
  if (std::ssize(node.elements) > kMaxArrayLength)
    throw error("array-length", out.span, "an array may have at most {} elements, not {}",
                kMaxArrayLength, node.elements.size());
  Operands rows;
  for (const ast::ExprPtr& element : node.elements) rows.push_back(operand(*element));
  return array_of_rows(out, rows);
}

Value Evaluator::repeat(const ast::Repeat& node) {
  const Operand row = operand(*node.element);
  const int64_t count = known_integer(out, operand(*node.count), "an array's length");
  if (count < 0 || count > kMaxArrayLength)
    throw error("array-length", out.span, "an array may have 0 to {} elements, not {}",
                kMaxArrayLength, count);
  out.spend(count);
  if (const auto* number = row.as<Number>()) return Array{Numbers(count, *number)};
  return array_of_rows(out, Operands(count, row));
}

Subscripts Evaluator::subscripts(const ast::Index& node) {
  Subscripts result;
  for (const ast::Subscript& subscript : node.subscripts) {
    result.push_back({subscript.kind, at(subscript.span), optional_operand(subscript.first),
                      optional_operand(subscript.second), optional_operand(subscript.step)});
  }
  return result;
}

// As `operand`, but a tensor's element is not read.
Operand Evaluator::place(const ast::Expr& expr) {
  if (const auto* field = expr.as<ast::Field>()) {
    const Restore span(out.span, at(expr.span));
    return {field_of(out, field_base(*field), {field->name.text, at(field->name.span)}), out.span};
  }
  const auto* node = expr.as<ast::Index>();
  if (!node) return operand(expr);
  const Restore span(out.span, at(expr.span));
  const Operand base = operand(*node->base);
  const Subscripts indices = subscripts(*node);
  if (frame_->module->is_library) return {index_value(out, base, indices), out.span};
  check_negative_indices(out, scope(), *node, base, indices);
  Operand result{index_value(out, base, indices), out.span};
  check_indices(out, base, indices);
  return result;
}

Operand Evaluator::field_base(const ast::Field& node) {
  const auto* name = node.base->as<ast::Name>();
  if (name && !scope().find(name->text) && !frame_->module->visible.contains(name->text)) {
    if (const std::string advice = advice_for_prefix(name->text); !advice.empty())
      throw error("member-access", name->span, "Tile has no `{}`", name->text).note(advice);
  }
  return operand(*node.base);
}

Value Evaluator::read(const Operand& place) {
  const auto* view = place.as<View>();
  if (!view || !view->axes.empty()) return place.value;
  check_readable(*view, place.span);
  const Restore span(out.span, place.span);
  return load(out, *view, Scalar{view->element, 0});
}

}  // namespace tile::check
