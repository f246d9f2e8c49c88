#include "compiler/analysis/trend.h"

#include "compiler/ir/query.h"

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

}  // namespace

Trend trend_along(const Value* value, int grid_axis) { return trend_of(value, grid_axis, 0); }

}  // namespace tile
