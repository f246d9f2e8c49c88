#include <array>

#include "compiler/check/builtins/builtin.h"
#include "compiler/check/values/expect.h"
#include "compiler/check/values/structure.h"

namespace tile::check {
namespace {

Value detached(const Call& call, const Operand& operand) {
  if (as_aggregate(operand.value))
    return each_member(operand,
                       [&](const Operand& member, size_t) { return detached(call, member); });
  if (!operand.as<Number>() && !operand.as<Array>()) {
    CompileError failure =
        wrong_kind(call.out, operand, call.what, "a scalar, a tile, an array or a tuple");
    throw operand.as<View>() ? failure.note("detach what is loaded: `detach(load(w))`") : failure;
  }
  return transform(operand.value, [&](const Number& number, Role) {
    if (!call.out.differentiated || number.is_known() || number.is_untyped()) return number;
    const Number result = call.out.value(ir::OpKind::Detach, {number}, number.run_time()->type);
    result.run_time()->layout = number.layout();
    return result;
  });
}

Value detach(Call& call) { return detached(call, call[0]); }

// Lets the library take a way that has a derivative.
Value differentiated(Call& call) { return Number::boolean(call.out.differentiated); }

// The first, whose gradient goes to the second. As `_settling`, it marks a choice that an online
// softmax makes for each tile, and whose last outcome serves them all.
Value with_gradient_of(Call& call) {
  const Number& value = *call[0].as<Number>();
  if (!call.out.differentiated) return value;
  return call.out.value(ir::OpKind::Detach, {value, *call[1].as<Number>()}, value.run_time()->type);
}

constexpr auto kBuiltins = std::to_array<Builtin>({
    {"detach", "x", detach},
    {"_settling", "choice, level", with_gradient_of},
    {"_with_gradient_of", "value, other", with_gradient_of},
    {"_differentiated", "", differentiated},
});

}  // namespace

Builtins gradient_builtins() { return kBuiltins; }

}  // namespace tile::check
