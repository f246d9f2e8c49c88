#include "compiler/check/builtins/ties.h"

#include <cmath>

#include "compiler/check/values/arithmetic.h"
#include "compiler/check/values/conversions.h"

namespace tile::check {
namespace {

using enum ScalarOp;

// Min or Max, if the call combines floats with that and a gradient may pass.
std::optional<ScalarOp> differentiated_extreme(const Call& call) {
  const auto* function = call[0].as<Function>();
  const auto op = function && function->builtin ? function->builtin->op : std::nullopt;
  const auto type = element_type(call[1].value);
  const bool is_extreme = op == Min || op == Max;
  return call.out.differentiated && is_extreme && type && is_float(*type) ? op : std::nullopt;
}

}  // namespace

// The result is written as best - mean(best - x), over the elements x that equal it.
Value with_ties_shared(const Call& reduce, const std::vector<Value>& elements,
                       const Value& result) {
  const auto* best = result.as<Number>();
  if (!differentiated_extreme(reduce) || best->is_known() || best->is_untyped()) return result;
  Emitter& out = reduce.out;
  const ScalarType type = best->type() == ScalarType::F64 ? ScalarType::F64 : ScalarType::F32;
  const Number level =
      cast(out, out.value(ir::OpKind::Detach, {*best}, best->run_time()->type), type);
  Number count = Scalar{type, 0};
  Number gap = count;
  for (const Value& element : elements) {
    const Number x = cast(out, *element.as<Number>(), type);
    const Number ties = compute(out, Eq, {x, level});
    const Number term =
        compute(out, Select, {ties, compute(out, Sub, {level, x}), Scalar{type, 0}});
    count = compute(out, Add, {count, cast(out, ties, type)});
    gap = compute(out, Add, {gap, term});
  }
  const Number shared = compute(out, Sub, {level, compute(out, Div, {gap, count})});
  const Number is_finite = compute(out, Lt, {compute(out, Abs, {level}), Number::real(INFINITY)});
  return compute(out, Select, {is_finite, cast(out, shared, best->type()), *best});
}

void prefer_later_ties(Call& scan) {
  const auto op = differentiated_extreme(scan);
  if (!op) return;
  scan.invoke = [&out = scan.out, op](const Operand&, const Operands& pair) -> Value {
    const Number earlier = *pair[0].as<Number>();
    const Number later = *pair[1].as<Number>();
    if (earlier.is_known() && later.is_known()) return compute(out, *op, {earlier, later});
    const Number wins = compute(
        out, Or,
        {compute(out, op == Max ? Ge : Le, {later, earlier}), compute(out, Ne, {later, later})});
    return compute(out, Select, {wins, later, earlier});
  };
}

}  // namespace tile::check
