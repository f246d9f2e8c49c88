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

// A choice that an online softmax makes for each tile, and whose last outcome serves them all.
Value settling(Call& call) {
  const Number& choice = *call[0].as<Number>();
  if (!call.out.differentiated) return choice;
  return call.out.value(ir::OpKind::Detach, {choice, *call[1].as<Number>()},
                        choice.run_time()->type);
}

constexpr auto kBuiltins = std::to_array<Builtin>({
    {"detach", "x", detach},
    {"_settling", "choice, level", settling},
    {"_differentiated", "", differentiated},
});

}  // namespace

Builtins gradient_builtins() { return kBuiltins; }

}  // namespace tile::check
