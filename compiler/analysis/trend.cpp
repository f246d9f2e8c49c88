#include "compiler/analysis/trend.h"

#include <algorithm>
#include "compiler/analysis/affine.h"
#include "compiler/ir/nesting.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

constexpr int kMaxDepth = 10;

Trend reversed(Trend trend) {
  return trend == Trend::Rises ? Trend::Falls : trend == Trend::Falls ? Trend::Rises : trend;
}

Trend together(Trend a, Trend b) {
  if (a == Trend::Level || b == Trend::Level) return a == Trend::Level ? b : a;
  return a == b ? a : Trend::Unknown;
}

// What is loaded counts as level, and a factor that is level and no constant as positive.
Trend trend_of(const Value* value, int axis, int depth) {
  const Op* op = value->definition;
  if (is_defined_by(value, OpKind::Tid)) return axis_of(*op) == axis ? Trend::Rises : Trend::Level;
  if (!is_defined_by(value, OpKind::Compute) || depth == kMaxDepth) return Trend::Level;
  const Value* left = op->operands[computes(*op, Select) ? 1 : 0];
  const Value* right = op->operands.back();
  const Trend a = trend_of(left, axis, depth + 1);
  const Trend b = left == right ? a : trend_of(right, axis, depth + 1);
  switch (op->get<ScalarOp>()) {
    case Convert:
    case Add:
    case Min:
    case Max:
    case Select:
      return together(a, b);
    case Neg:
      return reversed(a);
    case Sub:
      return together(a, reversed(b));
    case Mul:
    case Shl:
      return constant_int(right).value_or(1) < 0 ? reversed(a) : together(a, b);
    case Div:
    case Shr:
      return constant_int(right).value_or(1) < 0 ? reversed(a) : together(a, reversed(b));
    default:
      return a == Trend::Level && b == Trend::Level ? Trend::Level : Trend::Unknown;
  }
}

// An unsigned number wraps at zero, which a test of a range may count on: `u32(i - j) < 2`.
bool may_wrap_at_zero(const Op& op) {
  if (!is_unsigned(op.result()->type.element)) return false;
  if (computes(op, Add)) return small_constant(op.operands[1]).value_or(-1) < 0;
  if (!computes(op, Convert)) return computes(op, Sub);
  const Value* source = source_of(op);
  const bool is_clamped =
      is_computed_by(source, Max) && constant_int(source->definition->operands[1]) == 0;
  return is_signed(source->type.element) && !is_clamped;
}

Trend through(const Op& op, const std::vector<Trend>& operands) {
  const Trend a = operands.front();
  const Trend b = operands.back();
  const bool is_bool = op.result()->type.element == ScalarType::Bool;
  if (may_wrap_at_zero(op)) return Trend::Unknown;
  switch (op.get<ScalarOp>()) {
    case Convert:
      return byte_size(op.result()->type.element) >= 4 ? a : Trend::Unknown;
    case Add:
    case Min:
    case Max:
      return together(a, b);
    case And:
    case Or:
      return is_bool ? together(a, b) : Trend::Unknown;
    case Not:
      return reversed(a);
    case Sub:
    case Gt:
    case Ge:
      return together(a, reversed(b));
    case Lt:
    case Le:
      return together(reversed(a), b);
    case Select:
      return a == Trend::Level ? together(operands[1], b) : Trend::Unknown;
    case Mul:
    case Div:
      return constant_int(op.operands[1]).value_or(0) > 0 ? a : Trend::Unknown;
    default:
      return Trend::Unknown;
  }
}

}  // namespace

Trend trend_along(const Value* value, int grid_axis) { return trend_of(value, grid_axis, 0); }

Trend trend_in(const Op& loop, const Value* value) {
  const Nesting body(loop.regions[0]);
  std::unordered_map<const Value*, Trend> trends{{ForOp(loop).index(), Trend::Rises}};
  const auto of = [&](const Value* each) {
    if (!body.contains(each)) return Trend::Level;
    return trends.contains(each) ? trends.at(each) : Trend::Unknown;
  };
  for (const Op& op : loop.regions[0].ops) {
    if (op.kind == OpKind::Constant) trends[op.result()] = Trend::Level;
    if (op.kind != OpKind::Compute || involves_tiles(op) || is_float(op.result()->type.element))
      continue;
    std::vector<Trend> operands;
    for (const Value* operand : op.operands) operands.push_back(of(operand));
    const bool is_level = std::ranges::count(operands, Trend::Level) == std::ssize(operands);
    trends[op.result()] = is_level ? Trend::Level : through(op, operands);
  }
  return of(value);
}

}  // namespace tile
